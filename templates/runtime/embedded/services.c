/* What a caller can ask of the runtime beside kernels, through any interface. */
#include "core/call.h"

static int count_devices(DLDeviceType type, int32_t* count) {
  const Devices* devices = open_device((DLDevice){type, 0});
  *count = devices ? devices->count : 0;
  return devices ? 0 : -1;
}

static int synchronize(DLDevice device) {
  const Devices* devices = open_device(device);
  if (!devices) return -1;
  const TbhDriver* driver = devices->driver;
  return driver->synchronize ? after_wait(driver, device, driver->synchronize(device.device_id)) : 0;
}

/* A copy to the CPU is a wait, so it raises what the device's bounds checks have found. */
static int copy_and_check(const DLTensor* to, const DLTensor* from) {
  int status = copy_tensor(to, from);
  if (!to || !from || device_of(to).device_type != kDLCPU || device_of(from).device_type == kDLCPU) return status;
  DLDevice device = device_of(from);
  if (status == 0 && !byte_count(to)) return synchronize(device);
  const Devices* devices = driver_of_type(device.device_type) > 0 ? open_device(device) : NULL;
  return devices ? after_wait(devices->driver, device, status) : status;
}

static int set_threads(int64_t count) {
  if (tbh_set_thread_count(count)) return 0;
  return tbh_raise("ValueError", "the number of threads must be from 1 to %d", TBH_POOL_MOST_THREADS);
}
