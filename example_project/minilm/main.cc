// Runs the model that is linked into the program, on the tokens of "hello world".
#include <cstdio>
#include <stdexcept>
#include <vector>

#include "nets.h"

void check(int status) {
  if (status != 0) throw std::runtime_error(nets_last_error());
}

int main() {
  std::vector<int64_t> ids{101, 7592, 2088, 102}, mask(ids.size(), 1), types(ids.size(), 0);
  int64_t shape[] = {1, static_cast<int64_t>(ids.size())};
  auto view = [&](std::vector<int64_t>& values) {
    return DLTensor{values.data(), {kDLCPU, 0}, 2, {kDLInt, 64, 1}, shape, nullptr, 0};
  };
  DLTensor inputs[] = {view(ids), view(mask), view(types)};

  // Ask for the result's shape, and give the model memory of our own. nets_encode_new would allocate it.
  void* like = nullptr;
  check(nets_encode_shapes(&inputs[0], &inputs[1], &inputs[2], &like));
  DLTensor output = *tbh_tensor(like);
  std::vector<float> hidden(output.shape[0] * output.shape[1] * output.shape[2]);
  output.data = hidden.data();
  check(nets_encode(&inputs[0], &inputs[1], &inputs[2], &output));

  std::printf("%zu values: %.4f %.4f %.4f ...\n", hidden.size(), hidden[0], hidden[1], hidden[2]);
  nets_release(like);
}
