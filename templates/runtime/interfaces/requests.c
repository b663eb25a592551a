/* The runtime's services as one packed function, for callers that find functions by name: tvm-ffi's, and our Python.
 *
 *   ("manifest") -> str                        what was built, as JSON
 *   ("cpu_supports", level) -> bool
 *   ("require_runtime")                        raises if TVM's runtime is needed and absent
 *   ("swap_stream", device_type, id, address) -> int   sets the thread's stream, and gives the one before
 *
 * The embedded runtime also has these.
 *
 *   ("threads") -> int
 *   ("set_threads", count)
 *   ("seed", number)
 *   ("trim")                                   frees the temporary buffers that are kept for later calls
 *   ("observe_steps", address or 0)            see embedded/models.c
 *   ("device_count", device_type) -> int       raises what is missing
 *   ("describe", device_type, id) -> str
 *   ("synchronize", device_type, id)           waits for the work on all of a device's streams
 *   ("empty", device_type, id, dtype, sizes...) -> Tensor
 *   ("copy", to, from)                         between the CPU and a device, or within one device
 *   ("constant", name) -> Tensor               over read-only pages
 *   ("builtin", device_type, name, arguments...)   calls a function that the driver has for host code
 *   ("device_code", target, module) -> bytes   the one piece of code in that module of the blob
 *   ("new_state", model) -> Object
 *   ("copy_state", state) -> Object
 *   ("reset_state", state)
 *   ("truncate_state", state, length)
 *   ("state_length", state) -> int
 */
#include <string.h>

#include "core/call.h"
#include "drivers/cpu/levels.h"

#define IS_REQUEST(name, count) (num_args == (count) + 1 && is_string(args, name))

static DLDevice device_in(const TVMFFIAny* args) {
  return (DLDevice){(DLDeviceType)args[0].v_int64, (int32_t)args[1].v_int64};
}

static int return_manifest(TVMFFIAny* result) {
  size_t size;
  const char* text = TBH_API(runtime_manifest)(&size);
  return return_text(kTVMFFIStr, text, size, result);
}

static int swap_stream(DLDevice device, void* stream, TVMFFIAny* result) {
  return_integer(kTVMFFIInt, (intptr_t)tbh_stream(device), result);
  return set_stream(device, stream);
}

#if TBH_EMBEDDED
static int return_device_count(int64_t device_type, TVMFFIAny* result) {
  int32_t count = 0;
  return count_devices((DLDeviceType)device_type, &count) != 0 ? -1 : return_integer(kTVMFFIInt, count, result);
}

static int return_description(DLDevice device, TVMFFIAny* result) {
  char text[512] = "";
  const Devices* devices = open_device(device);
  if (!devices || devices->driver->describe(device.device_id, text, sizeof text) != 0) return -1;
  return return_text(kTVMFFIStr, text, strlen(text), result);
}

static int return_device_code(const TVMFFIAny* target, int64_t index, TVMFFIAny* result) {
  Phrase kind = string_phrase(target);
  TbhReader blob = {tbh_module.blob, (size_t)tbh_module.blob_size, false}, payload, rest = {.failed = true};
  TbhFunctionInfo none; /* no function has the empty name, so the search only passes over the map */
  if (tbh_find_module(blob, (size_t)index, kind.text, &payload)) tbh_find_function(payload, "", &none, &rest);
  TbhReader code = tbh_read_string(&rest);
  if (rest.failed || rest.size) {
    return tbh_raise("ValueError", "module %lld is not one piece of %s code", (long long)index, kind.text);
  }
  return return_text(kTVMFFIBytes, code.data, code.size, result);
}

static int call_builtin(const TVMFFIAny* args, int32_t num_args, TVMFFIAny* result) {
  const Devices* devices = open_device((DLDevice){(DLDeviceType)args[0].v_int64, 0});
  if (!devices) return -1;
  Phrase wanted = string_phrase(&args[1]);
  TVMFFISafeCallType builtin = devices->driver->find_builtin ? devices->driver->find_builtin(wanted.text) : NULL;
  if (!builtin) return tbh_raise("KeyError", "%s has no function \"%s\"", devices->driver->name, wanted.text);
  return builtin(NULL, args + 2, num_args - 2, result);
}

