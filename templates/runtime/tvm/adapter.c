/* Stands in for our threads, workspaces and drivers where TVM's runtime runs the kernels.
 *
 * Loading a library, tvm-ffi fills the variables below with what TVM's runtime has registered. They stay
 * NULL if there is none, and TVM's own host code would then jump to NULL.
 */
#include "core/call.h"

#ifdef TBH_SYSTEM_LIB
#define CONTEXT(name) TBH_HIDDEN void* TBH_NAME(name) = NULL /* the constructor registers it */
#else
#define CONTEXT(name) TBH_EXPORT void* name = NULL
#endif

CONTEXT(__tvm_ffi__library_ctx);
CONTEXT(__TVMBackendParallelLaunch);
CONTEXT(__TVMBackendParallelBarrier);
CONTEXT(__TVMBackendAllocWorkspace);
CONTEXT(__TVMBackendFreeWorkspace);

static int require_tvm(void) {
  if (!TBH_NAME(__tvm_ffi__library_ctx) || !find_ffi()) {
    return tbh_raise("RuntimeError",
                     "this library was built for TVM's runtime, so it must be opened with "
                     "load_module or ffi.SystemLib before a kernel is called");
  }
  if (TBH_NAME(__TVMBackendParallelLaunch) && TBH_NAME(__TVMBackendParallelBarrier) &&
      TBH_NAME(__TVMBackendAllocWorkspace) && TBH_NAME(__TVMBackendFreeWorkspace)) {
    return 0;
  }
  return tbh_raise("RuntimeError",
                   "this library was built for TVM's runtime, which was not loaded when the "
                   "library was opened: import tvm, or link libtvm_runtime, before that");
}

static int begin_call(const Call* call, const void** mark) {
  (void)mark;
  device_call = call;
  return require_tvm();
}

static void abandon_call(const void* mark) { (void)mark; }

static ThreadState* thread_state(void) { return own_thread_state(); }

/* TVM keeps its devices to itself. All that the argument checks must know is what a data pointer is. */
static const TbhDriver with_addresses = {.has_addresses = true}, with_handles = {.has_addresses = false};

static const TbhDriver* host_driver(void) { return &with_addresses; }

/* The levels share their host code, and TVM's driver picks among their device code. */
static int choose_device_level(Call* call, const TbhRoute* route, int32_t count, int32_t* chosen) {
  call->driver = device_kind(route->device_type)->has_addresses ? &with_addresses : &with_handles;
  *chosen = count - 1;
  return 0;
}

static int copy_between(DLTensor* to, DLTensor* from) {
  TVMFFIAny args[] = {{.type_index = kTVMFFIDLTensorPtr, .v_ptr = from}, {.type_index = kTVMFFIDLTensorPtr, .v_ptr = to}};
  return call_global("runtime.TVMTensorCopyFromTo", args, 2, &(TVMFFIAny){0});
}

static int copy_bytes(DLDevice device, void* to, size_t to_offset, const void* from, size_t from_offset,
                      size_t bytes) {
  int64_t count = (int64_t)bytes;
  DLTensor source = {(void*)from, device, 1, {kDLUInt, 8, 1}, &count, NULL, from_offset};
  DLTensor destination = {to, device, 1, {kDLUInt, 8, 1}, &count, NULL, to_offset};
  return copy_between(&destination, &source);
}

static int make_view(const TbhDriver* driver, int32_t device, void* data, size_t offset, size_t bytes, void** view) {
  (void)driver, (void)device, (void)data, (void)offset, (void)bytes;
  *view = NULL;
  return 0;
}

static int make_result(const Call* call, int32_t parameter, const DLTensor* like, Filling filling, TVMFFIAny* made) {
  (void)call, (void)parameter, (void)like, (void)filling, (void)made;
  return tbh_raise("TypeError", "an output is missing, and a library built for TVM's runtime returns none: pass it");
}

