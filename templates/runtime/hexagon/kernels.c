/* What kernels see: the call into them, and the slots through which they reach the session. */
#include "internal.h"

#define MOST_ARGUMENTS 128

/* Kernels take turns, since they share DMA queues and count on having all of VTCM. */
static struct {
  void* turn;
  bool used_dma;
  bool has_open_group[TBH_HEXAGON_DMA_QUEUES];
} running;

static int make_view(int32_t index, const DLTensor* tensor, DLTensor* view) {
  Span span;
  if (find_span(tensor, &span) != 0) return -1;
  if (span.has_table) {
    return tbh_hexagon_fail("ValueError", "argument %d is a table of rows, but kernels take flat buffers",
                            (int)index);
  }
  /* The kernel reads 32 bits of device type, of which a caller with short enums has written 8. */
  memset(view, 0, sizeof *view);
  view->device.device_type = kDLCPU;
  view->data = (void*)((uintptr_t)tensor->data + (uintptr_t)tensor->byte_offset);
  view->ndim = tensor->ndim;
  view->dtype = tensor->dtype;
  view->shape = tensor->shape;
  view->strides = span.bytes ? tensor->strides : NULL;
  uintptr_t size = tensor->dtype.bits / 8;
  if (!span.bytes || size < 2 || ((uintptr_t)view->data & (size - 1)) == 0) return 0;
  return tbh_hexagon_fail("ValueError", "argument %d is not aligned to its elements", (int)index);
}

static int call_with_views(TVMFFISafeCallType entry, const TVMFFIAny* args, int32_t num_args,
                           TVMFFIAny* result) {
  if (num_args < 0 || num_args > MOST_ARGUMENTS) {
    return tbh_hexagon_fail("TypeError", "got %d arguments, and the most is %d", (int)num_args,
                            MOST_ARGUMENTS);
  }
  TVMFFIAny plain[num_args + 1];
  DLTensor views[num_args + 1];
  for (int32_t i = 0; i < num_args; ++i) {
    plain[i] = args[i];
    const char* tensor = args[i].v_ptr;
    if (args[i].type_index == kTVMFFITensor) {
      tensor += sizeof(TVMFFIObject);
    } else if (args[i].type_index != kTVMFFIDLTensorPtr) {
      continue;
    }
    if (!tensor) return tbh_hexagon_fail("TypeError", "argument %d is a null tensor", (int)i);
    if (make_view(i, (const DLTensor*)tensor, &views[i]) != 0) return -1;
    plain[i] = (TVMFFIAny){.type_index = kTVMFFIDLTensorPtr, .v_uint64 = (uintptr_t)&views[i]};
  }
  return entry(NULL, plain, num_args, result);
}

TBH_SHARED int tbh_hexagon_call(const char* name, TVMFFISafeCallType entry, const TVMFFIAny* args,
                                int32_t num_args, TVMFFIAny* result) {
  /* A kernel that needs nothing of a session runs without one. */
  if (session.is_open) wait_for(running.turn);
  int status = call_with_views(entry, args, num_args, result);
  if (status != 0) blame_kernel(name);
  if (!session.is_open) return status;
  if (running.used_dma) {
    for (int32_t queue = 0; queue < TBH_HEXAGON_DMA_QUEUES; ++queue) {
      if (running.has_open_group[queue]) tbh_hexagon_dma_end_group(queue);
      running.has_open_group[queue] = false;
    }
    finish_all_dma();
    running.used_dma = false;
  }
  free_kernel_buffers(); /* what an error or an early return has left */
  post(running.turn);
  return status;
}

/* The packed functions of TVM's Hexagon device API that kernels call, with TVM's arguments. */

static int allocate_vtcm(const TVMFFIAny* args, TVMFFIAny* result) {
  DLDataType dtype = {(uint8_t)args[2].v_int64, (uint8_t)args[3].v_int64, 1};
  if (args[5].v_int64 != 1) return tbh_hexagon_fail("ValueError", "a kernel's VTCM buffer must be flat");
  uint64_t bytes = shape_bytes(args[6].v_ptr, 1, dtype);
  void* data = allocate_buffer((BufferRequest){.row_bytes = bytes, .in_vtcm = true, .is_kernels = true});
  *result = (TVMFFIAny){.type_index = kTVMFFIOpaquePtr, .v_uint64 = (uintptr_t)data};
  return data ? 0 : -1;
}

static int free_vtcm(const TVMFFIAny* args, TVMFFIAny* result) {
  (void)result;
  return free_buffer(args[3].v_ptr, PLAIN);
}

