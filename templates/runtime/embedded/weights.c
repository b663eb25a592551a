/* A model's weights. The CPU reads them in the blob, and any other device gets each once, at its first use. */
#include <stdlib.h>

#include "core/call.h"

static void* weight_tables[NUM_DRIVERS]; /* for each driver and device, the data of each constant */
static TbhMutex upload_lock = TBH_MUTEX_INIT;

static void** weights_on(const Devices* devices, DLDevice device) {
  void** tables = per_device(&weight_tables[driver_of_type(device.device_type)], devices);
  if (!tables) return NULL;
  void** table = &tables[device.device_id];
  if (!tbh_load_pointer(table)) {
    void* made = calloc(tbh_module.num_constants, sizeof(void*));
    if (!made) return raise_no_memory(), NULL;
    if (!tbh_replace_pointer(table, NULL, made)) free(made);
  }
  return tbh_load_pointer(table);
}

/* `weight` names the device, and its data is still that in the blob. */
static int upload_weight(const Devices* devices, const DLTensor* weight, void** kept) {
  const TbhDriver* driver = devices->driver;
  int32_t device = weight->device.device_id;
  size_t bytes = (size_t)byte_count(weight);
  void* data = NULL;
  if (allocate_on(devices, device, bytes, &data) != 0) return -1;
  if (driver->upload(device, data, weight->data, bytes) != 0) return driver->release(device, data), -1;
  tbh_store_pointer(kept, data);
  return 0;
}

/* Sets the data of a tensor that is not empty. */
static int find_weight(size_t constant, DLTensor* tensor) {
  tensor->data = (void*)(tbh_module.blob + tbh_module.constants[constant].offset);
  if (tensor->device.device_type == kDLCPU) return 0;
  const Devices* devices = open_device(tensor->device);
  void** weights = devices ? weights_on(devices, tensor->device) : NULL;
  if (!weights) return -1;
  if (!tbh_load_pointer(&weights[constant])) {
    tbh_lock(&upload_lock);
    int status = weights[constant] ? 0 : upload_weight(devices, tensor, &weights[constant]);
    tbh_unlock(&upload_lock);
    if (status != 0) return -1;
  }
  tensor->data = tbh_load_pointer(&weights[constant]);
  return 0;
}