/* ISO C has no cast from a data pointer to a function. */
#define CALL(result, parameters, name) \
  ((union {                            \
    void* data;                        \
    result(*function) parameters;      \
  }){TBH_NAME(name)})                  \
      .function

typedef int (*Task)(int task_id, void* env, void* closure);

typedef struct {
  Task task;
  void* closure;
  uint32_t has_failed;
  TbhError error; /* the first */
} TaskCall;

static int run_task(int task_id, void* env, void* closure) {
  TaskCall* call = closure;
  if (call->task(task_id, env, call->closure) == 0) return 0;
  return tbh_take_error(tbh_replace_word(&call->has_failed, 0, 1) ? &call->error : NULL), 0;
}

/* TVM's runtime drops the error of a loop that it runs on one thread, and makes any other a RuntimeError. */
static int launch_tasks(Task task, void* closure, int num_tasks) {
  TaskCall call;
  call.task = task, call.closure = closure, call.has_failed = 0;
  int status = CALL(int, (Task, void*, int), __TVMBackendParallelLaunch)(run_task, &call, num_tasks);
  return call.has_failed ? tbh_raise(call.error.kind, "%s", call.error.message) : status;
}

static int launch_loop(Task task, void* closure, int num_tasks) { return launch_tasks(task, closure, num_tasks); }

static int wait_for_tasks(int task_id, void* env) {
  return CALL(int, (int, void*), __TVMBackendParallelBarrier)(task_id, env);
}

static void* allocate_workspace(int device_type, int device, uint64_t bytes, int code, int bits) {
  return CALL(void*, (int, int, uint64_t, int, int), __TVMBackendAllocWorkspace)(device_type, device, bytes,
                                                                                 code, bits);
}

static int free_workspace(int device_type, int device, void* data) {
  return CALL(int, (int, int, void*), __TVMBackendFreeWorkspace)(device_type, device, data);
}

/* TVM's drivers have no memory that the host can read without a wait. So each call has its own table, and waits. */
static int copy_table(FaultTable* host, void* data, bool is_upload) {
  int64_t count = sizeof *host;
  DLTensor tensors[] = {{host, {kDLCPU, 0}, 1, {kDLUInt, 8, 1}, &count, NULL, 0},
                        {data, device_call->device, 1, {kDLUInt, 8, 1}, &count, NULL, 0}};
  return copy_between(&tensors[is_upload], &tensors[!is_upload]);
}

static TBH_PACKED(number_tests) { return (void)self, (void)args, (void)num_args, return_integer(kTVMFFIInt, 1, result); }

static TBH_PACKED(fault_table) {
  (void)self, (void)args, (void)num_args;
  static FaultTable zeros;
  DLDevice device = device_call->device;
  void* data = allocate_workspace(device.device_type, device.device_id, sizeof zeros, kDLInt, 32);
  *result = (TVMFFIAny){.type_index = kTVMFFIOpaquePtr, .v_ptr = data};
  return data ? copy_table(&zeros, data, true) : -1;
}

static TBH_PACKED(end_tests) {
  (void)self, (void)num_args, (void)result;
  FaultTable table;
  int status = copy_table(&table, args[0].v_ptr, false);
  free_workspace(device_call->device.device_type, device_call->device.device_id, args[0].v_ptr);
  return status == 0 && table.test ? raise_fault(&table, 1, args[2].v_c_str) : status;
}

/* Host code keeps what it gets for good, but the module owns it. So the module is kept too, or the library
 * would crash once it had been loaded a second time and the first module dropped. */
static int look_up_function(void* context, const char* name, TVMFFIObjectHandle* out) {
  (void)context;
  if (find_reporter(name)) return new_function(NULL, find_reporter(name), out);
  static void* kept;
  void* module = TBH_NAME(__tvm_ffi__library_ctx);
  /* The context is a C++ pointer and no handle: the module's header comes after its vtable pointer. */
  if (tbh_replace_pointer(&kept, NULL, module)) retain_object((void**)module + 1);
  return find_ffi()->EnvModLookupFromImports(tbh_load_pointer(&kept), name, out);
}