static int start_copy(const TVMFFIAny* args, TVMFFIAny* result) {
  (void)result;
  if (session.is_open) __atomic_store_n(&running.used_dma, true, __ATOMIC_RELAXED);
  return tbh_hexagon_dma_copy((int32_t)args[0].v_int64, args[1].v_ptr, args[2].v_ptr, (size_t)args[3].v_int64,
                              args[4].v_int64 != 0);
}

/* Parallel tasks use the same queue numbers, so their groups mean nothing. They wait for every copy. */
static int wait_for_copies(const TVMFFIAny* args, TVMFFIAny* result) {
  (void)result;
  if (manager.is_launching) return finish_all_dma(), 0;
  return tbh_hexagon_dma_wait((int32_t)args[0].v_int64, (int32_t)args[1].v_int64);
}

static int set_kernel_group(int32_t queue, bool is_open) {
  if (manager.is_launching) return 0;
  if (set_group(queue, is_open) != 0) return -1;
  running.used_dma = true;
  running.has_open_group[queue] = is_open;
  return 0;
}

static int start_group(const TVMFFIAny* args, TVMFFIAny* result) {
  (void)result;
  return set_kernel_group((int32_t)args[0].v_int64, true);
}

static int end_group(const TVMFFIAny* args, TVMFFIAny* result) {
  (void)result;
  return set_kernel_group((int32_t)args[0].v_int64, false);
}

typedef struct {
  const char* name;
  int32_t num_args;
  int (*run)(const TVMFFIAny* args, TVMFFIAny* result);
} Builtin;

static const Builtin builtins[] = {
    {"device_api.hexagon.alloc_nd", 7, allocate_vtcm},
    {"device_api.hexagon.free_nd", 4, free_vtcm},
    {"device_api.hexagon.dma_copy", 5, start_copy},
    {"device_api.hexagon.dma_wait", 2, wait_for_copies},
    {"device_api.hexagon.dma_start_group", 1, start_group},
    {"device_api.hexagon.dma_end_group", 1, end_group},
};

TBH_SHARED int tbh_hexagon_look_up(void* context, const char* name, const Builtin** found) {
  (void)context;
  for (size_t i = 0; i < sizeof builtins / sizeof *builtins; ++i) {
    if (strcmp(builtins[i].name, name) == 0) return *found = &builtins[i], 0;
  }
  return tbh_hexagon_fail("RuntimeError", "it calls the function \"%s\", which the DSP does not have", name);
}

static int call_builtin(const Builtin* builtin, TVMFFIAny* args, int32_t num_args, TVMFFIAny* result) {
  if (num_args != builtin->num_args) {
    return tbh_hexagon_fail("TypeError", "%s takes %d arguments", builtin->name, (int)builtin->num_args);
  }
  *result = (TVMFFIAny){.type_index = kTVMFFIInt};
  return builtin->run(args, result);
}

/* A look-up always gives the same answer, so threads that race need no lock. */
static int init_once(void** handle, int (*init)(void** result)) {
  void* found = __atomic_load_n(handle, __ATOMIC_ACQUIRE);
  if (!found && init(&found) != 0) return -1;
  __atomic_store_n(handle, found, __ATOMIC_RELEASE);
  return 0;
}

TBH_SHARED void* tbh_hexagon_take_workspace(int device_type, int device, uint64_t bytes, int code, int bits) {
  (void)device_type, (void)device, (void)code, (void)bits;
  return allocate_buffer((BufferRequest){.row_bytes = bytes, .use = WORKSPACE, .is_kernels = true});
}

static int give_workspace_back(int device_type, int device, void* data) {
  return tbh_hexagon_free_workspace((DLDevice){(DLDeviceType)device_type, device}, data);
}

#define SLOT(name, function) \
  TBH_HIDDEN void (*const TBH_NAME(tbh_slot_##name))(void) = (void (*)(void))function

SLOT(TVMBackendParallelLaunch, tbh_hexagon_parallel_launch);
SLOT(TVMBackendParallelLoop, tbh_hexagon_parallel_launch);
SLOT(TVMBackendParallelBarrier, tbh_hexagon_parallel_barrier);
SLOT(TVMBackendAllocWorkspace, tbh_hexagon_take_workspace);
SLOT(TVMBackendFreeWorkspace, give_workspace_back);
SLOT(TVMFFIFunctionCall, call_builtin);
SLOT(TVMFFIEnvModLookupFromImports, tbh_hexagon_look_up);
SLOT(TVMFFIHandleInitOnce, init_once);
