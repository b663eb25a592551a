/* A function whose name ends in _new makes its results, and one whose name ends in _shapes runs nothing and gives
 * results that have no data. In their shapes, a size that depends on the data is -1. */
#ifndef TBH_RESULTS_
#define TBH_RESULTS_
/* The data, device, dtype and shape of a result. */
static inline DLTensor* tbh_tensor(void* result) { return (DLTensor*)((char*)result + 24); }

/* Memory of the caller's choice. `allocate` gives NULL if it has none. Any thread may call `release`. */
typedef struct {
  void* (*allocate)(void* context, DLDevice device, size_t bytes, size_t alignment);
  void (*release)(void* context, DLDevice device, void* data);
  void* context;
} TbhAllocator;

/* What a model keeps between calls. */
typedef struct TbhState TbhState;
#endif

/* Frees a result or a state. It may be NULL. */
TBH_HIDDEN void TBH_API(release)(void* result);

/* The same as tbh_tensor, for a language that cannot use an inline function. */
TBH_HIDDEN DLTensor* TBH_API(runtime_tensor)(void* result);

/* Has this thread's later results on the CPU and on CUDA come from an allocator, which is copied. NULL ends that. */
TBH_HIDDEN void TBH_API(runtime_set_allocator)(const TbhAllocator* allocator);

/* Gives a tensor with any contents, which is released as a result is. */
TBH_HIDDEN int TBH_API(runtime_empty)(DLDevice device, DLDataType dtype, int32_t ndim, const int64_t* shape, void** result);

/* Gives a tensor over the library's read-only pages, which is released as a result is. */
TBH_HIDDEN int TBH_API(runtime_constant)(const char* name, void** result);

/* Copies between the CPU and a device, or within one device. A copy to the CPU waits for the device. */
TBH_HIDDEN int TBH_API(runtime_copy)(DLTensor* to, const DLTensor* from);

/* Waits for the work on all of a device's streams. */
TBH_HIDDEN int TBH_API(runtime_synchronize)(DLDevice device);

/* Opens a driver, and counts its devices. If there is none, the error says what is missing. */
TBH_HIDDEN int TBH_API(runtime_device_count)(DLDeviceType type, int32_t* count);

/* Sets how many threads the module's CPU kernels use, the caller's included. */
TBH_HIDDEN int TBH_API(runtime_set_num_threads)(int64_t count);

/* Gives a state for the model of that name: zeros, with empty caches. It takes its device and sizes from its first call. */
TBH_HIDDEN int TBH_API(runtime_new_state)(const char* model, TbhState** state);

/* Makes a state as new, and frees its memory. */
TBH_HIDDEN int TBH_API(state_reset)(TbhState* state);

/* Gives a state that goes on from the same point, independently. */
TBH_HIDDEN int TBH_API(state_copy)(TbhState* state, TbhState** copy);

/* Keeps only the first `length` positions of a state's caches. */
TBH_HIDDEN int TBH_API(state_truncate)(TbhState* state, int64_t length);

/* Gives how many positions a state's caches hold. */
TBH_HIDDEN int TBH_API(state_length)(TbhState* state, int64_t* length);

/* Makes the module's random operators repeat from here on. */
TBH_HIDDEN void TBH_API(runtime_seed)(uint64_t seed);

/* Frees the temporary buffers that are kept for later calls. */
TBH_HIDDEN int TBH_API(runtime_trim)(void);
