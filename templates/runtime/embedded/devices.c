/* Opens drivers at first use, and shares them with our other libraries in the process. */
#include <stdio.h>

#include "driver.h"

/* A driver, and what it found. Other libraries read this, so it is part of TBH_DRIVER_ABI. */
typedef struct {
  const TbhDriver* driver;
  TbhMutex lock;
  void* opened; /* not NULL once `count` is known */
  int32_t count;
  uint32_t (*fork_count)(void); /* the owner's */
  uint32_t forks_when_opened;
} Devices;

static const TbhDriver* const own_drivers[] = {&tbh_cpu_driver, TBH_DRIVERS};
#define NUM_DRIVERS ((int)(sizeof own_drivers / sizeof *own_drivers))

static Devices host_devices = {.driver = &tbh_cpu_driver, .count = 1};

#define MOST_DEVICE_TYPES 32

/* What our libraries in a process have in common. Each part is that of the first to need it. */
typedef struct {
  ThreadState* (*thread_state)(void); /* a driver raises its errors, and finds its stream, in this */
  void* devices[MOST_DEVICE_TYPES];
  void* faults[MOST_DEVICE_TYPES];
} Shared;

static Shared* shared(void) {
  static Shared own = {.thread_state = own_thread_state};
  static void* found;
  if (NUM_DRIVERS == 1) return &own;
  if (!tbh_load_pointer(&found)) {
    void** slot = tbh_process_slot();
    tbh_pin_library();
    tbh_replace_pointer(slot, NULL, &own);
    tbh_store_pointer(&found, tbh_load_pointer(slot));
  }
  return tbh_load_pointer(&found);
}

static ThreadState* thread_state(void) { return shared()->thread_state(); }

/* Gives what is at `place`, which becomes a copy of `own` if it is NULL. Raises if it gives NULL. */
static void* share(void** place, const void* own, size_t size) {
  if (tbh_load_pointer(place)) return tbh_load_pointer(place);
  void* copy = malloc(size);
  if (!copy) return raise_no_memory(), NULL;
  if (!tbh_replace_pointer(place, NULL, memcpy(copy, own, size))) free(copy);
  return tbh_load_pointer(place);
}

/* The driver's place in own_drivers, or -1. */
static int driver_of_type(int32_t device_type) {
  for (int i = 0; i < NUM_DRIVERS; ++i) {
    if ((int32_t)own_drivers[i]->device_type == device_type) return i;
  }
  return -1;
}

/* A driver's threads and handles do not come along into a forked child, where using them hangs. */
static bool was_opened_before_fork(const Devices* devices) {
  return devices->fork_count && devices->fork_count() != devices->forks_when_opened;
}

/* Gives a driver's devices, or raises. Host code calls it only for a driver that the dispatcher opened. */
static Devices* open_devices(int index) {
  if (index == 0 || NUM_DRIVERS == 1) return &host_devices;
  Devices own = {own_drivers[index], TBH_MUTEX_INIT, NULL, 0, tbh_fork_count, 0};
  Devices* devices = share(&shared()->devices[own.driver->device_type], &own, sizeof own);
  if (!devices) return NULL;
  if (!tbh_load_pointer(&devices->opened)) {
    tbh_lock(&devices->lock);
    int status = devices->opened ? 0 : devices->driver->open(&devices->count);
    if (status == 0 && !devices->opened) {
      devices->forks_when_opened = devices->fork_count();
      tbh_store_pointer(&devices->opened, devices);
    }
    tbh_unlock(&devices->lock);
    if (status != 0) return NULL;
  }
  if (!was_opened_before_fork(devices)) return devices;
  tbh_raise("RuntimeError",
            "%s was in use before this process was forked, and its driver does not survive that "
            "(start processes with the \"spawn\" method)",
            devices->driver->name);
  return NULL;
}

static Devices* open_device(DLDevice device) {
  int index = driver_of_type(device.device_type);
  if (index < 0) {
    tbh_raise("ValueError", "this library has no driver for %s", device_phrase(device).text);
    return NULL;
  }
  Devices* devices = open_devices(index);
  if (!devices || index == 0 || (device.device_id >= 0 && device.device_id < devices->count)) return devices;
  tbh_raise("ValueError", "there is no device %s: the driver found %d", device_phrase(device).text,
            (int)devices->count);
  return NULL;
}

/* One pointer for each device of a driver, made at first use. Raises if it gives NULL. */
static void** per_device(void** table, const Devices* devices) {
  void** pointers = tbh_load_pointer(table);
  if (pointers) return pointers;
  pointers = calloc((size_t)devices->count, sizeof(void*));
  if (!pointers) return raise_no_memory(), NULL;
  if (!tbh_replace_pointer(table, NULL, pointers)) free(pointers);
  return tbh_load_pointer(table);
}
