/* The packed functions with which host code keeps a tensor in the L2 cache during its launches. Part of driver.c.
 *
 * They are hints: where the GPU or a graph's capture does not allow them, the launches give the same results.
 */

/* What this thread's launches ask for, while `attribute.id` is not 0. */
static TBH_THREAD_LOCAL struct {
  CUlaunchAttribute attribute;
  int device;
  size_t earlier_limit;
} cuda_window;

/* A load or a launch that fails calls this too, since host code then returns before it says to stop. */
static CUresult cuda_close_window(void) {
  if (!cuda_window.attribute.id) return CUDA_SUCCESS;
  cuda_window.attribute.id = 0;
  CudaScope scope;
  CUresult result = cuda_enter(cuda_window.device, CUDA_AT_ONCE, &scope);
  if (!result) result = cuda_api.cuCtxResetPersistingL2Cache();
  if (!result) result = cuda_api.cuCtxSetLimit(CU_LIMIT_PERSISTING_L2_CACHE_SIZE, cuda_window.earlier_limit);
  cuda_leave(&scope);
  return result;
}

static int cuda_stop_persisting(void* self, const TVMFFIAny* args, int32_t count, TVMFFIAny* returned) {
  (void)self, (void)args, (void)count, (void)returned;
  return cuda_check(cuda_close_window(), "cannot give back the L2 cache of cuda:%d", cuda_window.device);
}

/* Its arguments: an address, the bytes from there, and the share of their accesses that are to persist. */
static int cuda_persist(void* self, const TVMFFIAny* args, int32_t count, TVMFFIAny* returned) {
  if (count != 3 || args[1].type_index != kTVMFFIInt || args[2].type_index != kTVMFFIFloat) {
    return tbh_raise("TypeError", "tvm_buildhook.cuda_persist takes an address, a size and a float");
  }
  if (cuda_stop_persisting(self, args, count, returned) != 0) return -1;
  bool has_functions = cuda_api.cuCtxGetLimit && cuda_api.cuCtxSetLimit && cuda_api.cuCtxResetPersistingL2Cache;
  if (args[1].v_int64 <= 0 || !has_functions) return 0;

  int device = 0, most = 0;
  CudaScope scope = {0};
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  CUresult result = cuda_enter_owner(args[0].v_ptr, CUDA_AT_ONCE, &device, &scope);
  if (!result) result = cuda_api.cuStreamIsCapturing(cuda_stream(device), &capture);
  if (!result && capture == CU_STREAM_CAPTURE_STATUS_NONE) {
    result = cuda_api.cuDeviceGetAttribute(&most, CU_DEVICE_ATTRIBUTE_MAX_PERSISTING_L2_CACHE_SIZE,
                                           cuda_devices[device].handle);
  }
  size_t bytes = (size_t)(args[1].v_int64 < most ? args[1].v_int64 : most);
  if (!result && bytes && !cuda_api.cuCtxGetLimit(&cuda_window.earlier_limit, CU_LIMIT_PERSISTING_L2_CACHE_SIZE) &&
      !cuda_api.cuCtxSetLimit(CU_LIMIT_PERSISTING_L2_CACHE_SIZE, bytes)) {
    cuda_window.device = device;
    cuda_window.attribute = (CUlaunchAttribute){
        .id = CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW,
        .value.accessPolicyWindow = {args[0].v_ptr, bytes, (float)args[2].v_float64,
                                     CU_ACCESS_PROPERTY_PERSISTING, CU_ACCESS_PROPERTY_STREAMING},
    };
  }
  cuda_leave(&scope);
  return cuda_check(result, "cannot keep the data at %p in the L2 cache", args[0].v_ptr);
}
