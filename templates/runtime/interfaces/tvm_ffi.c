/* The packed functions that make the library a module of tvm-ffi's. They work without it, but for several results.
 *
 * Its function "runtime" takes the requests of requests.c, and these, which give functions:
 *
 *   ("result_shapes", entry)              takes the entry's arguments, and gives the results without data
 *   ("copying", entry)                    the entry, but it always copies an input that is strided
 *   ("reordered", entry, places...)       see reordering.c
 */
#include <stdlib.h>

#include "core/call.h"

static const Ffi* require_ffi(const char* what) {
  const Ffi* ffi = find_ffi();
  if (!ffi) tbh_raise("RuntimeError", "%s needs tvm-ffi, which this process has not loaded", what);
  return ffi;
}

/* Replaces an object with one that tvm-ffi has made, since it may keep more in one than the layout says. A state stays. */
static int hand_over(TVMFFIAny* value) {
  const Ffi* ffi = value->type_index > kTVMFFIObject ? find_ffi() : NULL;
  if (!ffi) return 0;
  TVMFFIAny own = *value;
  int status;
  *value = (TVMFFIAny){0};
  if (own.type_index == kTVMFFITensor) {
    DLManagedTensor* exported = export_tensor(own.v_obj, false, 0);
    status = exported ? ffi->TensorFromDLPack(exported, 0, 0, &value->v_ptr) : -1;
    if (status == 0) value->type_index = kTVMFFITensor;
    if (status != 0 && exported) delete_export(exported);
  } else {
    status = (own.type_index == kTVMFFIStr ? ffi->StringFromByteArray : ffi->BytesFromByteArray)(object_body(own.v_obj), value);
  }
  release_value(&own);
  return status;
}

typedef struct {
  Caller caller;
  bool is_lent; /* so every result is tvm-ffi's already */
} FfiCaller;

/* A framework that calls through tvm-ffi, as PyTorch does, lends its allocator for the call. */
static int allocate_in_framework(Caller* caller, int32_t index, const DLTensor* like, TVMFFIAny* made) {
  (void)index;
  const Ffi* ffi = device_kind(like->device.device_type)->has_addresses ? find_ffi() : NULL;
  if (!ffi || !ffi->EnvGetDLPackManagedTensorAllocator()) return DECLINED;
  TVMFFIObjectHandle tensor = NULL;
  if (ffi->EnvTensorAlloc((DLTensor*)like, &tensor) != 0) return -1;
  ((FfiCaller*)caller)->is_lent = true;
  return *made = object_value(tensor), 0;
}

static int check_signals_in_ffi(Caller* caller) {
  (void)caller;
  const Ffi* ffi = find_ffi();
  return ffi && ffi->EnvCheckSignals() != 0 ? HELD_BY_PYTHON : 0;
}

/* One result is returned as it is, and several in an array. */
static int call_for_ffi(const TbhEntry* entry, CallMode mode, const TVMFFIAny* args, int32_t num_args, TVMFFIAny* result) {
  TVMFFIAny on_stack[FEW_PARAMETERS];
  TVMFFIAny* results = room_for(on_stack, sizeof on_stack, (size_t)entry->num_parameters * sizeof *on_stack);
  FfiCaller caller = {{.allocate = allocate_in_framework, .check_signals = check_signals_in_ffi}, false};
  int count = results ? dispatch(entry, mode, &caller.caller, args, num_args, results) : -1;
  int status = count < 0 ? count : 0;
  for (int i = 0; status == 0 && !caller.is_lent && i < count; ++i) status = hand_over(&results[i]);
  if (status == 0 && count <= 1) {
    if (result) *result = results[0];
    count = result ? 0 : count;
  } else if (status == 0) {
    status = require_ffi("a packed call with several results") ? call_global("ffi.Array", results, count, result) : -1;
  }
  while (count > 0) release_value(&results[--count]);
  free_room(results, on_stack);
  return report(status);
}

int tbh_dispatch(const TbhEntry* entry, const TVMFFIAny* args, int32_t num_args, TVMFFIAny* result) {
  return call_for_ffi(entry, PLAIN_CALL, args, num_args, result);
}

static TBH_PACKED(describe_results) { return call_for_ffi(self, DESCRIBE_ONLY, args, num_args, result); }
static TBH_PACKED(call_copying) { return call_for_ffi(self, COPYING_CALL, args, num_args, result); }

/* `deleter` may be NULL. If this fails, `self` is still the caller's. */
static int return_function(void* self, TVMFFISafeCallType call, void (*deleter)(void*), TVMFFIAny* result) {
  const Ffi* ffi = require_ffi("this request");
  TVMFFIObjectHandle function = NULL;
  tbh_pin_library(); /* the function does not keep its module */
  if (!ffi || ffi->FunctionCreate(self, call, deleter, &function) != 0) return -1;
  return *result = object_value(function), 0;
}

#if TBH_EMBEDDED
#include "reordering.c"
#endif

static int serve_ffi_request(const TVMFFIAny* args, int32_t num_args, TVMFFIAny* result) {
  TVMFFISafeCallType call = IS_REQUEST("result_shapes", 1) ? describe_results : IS_REQUEST("copying", 1) ? call_copying : NULL;
  const TbhEntry* entry;
  if (call) return (entry = find_entry(&args[1])) ? return_function((void*)entry, call, NULL, result) : -1;
#if TBH_EMBEDDED
  if (num_args >= 2 && is_string(args, "reordered")) {
    return (entry = find_entry(&args[1])) ? return_reordered(entry, args + 2, num_args - 2, result) : -1;
  }
#endif
  TVMFFIAny value = {0};
  if (serve_request(NULL, args, num_args, &value) != 0 || hand_over(&value) != 0) return -1;
  if (value.type_index != kTVMFFINone) *result = value;
  return 0;
}

TBH_PACKED(tbh_control) { return (void)self, report(serve_ffi_request(args, num_args, result)); }
