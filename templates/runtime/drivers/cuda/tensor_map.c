/* The packed functions with which host code describes a tensor to the copy engine. Part of driver.c.
 *
 * Both start with: map, dtype, rank, address, shape[rank], strides[rank - 1]. The driver checks the values.
 */

#define CUDA_ENCODE_TILED "runtime.cuTensorMapEncodeTiled"
#define CUDA_ENCODE_IM2COL "tvm_buildhook.cuTensorMapEncodeIm2col"
#define CUDA_MAX_MAP_RANK 5
#define CUDA_TENSOR_MAP_BYTES 128
#define CUDA_BLACKWELL 100

static bool cuda_map_type(DLDataType type, CUtensorMapDataType* found) {
  static const struct {
    uint8_t code, bits;
    CUtensorMapDataType type;
  } types[] = {
      {kDLFloat, 16, CU_TENSOR_MAP_DATA_TYPE_FLOAT16},
      {kDLFloat, 32, CU_TENSOR_MAP_DATA_TYPE_FLOAT32},
      {kDLFloat, 64, CU_TENSOR_MAP_DATA_TYPE_FLOAT64},
      {kDLBfloat, 16, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16},
      {kDLInt, 16, CU_TENSOR_MAP_DATA_TYPE_UINT16},
      {kDLInt, 32, CU_TENSOR_MAP_DATA_TYPE_INT32},
      {kDLInt, 64, CU_TENSOR_MAP_DATA_TYPE_INT64},
      {kDLUInt, 16, CU_TENSOR_MAP_DATA_TYPE_UINT16},
      {kDLUInt, 32, CU_TENSOR_MAP_DATA_TYPE_UINT32},
      {kDLUInt, 64, CU_TENSOR_MAP_DATA_TYPE_UINT64},
      {kDLFloat4_e2m1fn, 4, CU_TENSOR_MAP_DATA_TYPE_16U4_ALIGN16B},
  };
  if (type.lanes != 1) return false;
  for (size_t i = 0; i < sizeof types / sizeof *types; ++i) {
    *found = types[i].type;
    if (types[i].code == type.code && types[i].bits == type.bits) return true;
  }
  *found = CU_TENSOR_MAP_DATA_TYPE_UINT8; /* bytes are copied whatever they mean */
  return type.bits == 8;
}

/* The arguments that both kinds of map start with. */
typedef struct {
  CUtensorMap* map;
  uint32_t rank;
  void* data;
  cuuint64_t shape[CUDA_MAX_MAP_RANK], strides[CUDA_MAX_MAP_RANK];
  bool is_empty;
  const TVMFFIAny* next; /* the integer after them */
} CudaMapCall;

/* Says whether it is such a call, with `per_axis * rank + more` arguments. */
static bool cuda_read_map_call(const TVMFFIAny* args, int32_t count, int per_axis, int more, CudaMapCall* call) {
  if (count < 4 || args[0].type_index != kTVMFFIOpaquePtr || args[2].type_index != kTVMFFIInt) return false;
  if (args[3].type_index != kTVMFFIOpaquePtr && args[3].type_index != kTVMFFINone) return false;
  for (int32_t i = 4; i < count; ++i) {
    if (args[i].type_index != kTVMFFIInt) return false;
  }
  int64_t rank = args[2].v_int64;
  if (rank < 1 || rank > CUDA_MAX_MAP_RANK || count != per_axis * rank + more) return false;
  *call = (CudaMapCall){.map = args[0].v_ptr, .rank = (uint32_t)rank, .data = args[3].v_ptr, .next = args + 4};
  for (int i = 0; i < rank; ++i) call->is_empty |= (call->shape[i] = (cuuint64_t)call->next++->v_int64) == 0;
  for (int i = 0; i + 1 < rank; ++i) call->strides[i] = (cuuint64_t)call->next++->v_int64;
  if (call->is_empty) memset(call->map, 0, CUDA_TENSOR_MAP_BYTES); /* the driver has no map for that */
  return true;
}

/* On Blackwell, bit 85 of a map is for tensors of 128 KiB or more. Drivers also set it for some smaller
 * tensors that are not dense, and the copy can then fault. NVIDIA's advice is to clear the bit. */
static void cuda_mend_small_map(const CudaMapCall* call, CUtensorMapDataType type, int device) {
  static const uint8_t bits[] = {8, 16, 32, 32, 64, 64, 16, 32, 64, 16, 32, 32, 32, 4, 4, 6}; /* by type */
  if (cuda_devices[device].capability < CUDA_BLACKWELL || (size_t)type >= sizeof bits) return;
  double span = (double)call->shape[0] * bits[type] / 8; /* which an integer might not hold */
  for (uint32_t i = 1; i < call->rank; ++i) span += (double)(call->shape[i] - 1) * (double)call->strides[i - 1];
  if (span < 128 * 1024) ((uint8_t*)call->map)[85 / 8] &= (uint8_t)~(1 << 85 % 8);
}

