/* Calls a library's kernels through the real tvm-ffi, where no Python runs: under qemu and wine.
 *
 * It reads the file "request" and writes "response", as foreign.py describes. It is linked without a C
 * runtime's start-up code on Windows, and finds tvm-ffi by itself, as Python's binding does.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tvm/ffi/c_api.h>

#ifdef _WIN32
#include <windows.h>
#define OPEN(path) LoadLibraryA(path)
#define FIND(library, name) ((__typeof__(name)*)(void*)GetProcAddress(library, #name))
void __main(void) {} /* MinGW calls this to run constructors */
#else
#include <dlfcn.h>
#define OPEN(path) dlopen(path, RTLD_NOW | RTLD_GLOBAL)
#define FIND(library, name) ((__typeof__(name)*)dlsym(library, #name))
#endif

enum { MOST = 8 };
static FILE *request, *response;
static void* ffi;

static int64_t read_number(void) {
  int64_t number = 0;
  return fread(&number, 8, 1, request) ? number : 0;
}

static TVMFFIByteArray read_bytes(void) {
  size_t size = (size_t)read_number();
  char* data = calloc(size + 1, 1);
  if (fread(data, 1, size, request) != size) exit(3);
  return (TVMFFIByteArray){data, size};
}

static void write_bytes(TVMFFIByteArray bytes) {
  fwrite(&bytes.size, 8, 1, response);
  fwrite(bytes.data, 1, bytes.size, response);
}

static TVMFFIAny text(const char* value) {
  return (TVMFFIAny){.type_index = kTVMFFIRawStr, .v_c_str = value};
}

static TVMFFIByteArray take_error(void) {
  TVMFFIObjectHandle error;
  FIND(ffi, TVMFFIErrorMoveFromRaised)(&error);
  return ((TVMFFIErrorCell*)((char*)error + sizeof(TVMFFIObject)))->message;
}

static TVMFFIAny call_global(const char* name, TVMFFIAny* arguments, int count) {
  TVMFFIObjectHandle function;
  TVMFFIAny result = {0};
  if (FIND(ffi, TVMFFIFunctionGetGlobal)(&(TVMFFIByteArray){name, strlen(name)}, &function) ||
      FIND(ffi, TVMFFIFunctionCall)(function, arguments, count, &result)) {
    write_bytes(take_error());
    fclose(response);
    exit(4);
  }
  if (result.type_index < kTVMFFIStaticObjectBegin) exit(5);
  return result;
}

int main(void) {
  request = fopen("request", "rb");
  response = fopen("response", "wb");
  if (!(ffi = OPEN(read_bytes().data))) exit(2);
  TVMFFIAny path = text(read_bytes().data);
  TVMFFIAny module = call_global("ffi.ModuleLoadFromFile", &path, 1);

  for (TVMFFIByteArray name; (name = read_bytes()).size;) {
    TVMFFIAny query[] = {module, text(name.data), {.type_index = kTVMFFIBool}};
    TVMFFIAny kernel = call_global("ffi.ModuleGetFunction", query, 3), arguments[MOST], result = {0};
    DLTensor tensors[MOST];
    TVMFFIByteArray contents[MOST];
    int count = (int)read_number();
    for (int i = 0; i < count; ++i) {
      TVMFFIByteArray dtype = read_bytes(), shape = read_bytes();
      contents[i] = read_bytes();
      tensors[i] = (DLTensor){.data = (void*)contents[i].data,
                              .device = {kDLCPU, 0},
                              .ndim = (int)(shape.size / 8),
                              .shape = (int64_t*)shape.data};
      if (FIND(ffi, TVMFFIDataTypeFromString)(&dtype, &tensors[i].dtype)) exit(6);
      arguments[i] = (TVMFFIAny){.type_index = kTVMFFIDLTensorPtr, .v_ptr = &tensors[i]};
    }
    int failed = FIND(ffi, TVMFFIFunctionCall)(kernel.v_obj, arguments, count, &result);
    write_bytes(failed ? take_error() : (TVMFFIByteArray){"", 0});
    for (int i = 0; i < count; ++i) write_bytes(contents[i]);
  }
  fclose(response);
  exit(0);
}
