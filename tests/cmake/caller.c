/* Runs the kernels of rig.py in each module that its arguments name, and prints one line for each.
 *
 * An argument is a system-lib's prefix, or "@" and the path of a shared library. After "--opencl", `add`
 * also runs there. It uses only tvm-ffi's C ABI, so that any toolchain builds it.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tvm/ffi/c_api.h>

#define COUNT 1000
#define TEXT(text) ((TVMFFIAny){.type_index = kTVMFFIRawStr, .v_c_str = (text)})
#define NUMBER(number) ((TVMFFIAny){.type_index = kTVMFFIInt, .v_int64 = (number)})
#define VIEW(tensor) ((TVMFFIAny){.type_index = kTVMFFIDLTensorPtr, .v_ptr = &(tensor)})
#define CALL(function, ...) \
  call(function, (TVMFFIAny[]){__VA_ARGS__}, sizeof (TVMFFIAny[]){__VA_ARGS__} / sizeof(TVMFFIAny))

static TVMFFIAny call(void* function, TVMFFIAny* args, size_t count) {
  TVMFFIAny result = {0};
  if (TVMFFIFunctionCall(function, args, (int32_t)count, &result) == 0) return result;
  TVMFFIObjectHandle error;
  TVMFFIErrorMoveFromRaised(&error);
  const TVMFFIErrorCell* cell = (const TVMFFIErrorCell*)((char*)error + sizeof(TVMFFIObject));
  printf("error: %.*s\n", (int)cell->message.size, cell->message.data);
  exit(1);
}

static void* global(const char* name) {
  TVMFFIObjectHandle function = NULL;
  TVMFFIFunctionGetGlobal(&(TVMFFIByteArray){name, strlen(name)}, &function);
  return function;
}

static void* kernel(TVMFFIAny module, const char* name) {
  TVMFFIAny found = CALL(global("ffi.ModuleGetFunction"), module, TEXT(name), NUMBER(0));
  if (found.type_index == kTVMFFINone) exit(printf("error: no function %s\n", name) > 0);
  return found.v_obj;
}

int main(int count, char** words) {
  static float ones[COUNT], results[COUNT];
  int64_t size = COUNT;
  DLDataType float32 = {kDLFloat, 32, 1};
  DLTensor in = {ones, {kDLCPU, 0}, 1, float32, &size, NULL, 0}, out = in;
  out.data = results;
  for (int i = 0; i < COUNT; ++i) ones[i] = 1;
  int uses_opencl = count > 1 && strcmp(words[1], "--opencl") == 0;
  for (int i = 1 + uses_opencl; i < count; ++i) {
    TVMFFIAny module = words[i][0] == '@' ? CALL(global("ffi.ModuleLoadFromFile"), TEXT(words[i] + 1))
                                          : CALL(global("ffi.SystemLib"), TEXT(words[i]));
    CALL(kernel(module, "add"), VIEW(in), VIEW(in), VIEW(out));
    printf("%g", results[COUNT - 1]);
    CALL(kernel(module, "scale"), VIEW(in), VIEW(out));
    printf(" %g", results[COUNT - 1]);
    if (uses_opencl) {
      void* runtime = kernel(module, "runtime");
      TVMFFIAny dtype = {.type_index = kTVMFFIDataType, .v_dtype = float32};
      TVMFFIAny x = CALL(runtime, TEXT("empty"), NUMBER(kDLOpenCL), NUMBER(0), dtype, NUMBER(COUNT));
      TVMFFIAny y = CALL(runtime, TEXT("empty"), NUMBER(kDLOpenCL), NUMBER(0), dtype, NUMBER(COUNT));
      CALL(runtime, TEXT("copy"), x, VIEW(in));
      CALL(kernel(module, "add"), x, x, y);
      CALL(runtime, TEXT("copy"), VIEW(out), y);
      printf(" %g", results[COUNT - 1]);
    }
    printf("\n");
  }
  return 0;
}
