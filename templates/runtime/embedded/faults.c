/* Raises what the bounds checks on a GPU have found, at the next wait or call. No good call waits for them.
 *
 * Each device has one table, which all our libraries in the process share, and which the host can read at any time.
 */
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#include "core/call.h"

#define STOPS_DEVICE ((uint32_t)1 << 30) /* in a test's number */

/* The tests of one unit, as one entry runs it. */
typedef struct Tests {
  const char *entry, *place, *texts;
  uint32_t first, end;
  struct Tests* next;
} Tests;

typedef struct {
  void* data;
  FaultTable* host;
} Mirror;

/* Whether a thread has launched tests that it has not waited for, and how many faults were raised before. */
typedef struct {
  uint64_t devices; /* a bit for each */
  uint32_t raised;
} Pending;

/* Other libraries read this, so it is part of TBH_DRIVER_ABI. */
typedef struct {
  TbhMutex lock;
  void* tests;   /* the newest */
  void* mirrors; /* one for each device */
  uint32_t raised;
  Pending* (*pending)(int32_t device_type);
} Faults;

static TBH_THREAD_LOCAL const char* current_place; /* the nodes of the model's step that runs */

static Pending* own_pending(int32_t device_type) {
  static TBH_THREAD_LOCAL Pending pending[NUM_DRIVERS];
  return &pending[driver_of_type(device_type)];
}

static Faults* faults_of(DLDevice device) {
  Faults own = {.lock = TBH_MUTEX_INIT, .pending = own_pending};
  return share(&shared()->faults[device.device_type], &own, sizeof own);
}

/* Another library's tensor can be read after a wait that we never see. Only a broken device shows there. */
static bool has_foreign_tensor(const Call* call) {
  for (int32_t i = 0; i < call->binding.num_parameters; ++i) {
    const DLTensor* tensor = TBH_IS_TENSOR(&call->binding.parameters[i]) ? tensor_at(&call->binding, i) : NULL;
    if (tensor && !is_own_tensor(tensor)) return true;
  }
  return false;
}

static const Tests* add_tests(Faults* faults, Tests tests) {
  Tests* added = malloc(sizeof *added);
  if (!added) return raise_no_memory(), NULL;
  tbh_lock(&faults->lock);
  tests.next = faults->tests;
  tests.end = tests.first = tests.next ? tests.next->end : 1;
  for (const char* letter = tests.texts; *letter; ++letter) tests.end += *letter == '\n';
  *added = tests;
  tbh_store_pointer(&faults->tests, added);
  tbh_unlock(&faults->lock);
  return added;
}

static TBH_PACKED(number_tests) {
  (void)self, (void)num_args;
  const Call* call = device_call;
  Faults* faults = faults_of(call->device);
  if (!faults) return -1;
  Tests wanted = {call->entry->name, current_place, args[0].v_c_str, 0, 0, NULL};
  const Tests* tests = tbh_load_pointer(&faults->tests);
  while (tests && memcmp(tests, &wanted, offsetof(Tests, first)) != 0) tests = tests->next;
  if (!tests && !(tests = add_tests(faults, wanted))) return -1;
  Pending* pending = faults->pending(call->device.device_type);
  if (!pending->devices) pending->raised = tbh_load_word(&faults->raised);
  pending->devices |= (uint64_t)1 << call->device.device_id % 64;
  bool stops = call->driver->has_addresses && call->driver->allocate_mirrored && has_foreign_tensor(call);
  return return_integer(kTVMFFIInt, tests->first | (stops ? STOPS_DEVICE : 0), result);
}

static int make_mirror(const TbhDriver* driver, int32_t device, void** kept) {
  Mirror* mirror = calloc(1, sizeof *mirror);
  if (!mirror) return raise_no_memory();
  int status = driver->allocate_mirrored(device, sizeof(FaultTable), &mirror->data, (void**)&mirror->host);
  if (status != 0) return free(mirror), -1;
  tbh_store_pointer(kept, mirror);
  return 0;
}

