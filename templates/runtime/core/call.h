/* One call of an entry, and what the dispatcher asks of a runtime: embedded/ or tvm/. */
#ifndef TBH_CALL_H_
#define TBH_CALL_H_

#include <stdlib.h>

#include "driver.h"
#include "module.h"

typedef enum {
  PLAIN_CALL,
  COPYING_CALL,  /* copies the inputs that the kernel cannot take as they are, as a call with results does */
  DESCRIBE_ONLY, /* gives the results without data, and runs nothing */
} CallMode;

enum {
  DECLINED = 1,
  HELD_BY_PYTHON = -2, /* a failure whose error Python has already */
  FEW_PARAMETERS = 16, /* for as many, a call's arrays are on the stack */
};

/* What an interface adds to its calls. Each but the first is optional, and each gives 0, -1 or HELD_BY_PYTHON. */
typedef struct Caller {
  /* Gives a contiguous tensor, as an argument, with the device, dtype and shape of `like`. Or it gives DECLINED. */
  int (*allocate)(struct Caller* self, int32_t parameter, const DLTensor* like, TVMFFIAny* made);
  void (*before_kernel)(struct Caller* self); /* unless it is sure to end within microseconds */
  int (*check_signals)(struct Caller* self);
} Caller;

typedef struct {
  const TbhEntry* entry;
  CallMode mode;
  Caller* caller;
  Binding binding;
  DLDevice device;
  const TbhDriver* driver;
  const TbhVariant* variant;
  int32_t num_results; /* the outputs that were left out */
  bool needs_views;    /* some argument cannot go to the kernel as it is */
  bool is_large;       /* some tensor may make a brief kernel take more than microseconds */
} Call;

/* Each function that gives an int gives 0, or raises and gives -1. */

/* Sets the call's driver, and picks the best of the route's first `count` levels for a device that is no CPU. */
static int choose_device_level(Call* call, const TbhRoute* route, int32_t count, int32_t* chosen);
static const TbhDriver* host_driver(void);

/* These go round a kernel. After a failure, `abandon_call` frees the workspaces taken since the mark. */
static int begin_call(const Call* call, const void** mark);
static void abandon_call(const void* mark);

/* Temporary memory, as kernels get it. */
static void* allocate_workspace(int device_type, int device, uint64_t bytes, int dtype_code, int dtype_bits);
static int free_workspace(int device_type, int device, void* data);

/* As a driver's `copy` and `view`, for whichever driver the device has. */
static int copy_bytes(DLDevice device, void* to, size_t to_offset, const void* from, size_t from_offset,
                      size_t bytes);
static int make_view(const TbhDriver* driver, int32_t device, void* data, size_t offset, size_t bytes, void** view);

typedef enum { NO_DATA, ANY_DATA, ZEROS } Filling;

/* Makes a contiguous tensor for a parameter, with the device, dtype and shape of `like`. */
static int make_result(const Call* call, int32_t parameter, const DLTensor* like, Filling filling, TVMFFIAny* made);

/* Gives `on_stack` if that has room, or else new memory. Raises if it gives NULL. */
static void* room_for(void* on_stack, size_t room, size_t bytes) {
  void* memory = bytes <= room ? on_stack : malloc(bytes);
  return memory ? memory : (raise_no_memory(), NULL);
}

static void free_room(void* memory, const void* on_stack) {
  if (memory != on_stack) free(memory);
}

#endif
