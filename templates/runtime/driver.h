/* The table of functions behind which each device backend stands.
 *
 * A function that returns int gives 0, or raises with tbh_raise and gives -1. Any of them may be called
 * from several threads at once. `device` is always below the count that `open` gave.
 *
 * All our libraries in a process that have the same TBH_DRIVER_ABI use the table of the first that needs it, so a
 * tensor made by one package works in another's kernels. Raise it with any change to the table.
 */
#ifndef TBH_DRIVER_H_
#define TBH_DRIVER_H_

#include <tvm/ffi/c_api.h>

#include "core/blob.h"
#include "os/os.h"

#define TBH_MESSAGE_SIZE 8192

typedef struct {
  char kind[64];
  char message[TBH_MESSAGE_SIZE];
} TbhError;

/* Raises a Python-style error of that kind ("RuntimeError", "MemoryError"), printf style. Gives -1. */
TBH_INTERNAL int tbh_raise(const char* kind, const char* format, ...);
/* Moves the error of a failure out of this thread. With NULL it is dropped. */
TBH_INTERNAL void tbh_take_error(TbhError* error);
/* The stream that this thread's work on a device goes to, or NULL for the default one. */
TBH_INTERNAL void* tbh_stream(DLDevice device);
/* Takes a dtype, or its name. */
TBH_INTERNAL int tbh_read_dtype(const TVMFFIAny* value, DLDataType* dtype);

/* One argument of a device function, already in its own type and at the start of the union. */
typedef union {
  void* pointer;
  uint64_t bits;
} TbhArgument;

/* A launch. No extent is zero: such a launch never reaches the driver. */
typedef struct {
  const TbhFunctionInfo* info;
  TbhArgument* arguments; /* info->num_args of them */
  uint64_t grid[3];
  uint64_t block[3];
  uint64_t dynamic_shared_bytes;
  const int64_t* tag_values; /* one for each of info->tags, for the tags that only one driver knows */
} TbhLaunch;

typedef struct {
  const char* name;
  DLDeviceType device_type;
  bool has_addresses; /* tensor data is an address that can be offset, not an opaque handle */

  /* Opens the system's driver, or says what is missing. Called under a lock, until it succeeds. */
  int (*open)(int32_t* device_count);
  /* One line for people: the device's name and its driver's version. */
  int (*describe)(int32_t device, char* text, size_t size);
  /* Optional. Picks among the levels of a kernel, or says what was built and what was found. */
  int (*choose_level)(int32_t device, const char* const* levels, int32_t count, int32_t* chosen);
  /* Optional. Why a kernel cannot take `bytes` (not 0) at `data`, as in "argument x <why>", or NULL. */
  const char* (*refuse_tensor)(int32_t device, const void* data, size_t bytes);

  /* `bytes` is never 0. Memory may be released while launches that use it are pending. */
  int (*allocate)(int32_t device, size_t bytes, void** data);
  void (*release)(int32_t device, void* data);
  /* Optional. Without them workspaces are pooled over `allocate`, which needs one in-order queue. */
  int (*allocate_workspace)(int32_t device, size_t bytes, void** data);
  void (*release_workspace)(int32_t device, void* data);
  /* Both are ordered after earlier launches, and are done with the host's memory when they return. Any later launch
   * sees an upload, whichever thread and stream it comes from. */
  int (*upload)(int32_t device, void* data, const void* host, size_t bytes);
  int (*download)(int32_t device, void* host, const void* data, size_t bytes);

  /* Called under a lock at first use on a device, until they succeed. What they make is never freed.
   * `code` is the payload after its function map, in place in the blob, and may be misaligned. */
  int (*load_module)(int32_t device, TbhReader code, void** module);
  int (*load_function)(int32_t device, void* module, const TbhFunctionInfo* info, void** function);
  int (*launch)(int32_t device, void* function, const TbhLaunch* launch);

  /* Optional. A packed function that this backend's host code calls by name, or NULL. */
  TVMFFISafeCallType (*find_builtin)(const char* name);

  /* Both are ordered with launches, need not wait for the device, and can be captured in a graph. The
   * ranges do not overlap. Any offset works, and any `bytes` but 0. */
  int (*copy)(int32_t device, void* to, size_t to_offset, const void* from, size_t from_offset, size_t bytes);
  int (*fill)(int32_t device, void* data, size_t offset, uint8_t value, size_t bytes);
  /* Optional, for a driver without addresses. A handle to part of an allocation or of another view. It works
   * wherever an allocation does, and `release` frees it, before its parent. If the device cannot start a
   * buffer at that offset, this gives 0 and `*view` is NULL. Most devices take any multiple of 256. */
  int (*view)(int32_t device, void* data, size_t offset, size_t bytes, void** view);
  /* Waits for all work on the device, on any stream: for handing a tensor to a consumer that has its own. */
  int (*synchronize)(int32_t device);
  /* Optional. A quick allocator for the tensors that calls return, in place of `allocate` and `release`. */
  int (*allocate_result)(int32_t device, size_t bytes, void** data);
  void (*release_result)(int32_t device, void* data);
  /* Optional. Zeros that kernels write at `data`, and that the host can read at `host` with no wait. Called once for
   * a device, perhaps while a graph is captured. Without it, a call with bounds checks on the device waits. */
  int (*allocate_mirrored)(int32_t device, size_t bytes, void** data, void** host);
  /* Optional, if the two are not the same memory. Queues a copy to the host after earlier launches. */
  int (*update_mirror)(int32_t device, void* host, const void* data, size_t bytes);
  /* Optional, for a driver with streams. A `download` that waits only for the caller's stream. */
  int (*download_in_stream)(int32_t device, void* host, const void* data, size_t bytes);
} TbhDriver;

#endif