static TBH_PACKED(fault_table) {
  (void)self, (void)args, (void)num_args;
  DLDevice device = device_call->device;
  const Devices* devices = open_device(device);
  *result = (TVMFFIAny){.type_index = kTVMFFIOpaquePtr};
  if (!devices->driver->allocate_mirrored) {
    result->v_ptr = allocate_workspace(device.device_type, device.device_id, sizeof(FaultTable), kDLInt, 32);
    return result->v_ptr ? devices->driver->fill(device.device_id, result->v_ptr, 0, 0, sizeof(FaultTable)) : -1;
  }
  Faults* faults = faults_of(device);
  void** mirrors = per_device(&faults->mirrors, devices);
  if (!mirrors) return -1;
  void** kept = &mirrors[device.device_id];
  if (!tbh_load_pointer(kept)) {
    tbh_lock(&faults->lock);
    int status = *kept ? 0 : make_mirror(devices->driver, device.device_id, kept);
    tbh_unlock(&faults->lock);
    if (status != 0) return -1;
  }
  result->v_ptr = ((Mirror*)tbh_load_pointer(kept))->data;
  return 0;
}

static Mirror* mirror_of(Faults* faults, int32_t device) {
  void** mirrors = tbh_load_pointer(&faults->mirrors);
  return mirrors ? tbh_load_pointer(&mirrors[device]) : NULL;
}

static TBH_PACKED(end_tests) {
  (void)self, (void)num_args, (void)result;
  DLDevice device = device_call->device;
  const TbhDriver* driver = device_call->driver;
  if (driver->allocate_mirrored) {
    const Mirror* mirror = mirror_of(faults_of(device), device.device_id);
    return driver->update_mirror ? driver->update_mirror(device.device_id, mirror->host, mirror->data, sizeof(FaultTable)) : 0;
  }
  FaultTable table;
  int status = driver->download(device.device_id, &table, args[0].v_ptr, sizeof table);
  free_workspace(device.device_type, device.device_id, args[0].v_ptr);
  return status == 0 && table.test ? raise_fault(&table, (uint32_t)args[1].v_int64, args[2].v_c_str) : status;
}

/* Gives the whole table, once its writers are done, and clears it. Errors of the device matter less than this one. */
static FaultTable take_table(const TbhDriver* driver, int32_t device, const Mirror* mirror) {
  driver->synchronize(device);
  FaultTable table = *mirror->host;
  if (driver->update_mirror) {
    driver->fill(device, mirror->data, 0, 0, sizeof table);
    driver->update_mirror(device, mirror->host, mirror->data, sizeof table);
    driver->synchronize(device);
  } else {
    tbh_store_word(&mirror->host->test, 0);
  }
  drop_raised_error();
  return table;
}

static int raise_earlier_fault(Faults* faults, const FaultTable* table, DLDevice device) {
  const Tests* tests = faults->tests;
  while (tests->first > (table->test & ~STOPS_DEVICE)) tests = tests->next;
  raise_fault(table, tests->first | (table->test & STOPS_DEVICE), tests->texts);
  if (tests->place) amend_error(tests->place, ": ", NULL, 0);
  const char* end = table->test & STOPS_DEVICE ? ", and has stopped the device)" : ")";
  return amend_error(tests->entry, "(): ", (const char*[]){" (this was an earlier call on ", device_phrase(device).text, end}, 3);
}

/* Raises a fault that the device has found by now. A thread whose own tests may have found one that another thread
 * raised gets an error too. */
static int look_for_faults(const TbhDriver* driver, DLDevice device, bool has_waited) {
  Faults* faults = faults_of(device);
  if (!faults) return -1;
  Mirror* mirror = mirror_of(faults, device.device_id);
  if (!mirror) return 0;
  int status = 0;
  if (tbh_load_word(&mirror->host->test) || has_waited) {
    tbh_lock(&faults->lock);
    if (tbh_load_word(&mirror->host->test)) {
      FaultTable table = take_table(driver, device.device_id, mirror);
      tbh_add_word(&faults->raised, 1);
      status = raise_earlier_fault(faults, &table, device);
    }
    tbh_unlock(&faults->lock);
  }
  Pending* pending = faults->pending(device.device_type);
  uint64_t bit = (uint64_t)1 << device.device_id % 64;
  if (status == 0 && pending->devices & bit && pending->raised != tbh_load_word(&faults->raised)) {
    status = tbh_raise("IndexError", "an index was out of bounds on %s, perhaps in an earlier call of this thread: another "
                       "thread got the error that names it", device_phrase(device).text);
  }
  if (status != 0 || has_waited) pending->devices &= ~bit;
  return status;
}

/* Follows a wait for a device, which gave `status`. */
static int after_wait(const TbhDriver* driver, DLDevice device, int status) {
  if (device.device_type == kDLCPU) return status;
  if (status == 0) return look_for_faults(driver, device, true);
  TbhError error = *take_error();
  return look_for_faults(driver, device, false) != 0 ? -1 : tbh_raise(error.kind, "%s", error.message);
}
