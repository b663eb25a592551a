/* How a checked kernel reports an access out of bounds. tvm_buildhook/tir/bounds.py writes the calls. */
#include <stdlib.h>
#include <string.h>

#include "core/call.h"

/* What a device stores for an access that fails, in a table with a place for each access. The table's first
 * place is no access's: it only says that some access has failed. */
typedef struct {
  int64_t index, size_plus_one;
} Fault;

static int raise_fault(const char* text, size_t length, int64_t index, int64_t size) {
  return tbh_raise("IndexError", "%.*s: the index is %lld, and the size is %lld", (int)length, text, (long long)index,
                   (long long)size);
}

/* (text, index, size) */
static TBH_PACKED(report_fault) {
  (void)self, (void)num_args, (void)result;
  TVMFFIByteArray text = string_of(args);
  return raise_fault(text.data, text.size, args[1].v_int64, args[2].v_int64);
}

/* (device_type, table, count) clears a device's table. With a line of text for each entry as a fourth argument, it
 * waits for the launches instead, and raises the first fault. */
static TBH_PACKED(exchange_faults) {
  (void)self, (void)result;
  const Devices* devices = open_device((DLDevice){(DLDeviceType)args[0].v_int64, current_device});
  if (!devices) return -1;
  size_t count = (size_t)args[2].v_int64, bytes = count * sizeof(Fault);
  Fault* faults = calloc(1, bytes);
  if (!faults) return raise_no_memory();
  int status = num_args == 3 ? devices->driver->upload(current_device, args[1].v_ptr, faults, bytes)
                             : devices->driver->download(current_device, faults, args[1].v_ptr, bytes);
  const char* line = num_args == 3 ? NULL : string_of(&args[3]).data;
  for (size_t i = 1; line && status == 0 && i < count; ++i) {
    size_t length = strcspn(line, "\n");
    if (faults[i].size_plus_one) status = raise_fault(line, length, faults[i].index, faults[i].size_plus_one - 1);
    line += length + 1;
  }
  free(faults);
  return status;
}

static TVMFFISafeCallType find_reporter(const char* name) {
  if (strcmp(name, "tvm_buildhook.report_fault") == 0) return report_fault;
  return strcmp(name, "tvm_buildhook.exchange_faults") == 0 ? exchange_faults : NULL;
}
