/* The name of the Python exception that suits that error, such as "ValueError" or "MemoryError". */
TBH_HIDDEN const char* TBH_API(runtime_error_kind)(void);

/* Sends this thread's later work on a device to a stream, such as a cudaStream_t. NULL is the default stream. */
TBH_HIDDEN int TBH_API(runtime_set_stream)(DLDevice device, void* stream);

/* What was built, as JSON. It has `*size` bytes, and no NUL at its end. */
TBH_HIDDEN const char* TBH_API(runtime_manifest)(size_t* size);
