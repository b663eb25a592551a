/* Opens the driver, words its errors, and enters a device's context. Part of driver.c. */

#ifdef _WIN32
#define CUDA_LIBRARY "nvcuda.dll"
#else
#define CUDA_LIBRARY "libcuda.so.1"
#endif
#define CUDA_OLDEST_DRIVER 12000
#define CUDA_DRIVER_NEEDED "the CUDA kernels need an NVIDIA driver for CUDA 12.0 or later (release 525)"

typedef struct {
  CUdevice handle;
  int capability; /* 10 * major + minor */
  int max_shared_bytes;
  int has_pools;
  char description[192];
  CUcontext context; /* these two are made at first use, under cuda_mutex */
  CUmemoryPool pool;
  uint32_t has_other_streams; /* whether our tensors may have been used on any but the default stream */
} CudaDevice;

static struct {
#define CUDA_FIELD(name, parameters) CUresult(*name) parameters;
  TBH_CUDA_FUNCTIONS(CUDA_FIELD)
  TBH_CUDA_RARE_FUNCTIONS(CUDA_FIELD)
#undef CUDA_FIELD
} cuda_api;

static CudaDevice* cuda_devices;
static int cuda_driver_version;
static TbhMutex cuda_mutex = TBH_MUTEX_INIT;

/* Gives 0 for success. Else raises "<what failed>: <the driver's words>" and gives -1. */
static int cuda_check(CUresult result, const char* format, ...) {
  if (result == CUDA_SUCCESS) return 0;
  char what[1024];
  va_list values;
  va_start(values, format);
  vsnprintf(what, sizeof what, format, values);
  va_end(values);
  const char *name = NULL, *text = NULL;
  cuda_api.cuGetErrorName(result, &name);
  cuda_api.cuGetErrorString(result, &text);
  return tbh_raise(result == CUDA_ERROR_OUT_OF_MEMORY ? "MemoryError" : "RuntimeError", "%s: %s (%s, %d)",
                   what, text ? text : "unknown error", name ? name : "CUresult", (int)result);
}

static int cuda_load_api(void) {
  char reason[512];
  void* library = tbh_open_library(CUDA_LIBRARY, reason, sizeof reason);
  if (!library) return tbh_raise("RuntimeError", CUDA_DRIVER_NEEDED ", and none was found: %s", reason);

  const char* missing = NULL;
#define CUDA_FIND(name, parameters)                 \
  {                                                 \
    void* symbol = tbh_find_symbol(library, #name); \
    memcpy(&cuda_api.name, &symbol, sizeof symbol); \
    if (!symbol && !missing) missing = #name;       \
  }
  TBH_CUDA_RARE_FUNCTIONS(CUDA_FIND)
  missing = NULL;
  TBH_CUDA_FUNCTIONS(CUDA_FIND)
#undef CUDA_FIND

  /* An old driver lacks functions too, but its version is the better message. */
  if (cuda_api.cuDriverGetVersion && cuda_api.cuDriverGetVersion(&cuda_driver_version) == CUDA_SUCCESS &&
      cuda_driver_version < CUDA_OLDEST_DRIVER) {
    return tbh_raise("RuntimeError", CUDA_DRIVER_NEEDED ", but this one is for CUDA %d.%d: update it",
                     cuda_driver_version / 1000, cuda_driver_version % 1000 / 10);
  }
  if (missing)
    return tbh_raise("RuntimeError", CUDA_DRIVER_NEEDED ", but " CUDA_LIBRARY " lacks %s", missing);
  return 0;
}

static CUresult cuda_query_device(CudaDevice* device, int index) {
  int major = 0, minor = 0;
  const struct {
    CUdevice_attribute attribute;
    int* value;
  } queries[] = {
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, &major},
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, &minor},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, &device->max_shared_bytes},
      {CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, &device->has_pools},
  };
  char name[128] = "";
  CUresult result = cuda_api.cuDeviceGet(&device->handle, index);
  if (!result) result = cuda_api.cuDeviceGetName(name, sizeof name - 1, device->handle);
  for (size_t i = 0; !result && i < sizeof queries / sizeof *queries; ++i) {
    result = cuda_api.cuDeviceGetAttribute(queries[i].value, queries[i].attribute, device->handle);
  }
  device->capability = 10 * major + minor;
  snprintf(device->description, sizeof device->description, "%s (sm_%d, driver for CUDA %d.%d)", name,
           device->capability, cuda_driver_version / 1000, cuda_driver_version % 1000 / 10);
  return result;
}

