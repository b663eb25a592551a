/* Uses each typed function of kernels.py's library. Its argument is a shared library of the same kernels, named "other". */
#undef NDEBUG
#include <assert.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "ops.h"

#ifdef TVM_FFI_C_API_H_
#error "the header must need only dlpack.h"
#endif

static const DLDataType float32 = {kDLFloat, 32, 1};
static const DLDevice cpu = {kDLCPU, 0}, opencl = {kDLOpenCL, 0};
static float values[] = {1, 2, 3, 4};
static int64_t four = 4, three = 3;

static DLTensor vector(float* data, int64_t* size) { return (DLTensor){data, cpu, 1, float32, size, NULL, 0}; }
static float last_of(void* result) { return ((float*)tbh_tensor(result)->data)[3]; }

static void fails(int status, const char* kind, const char* words) {
  assert(status != 0 && strcmp(ops_runtime_error_kind(), kind) == 0 && strstr(ops_last_error(), words));
}

static void results(void) {
  DLTensor x = vector(values, &four), shorter = vector(values, &three);
  void *first = NULL, *second = NULL;
  assert(ops_both_new(&x, &first, &second) == 0 && last_of(first) == 8 && last_of(second) == 5);
  assert(ops_runtime_tensor(first) == tbh_tensor(first));
  assert(ops_release(tbh_tensor(first), tbh_tensor(second)) == 0 && last_of(second) == -8);
  ops_release_(first), ops_release_(second), ops_release_(NULL);
  assert(ops_both_new(&x, NULL, &second) == 0 && last_of(second) == 5);
  ops_release_(second);
  assert(ops_add_shapes(&shorter, &shorter, &first) == 0 && !tbh_tensor(first)->data && tbh_tensor(first)->shape[0] == 3);
  ops_release_(first);
  assert(ops_runtime_constant("table", &first) == 0 && last_of(first) == 3);
  fails(ops_add(&x, &x, tbh_tensor(first)), "ValueError", "read-only constant");
  ops_release_(first);

  first = NULL;
  fails(ops_add_new(&x, &shorter, &first), "ValueError", "add(): argument 'b'");
  fails(ops_add(&x, &x, NULL), "TypeError", "'out' must be an array (float32[n]), not NULL");
  fails(ops_runtime_constant("none", &first), "KeyError", "no constant \"none\"");
  fails(ops_runtime_empty(cpu, float32, 1, &(int64_t){-1}, &first), "ValueError", "not a size");
  fails(ops_runtime_empty(cpu, float32, 1, &(int64_t){INT64_MAX}, &first), "MemoryError", "too large");
  fails(ops_runtime_set_num_threads(0), "ValueError", "from 1 to");
  fails(ops_runtime_register(), "RuntimeError", "needs tvm-ffi");
  assert(!first && ops_runtime_set_num_threads(2) == 0 && ops_runtime_trim() == 0);
  size_t size = 0;
  const char* manifest = ops_runtime_manifest(&size);
  assert(manifest[0] == '{' && manifest[size - 1] == '}');
}

/* The context counts what is out, and there is room for one. */
static void* lend(void* context, DLDevice device, size_t bytes, size_t alignment) {
  assert(device.device_type == kDLCPU && bytes == sizeof values);
  return *(int*)context ? NULL : (++*(int*)context, aligned_alloc(alignment, alignment));
}

static void take_back(void* context, DLDevice device, void* data) { (void)device, --*(int*)context, free(data); }

static void* in_another_thread(void* lent) {
  DLTensor x = vector(values, &four);
  void* made;
  assert(ops_add_new(&x, &x, &made) == 0); /* so it does not have the first thread's allocator */
  ops_release_(made), ops_release_(lent);
  fails(ops_runtime_set_num_threads(-1), "ValueError", "threads");
  return NULL;
}

static void allocators(void) {
  DLTensor x = vector(values, &four);
  int lent = 0;
  void *first, *second;
  ops_runtime_set_allocator(&(TbhAllocator){lend, take_back, &lent});
  fails(ops_both_new(&x, &first, &second), "MemoryError", "both(): the allocator has no 16 bytes");
  assert(lent == 0 && ops_add_new(&x, &x, &first) == 0 && lent == 1 && last_of(first) == 8);
  fails(ops_add_new(&x, &x, &second), "MemoryError", "allocator");
  pthread_t thread;
  pthread_create(&thread, NULL, in_another_thread, first);
  pthread_join(thread, NULL);
  assert(lent == 0 && strstr(ops_last_error(), "allocator"));
  ops_runtime_set_allocator(NULL);
  assert(ops_add_new(&x, &x, &first) == 0 && lent == 0);
  ops_release_(first);
}

/* This program exports nothing, and the other library comes after its driver is open. */
static void devices(const char* path) {
  float back[4];
  DLTensor x = vector(values, &four), out = vector(back, &four);
  void *there, *sum;
  int32_t count = 0;
  assert(ops_runtime_device_count(kDLOpenCL, &count) == 0 && count > 0);
  fails(ops_runtime_device_count(kDLCUDA, &count), "ValueError", "no driver for cuda");
  assert(ops_runtime_empty(opencl, float32, 1, &four, &there) == 0 && ops_runtime_copy(tbh_tensor(there), &x) == 0);

  void* other = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  int (*add_new)(const DLTensor*, const DLTensor*, void**);
  int (*empty)(DLDevice, DLDataType, int32_t, const int64_t*, void**);
  const char* (*last_error)(void);
  *(void**)&add_new = dlsym(other, "other_add_new"), *(void**)&empty = dlsym(other, "other_runtime_empty");
  *(void**)&last_error = dlsym(other, "other_last_error");
  assert(add_new(tbh_tensor(there), tbh_tensor(there), &sum) == 0);
  assert(ops_runtime_synchronize(opencl) == 0 && ops_runtime_copy(&out, tbh_tensor(sum)) == 0 && back[3] == 8);
  ops_release_(sum), ops_release_(there);
  /* The error of our driver reaches the other library's caller. */
  assert(empty(opencl, float32, 1, &(int64_t){(int64_t)1 << 50}, &sum) != 0 && strstr(last_error(), "OpenCL"));
}

int main(int count, char** words) {
  results();
  allocators();
  if (count > 1) devices(words[1]);
}
