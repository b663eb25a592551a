/* Raising errors, and what the runtime keeps for each thread. */
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "driver.h"
#include "module.h"

#define MOST_STREAMS 32

/* Libraries that share drivers share this too, so it is part of TBH_DRIVER_ABI. */
typedef struct {
  bool is_raised; /* until the error is taken, or reaches the caller */
  TbhError error;
  struct {
    DLDevice device;
    void* stream; /* NULL in a free place */
  } streams[MOST_STREAMS];
} ThreadState;

static ThreadState* own_thread_state(void) {
  static TBH_THREAD_LOCAL ThreadState state;
  return &state;
}

/* Each runtime defines it: as our own, or as that of the library whose drivers we use. */
static ThreadState* thread_state(void);

/* Host code calls this one and the next, in place of tvm-ffi's. codegen/host_object.py renames the calls. */
TBH_HIDDEN void TBH_NAME(tbh_raise_parts)(const char* kind, const char* const* parts, int32_t count) {
  ThreadState* state = thread_state();
  TbhError* error = &state->error;
  state->is_raised = true;
  snprintf(error->kind, sizeof error->kind, "%s", kind);
  size_t used = 0;
  for (int32_t i = 0; i < count && used < sizeof error->message; ++i) {
    used += (size_t)snprintf(error->message + used, sizeof error->message - used, "%s", parts[i] ? parts[i] : "");
  }
  if (used >= sizeof error->message) strcpy(error->message + sizeof error->message - sizeof "...", "...");
}

TBH_HIDDEN void TBH_NAME(tbh_raise_text)(const char* kind, const char* message) {
  TBH_NAME(tbh_raise_parts)(kind, &message, 1);
}

TBH_INTERNAL int tbh_raise(const char* kind, const char* format, ...) {
  char message[TBH_MESSAGE_SIZE];
  va_list values;
  va_start(values, format);
  vsnprintf(message, sizeof message, format, values);
  va_end(values);
  TBH_NAME(tbh_raise_text)(kind, message);
  return -1;
}

static int raise_no_memory(void) { return tbh_raise("MemoryError", "out of host memory"); }

static void drop_raised_error(void) { thread_state()->is_raised = false; }

/* A failure that raised nothing of ours comes from a function of tvm-ffi's or of TVM's. */
static const TbhError* take_error(void) {
  ThreadState* state = thread_state();
  TbhError* error = &state->error;
  if (!state->is_raised) {
    const Ffi* ffi = find_ffi();
    TVMFFIObjectHandle foreign = NULL;
    if (ffi) ffi->ErrorMoveFromRaised(&foreign);
    TVMFFIErrorCell cell = {.kind = {"RuntimeError", 12}, .message = {"failed", 6}};
    if (foreign) memcpy(&cell, object_body(foreign), 2 * sizeof(TVMFFIByteArray));
    snprintf(error->kind, sizeof error->kind, "%.*s", (int)cell.kind.size, cell.kind.data);
    snprintf(error->message, sizeof error->message, "%.*s", (int)cell.message.size, cell.message.data);
    release_object(foreign);
  }
  state->is_raised = false;
  return error;
}

TBH_INTERNAL void tbh_take_error(TbhError* error) {
  const TbhError* taken = take_error();
  if (error) *error = *taken;
}

/* Raises the pending error again, with a name and a separator in front, and up to 4 texts behind. */
static int amend_error(const char* name, const char* separator, const char* const* more, size_t count) {
  TbhError error = *take_error();
  const char* parts[7] = {name, separator, error.message};
  for (size_t i = 0; i < count; ++i) parts[3 + i] = more[i];
  TBH_NAME(tbh_raise_parts)(error.kind, parts, (int32_t)(3 + count));
  return -1;
}

static int blame(const char* entry) { return amend_error(entry, "(): ", NULL, 0); }

/* Ends a call from C or from tvm-ffi. A process that has tvm-ffi finds the error there too. */
static int report(int status) {
  if (status != -1) return status;
  const TbhError* error = take_error();
  const Ffi* ffi = find_ffi();
  if (ffi) ffi->ErrorSetRaisedFromCStr(error->kind, error->message);
  return -1;
}