static int cuda_finish_map(CUresult result, const CudaMapCall* call, CUtensorMapDataType type, int device) {
  if (!result) cuda_mend_small_map(call, type, device);
  return cuda_check(result,
                    "cannot make a tensor map of rank %u for the data at %p (it needs sm_90 or later, an "
                    "address, strides and box rows that are multiples of 16 bytes, and box sides up to 256)",
                    call->rank, call->data);
}

/* Then: box[rank], steps[rank], interleave, swizzle, L2 promotion, fill, and perhaps a CUtensorMapDataType that
 * overrides dtype. */
static int cuda_encode_tiled(void* self, const TVMFFIAny* args, int32_t count, TVMFFIAny* returned) {
  (void)self, (void)returned;
  CudaMapCall call;
  if (!cuda_read_map_call(args, count, 4, 7, &call) && !cuda_read_map_call(args, count, 4, 8, &call)) {
    return tbh_raise("TypeError", CUDA_ENCODE_TILED
                     " takes a map, a dtype, a rank from 1 to 5, an address, "
                     "and 4 * rank + 3 integers");
  }
  DLDataType dtype;
  CUtensorMapDataType type;
  if (tbh_read_dtype(&args[1], &dtype)) return -1;
  if (!cuda_map_type(dtype, &type)) {
    return tbh_raise("TypeError", "a tensor map cannot hold the dtype with code %d, %d bits and %d lanes",
                     dtype.code, dtype.bits, dtype.lanes);
  }
  if (call.is_empty) return 0;

  cuuint32_t box[CUDA_MAX_MAP_RANK] = {0}, steps[CUDA_MAX_MAP_RANK] = {0};
  const TVMFFIAny* next = call.next;
  for (uint32_t i = 0; i < call.rank; ++i) box[i] = cuda_extent((uint64_t)next++->v_int64);
  for (uint32_t i = 0; i < call.rank; ++i) steps[i] = cuda_extent((uint64_t)next++->v_int64);
  if (next + 4 < args + count && next[4].v_int64 >= 0) type = (CUtensorMapDataType)next[4].v_int64;

  int device = 0;
  CudaScope scope = {0};
  CUresult result = cuda_enter_owner(call.data, CUDA_IN_STREAM, &device, &scope);
  if (!result) {
    result = cuda_api.cuTensorMapEncodeTiled(call.map, type, call.rank, call.data, call.shape, call.strides, box, steps,
                                             (CUtensorMapInterleave)next[0].v_int64, (CUtensorMapSwizzle)next[1].v_int64,
                                             (CUtensorMapL2promotion)next[2].v_int64,
                                             (CUtensorMapFloatOOBfill)next[3].v_int64);
  }
  cuda_leave(&scope);
  return cuda_finish_map(result, &call, type, device);
}

/* Its dtype is a CUtensorMapDataType. Then: steps[rank], the lower and the upper corner[rank - 2], pixels, channels,
 * interleave, swizzle, L2 promotion, fill. */
static int cuda_encode_im2col(void* self, const TVMFFIAny* args, int32_t count, TVMFFIAny* returned) {
  (void)self, (void)returned;
  CudaMapCall call;
  if (!cuda_read_map_call(args, count, 5, 5, &call) || call.rank < 3 || args[1].type_index != kTVMFFIInt) {
    return tbh_raise("TypeError", CUDA_ENCODE_IM2COL
                     " takes a map, a type, a rank from 3 to 5, an address, "
                     "and 5 * rank + 1 integers");
  }
  if (!cuda_api.cuTensorMapEncodeIm2col) return tbh_raise("RuntimeError", CUDA_LIBRARY " lacks cuTensorMapEncodeIm2col");
  if (call.is_empty) return 0;

  cuuint32_t steps[CUDA_MAX_MAP_RANK] = {0};
  int lower[CUDA_MAX_MAP_RANK] = {0}, upper[CUDA_MAX_MAP_RANK] = {0};
  const TVMFFIAny* next = call.next;
  for (uint32_t i = 0; i < call.rank; ++i) steps[i] = cuda_extent((uint64_t)next++->v_int64);
  for (uint32_t i = 2; i < call.rank; ++i) lower[i - 2] = (int)next++->v_int64;
  for (uint32_t i = 2; i < call.rank; ++i) upper[i - 2] = (int)next++->v_int64;
  cuuint32_t pixels = cuda_extent((uint64_t)next++->v_int64), channels = cuda_extent((uint64_t)next++->v_int64);
  CUtensorMapDataType type = (CUtensorMapDataType)args[1].v_int64;

  int device = 0;
  CudaScope scope = {0};
  CUresult result = cuda_enter_owner(call.data, CUDA_IN_STREAM, &device, &scope);
  if (!result) {
    result = cuda_api.cuTensorMapEncodeIm2col(
        call.map, type, call.rank, call.data, call.shape, call.strides, lower, upper,
        channels, pixels, steps, (CUtensorMapInterleave)next[0].v_int64, (CUtensorMapSwizzle)next[1].v_int64,
        (CUtensorMapL2promotion)next[2].v_int64, (CUtensorMapFloatOOBfill)next[3].v_int64);
  }
  cuda_leave(&scope);
  return cuda_finish_map(result, &call, type, device);
}
