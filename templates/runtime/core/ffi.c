/* Finds tvm-ffi, if the process has loaded it. The library never links it, and never loads it. */
#include <string.h>
#include <tvm/ffi/extra/c_env_api.h>

#include "driver.h"

#if defined(_WIN32)
#define FFI_LIBRARY "tvm_ffi.dll"
#elif defined(__APPLE__)
#define FFI_LIBRARY "@rpath/libtvm_ffi.dylib"
#else
#define FFI_LIBRARY "libtvm_ffi.so"
#endif

#define FFI_FUNCTIONS(X)                                                                          \
  X(void, ErrorSetRaisedFromCStr, const char*, const char*)                                       \
  X(void, ErrorMoveFromRaised, TVMFFIObjectHandle*)                                               \
  X(int, FunctionCreate, void*, TVMFFISafeCallType, void (*)(void*), TVMFFIObjectHandle*)         \
  X(int, FunctionGetGlobal, const TVMFFIByteArray*, TVMFFIObjectHandle*)                          \
  X(int, FunctionSetGlobal, const TVMFFIByteArray*, TVMFFIObjectHandle, int)                      \
  X(int, StringFromByteArray, const TVMFFIByteArray*, TVMFFIAny*)                                 \
  X(int, BytesFromByteArray, const TVMFFIByteArray*, TVMFFIAny*)                                  \
  X(int, TensorFromDLPack, DLManagedTensor*, int32_t, int32_t, TVMFFIObjectHandle*)               \
  X(void*, EnvGetStream, int32_t, int32_t)                                                        \
  X(int, EnvSetStream, int32_t, int32_t, void*, void**)                                           \
  X(DLPackManagedTensorAllocator, EnvGetDLPackManagedTensorAllocator, void)                       \
  X(int, EnvTensorAlloc, DLTensor*, TVMFFIObjectHandle*)                                          \
  X(int, EnvCheckSignals, void)                                                                   \
  X(int, EnvModLookupFromImports, TVMFFIObjectHandle, const char*, TVMFFIObjectHandle*)           \
  X(int, EnvModRegisterSystemLibSymbol, const char*, void*)

#define DECLARE_POINTER(result, name, ...) result (*name)(__VA_ARGS__);

typedef struct {
  FFI_FUNCTIONS(DECLARE_POINTER)
} Ffi;

#define FFI_NAME(result, name, ...) "TVMFFI" #name,

/* Fills a struct of function pointers with those names' addresses, in order. Gives the first that is missing, or NULL. */
static const char* find_symbols(void* library, const char* const* names, size_t count, void* table) {
  for (size_t i = 0; i < count; ++i) {
    void* address = library ? tbh_find_symbol(library, names[i]) : NULL;
    if (!address) return names[i];
    memcpy((char*)table + i * sizeof address, &address, sizeof address);
  }
  return NULL;
}

/* NULL if the process has none. It looks again only after some library has been loaded. */
static const Ffi* find_ffi(void) {
  static const char* const names[] = {FFI_FUNCTIONS(FFI_NAME)};
  static void* found;
  static uint32_t loads_when_absent;
  if (tbh_load_pointer(&found)) return tbh_load_pointer(&found);
  uint32_t loads = tbh_load_count();
  if (loads == tbh_load_word(&loads_when_absent)) return NULL;
  Ffi table;
  if (find_symbols(tbh_find_loaded_library(FFI_LIBRARY), names, sizeof names / sizeof *names, &table)) {
    return tbh_store_word(&loads_when_absent, loads), NULL;
  }
  static Ffi kept;
  static uint32_t is_kept;
  if (tbh_replace_word(&is_kept, 0, 1)) kept = table, tbh_store_pointer(&found, &kept);
  while (!tbh_load_pointer(&found)) tbh_yield();
  return &kept;
}

/* Gives a new reference to a function of tvm-ffi's registry. */
static int find_global(const char* name, TVMFFIObjectHandle* function) {
  const Ffi* ffi = find_ffi();
  *function = NULL;
  if (ffi && ffi->FunctionGetGlobal(&(TVMFFIByteArray){name, strlen(name)}, function) != 0) return -1;
  return *function ? 0 : tbh_raise("RuntimeError", "it calls the function \"%s\", which is not registered with tvm-ffi", name);
}

static int call_global(const char* name, const TVMFFIAny* args, int32_t num_args, TVMFFIAny* result) {
  TVMFFIObjectHandle function;
  if (find_global(name, &function) != 0) return -1;
  int status = call_function(function, args, num_args, result);
  release_object(function);
  return status;
}
