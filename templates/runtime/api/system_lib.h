/* Makes the library known to ffi.SystemLib. Only a process that loads tvm-ffi after this library has to call it. */
TBH_HIDDEN int TBH_API(runtime_register)(void);
