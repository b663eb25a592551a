/* Device functions as the packed functions that host code calls: (pointers, scalars, launch values). */
#include <stdlib.h>
#include <string.h>

#include "driver.h"

#define ARGUMENTS_ON_STACK 64

typedef enum { GRID_X = 0, BLOCK_X = 3, SHARED_BYTES = 6, OTHER_VALUE, NO_VALUE } LaunchRole;

typedef struct {
  int driver_index;
  size_t module_index;
  TbhFunctionInfo info;
  TbhReader code;
  size_t num_values; /* launch values after the arguments */
  void* handles;     /* the driver's function for each device */
  LaunchRole roles[];
} DeviceFunction;

/* A module that a driver has loaded on one device. */
typedef struct LoadedModule {
  size_t index;
  int32_t device;
  void* handle;
  struct LoadedModule* next;
} LoadedModule;

static LoadedModule* loaded_modules[NUM_DRIVERS]; /* each under its driver's lock */
static TBH_THREAD_LOCAL int32_t current_device;

static TBH_PACKED(set_device) {
  (void)self, (void)result;
  if (num_args != 2) return tbh_raise("TypeError", "__tvm_set_device takes a type and an id");
  current_device = (int32_t)args[1].v_int64;
  return 0;
}

static LaunchRole role_of(TbhReader tag) {
  static const char* const roles[] = {"blockIdx.x",
                                      "blockIdx.y",
                                      "blockIdx.z",
                                      "threadIdx.x",
                                      "threadIdx.y",
                                      "threadIdx.z",
                                      "tirx.use_dyn_shared_memory"};
  for (int role = GRID_X; role <= SHARED_BYTES; ++role) {
    if (tbh_equals(tag, roles[role])) return (LaunchRole)role;
  }
  return tbh_equals(tbh_read_bytes(&tag, strlen("tirx.use_")), "tirx.use_") ? NO_VALUE : OTHER_VALUE;
}

/* Rounds a float32 to the nearest float16. */
static uint16_t half_bits(uint32_t single) {
  uint32_t sign = (single >> 16) & 0x8000, magnitude = single & 0x7FFFFFFF;
  if (magnitude > 0x7F800000) return (uint16_t)(sign | 0x7E00);
  if (magnitude >= 0x47800000) return (uint16_t)(sign | 0x7C00);
  if (magnitude < 0x33000000) return (uint16_t)sign;
  bool is_normal = magnitude >= 0x38800000;
  uint32_t shift = is_normal ? 13 : 126 - (magnitude >> 23);
  uint32_t bits = is_normal ? magnitude - 0x38000000 : (magnitude & 0x7FFFFF) | 0x800000;
  return (uint16_t)(sign | (bits + (1u << (shift - 1)) - 1 + ((bits >> shift) & 1)) >> shift);
}

