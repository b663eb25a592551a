/* Stands in for ../runtime.c where the platform itself is Hexagon.
 *
 * The program need not have tvm-ffi. If it does, a system-lib registers with it and raises its errors there.
 */
#include <tvm/ffi/extra/c_env_api.h>

#include "../module.h"
#include "../api/errors.h"
#include "device.c"
#include "dispatch.c"

#pragma weak TVMFFIEnvModRegisterSystemLibSymbol
#pragma weak TVMFFIErrorSetRaisedFromCStr

static int tell_ffi(int status) {
  if (status != 0 && TVMFFIErrorSetRaisedFromCStr) {
    TVMFFIErrorSetRaisedFromCStr("RuntimeError", tbh_hexagon_error());
  }
  return status;
}

int tbh_dispatch(const TbhEntry* entry, const TVMFFIAny* args, int32_t num_args, TVMFFIAny* result) {
  return tell_ffi(dispatch(entry, args, num_args, result));
}

const char* TBH_API(last_error)(void) { return tbh_hexagon_error(); }

static int describe_constant(const char* name, DLTensor* tensor) {
  for (size_t i = 0; i < tbh_module.num_constants; ++i) {
    const TbhConstant* constant = &tbh_module.constants[i];
    if (strcmp(constant->name, name) != 0) continue;
    memset(tensor, 0, sizeof *tensor);
    tensor->data = (void*)(tbh_module.blob + constant->offset);
    tensor->device.device_type = kDLCPU;
    tensor->ndim = constant->ndim;
    tensor->dtype = constant->dtype;
    tensor->shape = (int64_t*)constant->shape;
    return 0;
  }
  return tbh_hexagon_fail("KeyError", "there is no constant \"%s\"", name);
}

/* Without tvm-ffi there are no tensor objects to return, so the caller gives a DLTensor to fill in. */
TBH_PACKED(tbh_control) {
  (void)self, (void)result;
  if (num_args == 3 && args[0].type_index == kTVMFFIRawStr && strcmp(args[0].v_c_str, "constant") == 0 &&
      args[1].type_index == kTVMFFIRawStr && args[2].type_index == kTVMFFIDLTensorPtr) {
    return tell_ffi(describe_constant(args[1].v_c_str, args[2].v_ptr));
  }
  return tell_ffi(
      tbh_hexagon_fail("TypeError", "runtime(): on Hexagon it takes (\"constant\", name, tensor)"));
}

#ifdef TBH_SYSTEM_LIB
#include "../core/system_lib.h"

void tbh_register_symbols(const TbhSymbol* symbols, size_t count) {
  for (size_t i = 0; i < count && TVMFFIEnvModRegisterSystemLibSymbol; ++i) {
    TVMFFIEnvModRegisterSystemLibSymbol(symbols[i].name, (void*)symbols[i].address.data);
  }
}
#endif