static int cuda_open(int32_t* device_count) {
  if (cuda_load_api()) return -1;
  int count = 0;
  CUresult result = cuda_api.cuInit(0);
  if (!result) result = cuda_api.cuDeviceGetCount(&count);
  CudaDevice* devices = calloc((size_t)count + 1, sizeof *devices);
  if (!devices) return tbh_raise("MemoryError", "out of memory while opening the CUDA driver");
  for (int i = 0; !result && i < count; ++i) result = cuda_query_device(&devices[i], i);
  if (result) {
    free(devices);
    return cuda_check(result, "the NVIDIA driver for CUDA %d.%d cannot start", cuda_driver_version / 1000,
                      cuda_driver_version % 1000 / 10);
  }
  cuda_devices = devices;
  *device_count = count;
  return 0;
}

static int cuda_describe(int32_t device, char* text, size_t size) {
  snprintf(text, size, "%s", cuda_devices[device].description);
  return 0;
}

static void cuda_note_other_streams(int32_t device) {
  uint32_t* flag = &cuda_devices[device].has_other_streams;
  if (!tbh_load_word(flag)) tbh_store_word(flag, 1);
}

/* The stream that the caller's work goes to. */
static CUstream cuda_stream(int32_t device) {
  CUstream stream = (CUstream)tbh_stream((DLDevice){kDLCUDA, device});
  if (stream && stream != CU_STREAM_LEGACY) cuda_note_other_streams(device);
  return stream;
}

/* What cuda_enter changed in the calling thread, for cuda_leave to undo, whether it succeeded or not. */
typedef struct {
  bool pushed, relaxed;
  CUstreamCaptureMode capture_mode;
} CudaScope;

typedef enum {
  CUDA_IN_STREAM, /* work that a graph capture records */
  CUDA_AT_ONCE,   /* work such as loading, which would break any capture in the process unless it says so */
} CudaWork;

/* Makes the device's primary context current: the one that PyTorch, CuPy and the CUDA runtime use. */
static CUresult cuda_enter(int32_t index, CudaWork work, CudaScope* scope) {
  *scope = (CudaScope){.capture_mode = CU_STREAM_CAPTURE_MODE_RELAXED};
  CudaDevice* device = &cuda_devices[index];
  CUresult result = CUDA_SUCCESS;
  CUcontext primary = NULL, current = NULL;

  tbh_lock(&cuda_mutex);
  if (!device->context) {
    result = cuda_api.cuDevicePrimaryCtxRetain(&primary, device->handle);
    if (!result) device->context = primary;
  }
  primary = device->context;
  tbh_unlock(&cuda_mutex);

  if (!result) result = cuda_api.cuCtxGetCurrent(&current);
  if (!result && current != primary) {
    result = cuda_api.cuCtxPushCurrent_v2(primary);
    scope->pushed = !result;
  }
  if (!result && work == CUDA_AT_ONCE) {
    result = cuda_api.cuThreadExchangeStreamCaptureMode(&scope->capture_mode);
    scope->relaxed = !result;
  }
  return result;
}

static void cuda_leave(CudaScope* scope) {
  CUcontext popped;
  if (scope->relaxed) cuda_api.cuThreadExchangeStreamCaptureMode(&scope->capture_mode);
  if (scope->pushed) cuda_api.cuCtxPopCurrent_v2(&popped);
}