static int return_empty(DLDevice device, const TVMFFIAny* dtype, const TVMFFIAny* sizes, int32_t ndim, TVMFFIAny* result) {
  DLTensor like = {NULL, device, ndim, {0}, calloc((size_t)ndim + 1, sizeof(int64_t)), NULL, 0};
  if (!like.shape) return raise_no_memory();
  for (int32_t axis = 0; axis < ndim; ++axis) {
    like.shape[axis] = sizes[axis].type_index == kTVMFFIInt ? sizes[axis].v_int64 : -1;
  }
  int status = tbh_read_dtype(dtype, &like.dtype) != 0 ? -1 : return_tensor(make_empty(&like), result);
  free(like.shape);
  return status;
}

/* `state` is NULL after a failure. */
static int return_state(State* state, TVMFFIAny* result) { return state ? (*result = object_value(state), 0) : -1; }

static int return_new_state(const TbhEntry* entry, TVMFFIAny* result) { return entry ? return_state(new_state(entry), result) : -1; }
#endif

static TBH_PACKED(serve_request) {
  (void)self;
  if (IS_REQUEST("manifest", 0)) return return_manifest(result);
  if (IS_REQUEST("cpu_supports", 1)) return return_integer(kTVMFFIBool, tbh_cpu_supports(string_phrase(&args[1]).text), result);
  if (IS_REQUEST("swap_stream", 3)) return swap_stream(device_in(args + 1), args[3].v_ptr, result);
#if TBH_EMBEDDED
  if (IS_REQUEST("threads", 0)) return return_integer(kTVMFFIInt, tbh_thread_count(), result);
  if (IS_REQUEST("set_threads", 1)) return set_threads(args[1].type_index == kTVMFFIInt ? args[1].v_int64 : 0);
  if (IS_REQUEST("observe_steps", 1)) return observer = (Observer)(uintptr_t)args[1].v_int64, 0;
  if (IS_REQUEST("seed", 1) && args[1].type_index == kTVMFFIInt) return set_seed((uint64_t)args[1].v_int64), 0;
  if (IS_REQUEST("trim", 0)) return release_all_idle();
  if (IS_REQUEST("device_count", 1)) return return_device_count(args[1].v_int64, result);
  if (IS_REQUEST("describe", 2)) return return_description(device_in(args + 1), result);
  if (IS_REQUEST("synchronize", 2)) return synchronize(device_in(args + 1));
  if (IS_REQUEST("copy", 2)) return copy_and_check(tensor_of(&args[1]), tensor_of(&args[2]));
  if (IS_REQUEST("device_code", 2)) return return_device_code(&args[1], args[2].v_int64, result);
  if (IS_REQUEST("constant", 1)) return return_tensor(find_constant(&args[1]), result);
  if (IS_REQUEST("new_state", 1)) return return_new_state(find_entry(&args[1]), result);
  if (IS_REQUEST("copy_state", 1)) return return_state(copy_state(state_in(&args[1])), result);
  if (IS_REQUEST("reset_state", 1)) return reset_state(state_in(&args[1]));
  if (IS_REQUEST("truncate_state", 2) && args[2].type_index == kTVMFFIInt) return truncate_state(state_in(&args[1]), args[2].v_int64);
  if (IS_REQUEST("state_length", 1)) return return_integer(kTVMFFIInt, 0, result), read_length(state_in(&args[1]), &result->v_int64);
  if (num_args >= 3 && is_string(args, "builtin")) return call_builtin(args + 1, num_args - 1, result);
  if (num_args >= 4 && is_string(args, "empty")) {
    return return_empty(device_in(args + 1), &args[3], args + 4, num_args - 4, result);
  }
#else
  if (IS_REQUEST("require_runtime", 0)) return require_tvm();
#endif
  return tbh_raise("TypeError", "runtime(): unknown request, or the wrong arguments for it");
}