/* Every platform of ours is little-endian, so a narrow integer is already at the start of a wide one. */
static TbhArgument convert_argument(DLDataType type, const TVMFFIAny* value) {
  TbhArgument argument = {.bits = value->v_uint64};
  if ((type.code != kDLFloat && type.code != kDLBfloat) || type.bits == 64) return argument;
  float single = (float)value->v_float64;
  uint32_t bits;
  memcpy(&bits, &single, sizeof bits);
  if (type.code == kDLBfloat) bits = single != single ? 0x7FC0 : (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16;
  argument.bits = type.code == kDLFloat && type.bits == 16 ? half_bits(bits) : bits;
  return argument;
}

static int load_on_device(DeviceFunction* function, const TbhDriver* driver, int32_t device, void** handle) {
  LoadedModule** list = &loaded_modules[function->driver_index];
  LoadedModule* module = *list;
  while (module && (module->index != function->module_index || module->device != device))
    module = module->next;
  if (!module) {
    if (!(module = malloc(sizeof *module))) return raise_no_memory();
    *module = (LoadedModule){function->module_index, device, NULL, *list};
    if (driver->load_module(device, function->code, &module->handle) != 0) return free(module), -1;
    *list = module;
  }
  void* loaded = NULL;
  if (driver->load_function(device, module->handle, &function->info, &loaded) != 0) return -1;
  tbh_store_pointer(handle, loaded);
  return 0;
}

static int run_launch(DeviceFunction* function, const TbhLaunch* launch) {
  int32_t device = current_device;
  Devices* devices = open_device((DLDevice){own_drivers[function->driver_index]->device_type, device});
  void** handles = devices ? per_device(&function->handles, devices) : NULL;
  if (!handles) return -1;
  if (!tbh_load_pointer(&handles[device])) {
    tbh_lock(&devices->lock);
    int status = handles[device] ? 0 : load_on_device(function, devices->driver, device, &handles[device]);
    tbh_unlock(&devices->lock);
    if (status != 0) return -1;
  }
  return devices->driver->launch(device, tbh_load_pointer(&handles[device]), launch);
}

static TBH_PACKED(call_device_function) {
  (void)result;
  DeviceFunction* function = self;
  const TbhFunctionInfo* info = &function->info;
  if ((size_t)num_args != info->num_args + function->num_values) {
    return tbh_raise("TypeError", "the device function %s got the wrong number of arguments", info->name);
  }
  TbhArgument on_stack[ARGUMENTS_ON_STACK];
  size_t needed = info->num_args + info->num_tags;
  TbhArgument* arguments = needed <= ARGUMENTS_ON_STACK ? on_stack : malloc(needed * sizeof *arguments);
  if (!arguments) return raise_no_memory();
  for (size_t i = 0; i < info->num_args; ++i) arguments[i] = convert_argument(info->arg_types[i], args++);

  TbhArgument* values = arguments + info->num_args;
  TbhLaunch launch = {info, arguments, {1, 1, 1}, {1, 1, 1}, 0, (const int64_t*)&values->bits};
  bool is_empty = false; /* kernels do not all guard against an extent of zero */
  for (size_t i = 0; i < info->num_tags; ++i) {
    LaunchRole role = function->roles[i];
    int64_t value = role == NO_VALUE ? 1 : (args++)->v_int64;
    values[i].bits = (uint64_t)value;
    if (role < SHARED_BYTES) {
      is_empty |= value <= 0;
      (role < BLOCK_X ? launch.grid : launch.block)[role % 3] = (uint64_t)value;
    } else if (role == SHARED_BYTES) {
      launch.dynamic_shared_bytes = (uint64_t)value;
    }
  }
  int status = is_empty ? 0 : run_launch(function, &launch);
  if (arguments != on_stack) free(arguments);
  return status;
}

static int make_device_function(DeviceFunction found, TVMFFIObjectHandle* out) {
  DeviceFunction* function = malloc(sizeof found + found.info.num_tags * sizeof(LaunchRole));
  if (!function) return tbh_free_function_info(&found.info), raise_no_memory();
  *function = found;
  for (size_t i = 0; i < found.info.num_tags; ++i) {
    function->roles[i] = role_of(found.info.tags[i]);
    function->num_values += function->roles[i] != NO_VALUE;
  }
  return new_function(function, call_device_function, out);
}

/* Leaves `out` NULL if neither the unit's module nor its driver has the function. */
static int find_device_function(const TbhContext* context, const char* name, TVMFFIObjectHandle* out) {
  if (strcmp(name, "__tvm_set_device") == 0) return new_function(NULL, set_device, out);
  DeviceFunction found = {.module_index = context->module_index};
  while (strcmp(own_drivers[found.driver_index]->name, context->target) != 0) {
    if (++found.driver_index == NUM_DRIVERS) return tbh_raise("RuntimeError", "no driver is named %s", context->target);
  }
  TbhReader blob = {tbh_module.blob, (size_t)tbh_module.blob_size, false}, payload;
  TbhSearch search = tbh_find_module(blob, context->module_index, context->target, &payload)
                         ? tbh_find_function(payload, name, &found.info, &found.code)
                         : TBH_DAMAGED;
  if (search == TBH_FOUND) return make_device_function(found, out);
  if (search == TBH_NO_MEMORY) return raise_no_memory();
  if (search == TBH_DAMAGED) return tbh_raise("RuntimeError", "the library's device code is damaged");
  const Devices* devices = open_devices(found.driver_index);
  if (!devices) return -1;
  TVMFFISafeCallType builtin = devices->driver->find_builtin ? devices->driver->find_builtin(name) : NULL;
  return builtin ? new_function(NULL, builtin, out) : 0;
}
