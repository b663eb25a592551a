// Calls kernels that are linked into the program. It needs no Python and nothing of TVM's.
#include <cstdio>
#include <stdexcept>
#include <vector>

#include "ops.h"

void check(int status) {
  if (status != 0) throw std::runtime_error(ops_last_error());
}

struct Array {
  std::vector<int64_t> shape;
  std::vector<float> values;

  DLTensor view() {
    return {values.data(),
            {kDLCPU, 0},
            static_cast<int32_t>(shape.size()),
            {kDLFloat, 32, 1},
            shape.data(),
            nullptr,
            0};
  }

  void print(const char* name) const {
    std::printf("%s:", name);
    for (float value : values) std::printf(" %.3g", value);
    std::printf("\n");
  }
};

int main() {
  Array a{{3}, {1, 2, 3}}, b{{3}, {10, 20, 30}}, sum{{3}, {0, 0, 0}};
  DLTensor a_view = a.view(), b_view = b.view(), sum_view = sum.view();
  check(ops_add(&a_view, &b_view, &sum_view));
  sum.print("add");

  Array x{{1, 3}, {0, 1, 2}}, weights{{1, 3}, {0, 0, 0}};
  DLTensor x_view = x.view(), weights_view = weights.view();
  check(ops_softmax(&x_view, &weights_view));
  weights.print("softmax");
}
