// Calls kernels that are linked into the program. It needs libtvm_ffi, and no Python.
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/extra/module.h>
#include <tvm/ffi/function.h>

#include <cstdio>
#include <vector>

#include "ops.h"

namespace ffi = tvm::ffi;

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
  // By name, as any system-lib of TVM's. An error is an exception.
  Array a{{3}, {1, 2, 3}}, b{{3}, {10, 20, 30}}, sum{{3}, {0, 0, 0}};
  DLTensor a_view = a.view(), b_view = b.view(), sum_view = sum.view();
  auto ops = ffi::Function::GetGlobalRequired("ffi.SystemLib")(OPS_SYSTEM_LIB_PREFIX).cast<ffi::Module>();
  ffi::Function add = ops->GetFunction("add").value();
  add(&a_view, &b_view, &sum_view);
  sum.print("add");

  // Through the generated header, which C can use too. An error is a status.
  Array x{{1, 3}, {0, 1, 2}}, weights{{1, 3}, {0, 0, 0}};
  DLTensor x_view = x.view(), weights_view = weights.view();
  TVM_FFI_CHECK_SAFE_CALL(ops_softmax(&x_view, &weights_view));
  weights.print("softmax");
}
