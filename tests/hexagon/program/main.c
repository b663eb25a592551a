/* Reads 4096 integers, and writes them plus 7 and twice the constant `bias`. Errors go to stderr. */
#include "scalar.h"
#include "vector.h"

long system_call(long number, long a, long b, long c, long d, long e);

static void report(void) {
  for (const char* at = tbh_hexagon_error(); *at; ++at) system_call(64, 2, (long)at, 1, 0, 0);
  system_call(64, 2, (long)"\n", 1, 0, 0);
}

#define SUCCEEDS(call) \
  if ((call) != 0) return report(), 1
#define FAILS(call)          \
  if ((call) == 0) return 2; \
  report()

static int32_t input[4096], output[4096];

int main(void) {
  int64_t shape[] = {4096};
  DLTensor a = {input, {kDLCPU, 0}, 1, {kDLInt, 32, 1}, shape, NULL, 0}, out = a, bias;
  out.data = output;
  out.device.device_type = kDLHexagon;
  if (system_call(63, 0, (long)input, sizeof input, 0, 0) != sizeof input) return 3;

  TVMFFIAny result, request[] = {{.type_index = kTVMFFIRawStr, .v_c_str = "constant"},
                                 {.type_index = kTVMFFIRawStr, .v_c_str = "bias"},
                                 {.type_index = kTVMFFIDLTensorPtr, .v_ptr = &bias}};
  SUCCEEDS(vector_runtime(request, 3, &result));
  FAILS(scalar_add(&out, 7));

  SUCCEEDS(tbh_hexagon_acquire(NULL));
  SUCCEEDS(vector_add(&a, &bias, &out));
  SUCCEEDS(scalar_add(&out, 7));
  SUCCEEDS(vector_add_without_hvx(&out, &bias, &a));

  /* With VTCM taken, only the variant for the target "hexagon" would fail. */
  TbhHexagonVtcmUsage usage;
  SUCCEEDS(tbh_hexagon_vtcm_usage(&usage));
  int64_t all = usage.largest;
  SUCCEEDS(!tbh_hexagon_allocate_nd(out.device, 1, &all, (DLDataType){kDLUInt, 8, 1}, "global.vtcm"));
  FAILS(vector_add(&a, &bias, &out));
  shape[0] = 5;
  FAILS(scalar_add(&out, 7));
  SUCCEEDS(tbh_hexagon_release());
  return system_call(64, 1, (long)input, sizeof input, 0, 0) != sizeof input;
}
