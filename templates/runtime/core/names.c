/* The names of dtypes, shapes and devices. */
#include <stdio.h>
#include <string.h>

#include "driver.h"
#include "module.h"

/* A short text, returned by value. */
typedef struct {
  char text[128];
} Phrase;

/* The string with a NUL at its end, which not every form has. A long one is cut short. */
static Phrase string_phrase(const TVMFFIAny* value) {
  TVMFFIByteArray string = string_of(value);
  Phrase phrase;
  snprintf(phrase.text, sizeof phrase.text, "%.*s", (int)string.size, string.data);
  return phrase;
}

/* By DLPack's code. Where `bits` is 0, they follow the name. */
static const struct {
  const char* name;
  uint8_t bits;
} dtype_names[] = {
    {"int", 0},           {"uint", 0},          {"float", 0},
    {"handle", 64},       {"bfloat", 0},        {"complex", 0},
    {"bool", 8},          {"float8_e3m4", 8},   {"float8_e4m3", 8},
    {"float8_e4m3b11fnuz", 8}, {"float8_e4m3fn", 8}, {"float8_e4m3fnuz", 8},
    {"float8_e5m2", 8},   {"float8_e5m2fnuz", 8}, {"float8_e8m0fnu", 8},
    {"float6_e2m3fn", 6}, {"float6_e3m2fn", 6}, {"float4_e2m1fn", 4},
};
#define NUM_DTYPE_CODES (sizeof dtype_names / sizeof *dtype_names)

static Phrase dtype_phrase(DLDataType dtype) {
  Phrase phrase = {"an unknown dtype"};
  if (dtype.code >= NUM_DTYPE_CODES) return phrase;
  int used = snprintf(phrase.text, 32, "%s", dtype_names[dtype.code].name);
  if (!dtype_names[dtype.code].bits) used += snprintf(phrase.text + used, 32, "%d", dtype.bits);
  if (dtype.lanes != 1) snprintf(phrase.text + used, 32, "x%d", dtype.lanes);
  return phrase;
}

TBH_INTERNAL int tbh_read_dtype(const TVMFFIAny* value, DLDataType* dtype) {
  if (value->type_index == kTVMFFIDataType) return *dtype = value->v_dtype, 0;
  Phrase name = string_phrase(value);
  for (uint8_t code = 0; code < NUM_DTYPE_CODES; ++code) {
    size_t length = strlen(dtype_names[code].name);
    if (strncmp(name.text, dtype_names[code].name, length) != 0) continue;
    const char *rest = name.text + length, *lanes = strchr(rest, 'x');
    uint8_t bits = dtype_names[code].bits ? dtype_names[code].bits : (uint8_t)tbh_leading_number(rest);
    *dtype = (DLDataType){code, bits, lanes ? (uint16_t)tbh_leading_number(lanes + 1) : 1};
    if (dtype->bits && dtype->lanes && strcmp(dtype_phrase(*dtype).text, name.text) == 0) return 0;
  }
  return tbh_raise("ValueError", "\"%s\" is not a dtype, such as \"float32\" or \"int8x4\"", name.text);
}

static Phrase sizes_phrase(const int64_t* sizes, int32_t count) {
  Phrase phrase = {"("};
  size_t used = 1;
  for (int32_t i = 0; i < count && used + 32 < sizeof phrase.text; ++i) {
    used += (size_t)snprintf(phrase.text + used, 32, i ? ", %lld" : "%lld", (long long)sizes[i]);
  }
  snprintf(phrase.text + used, sizeof phrase.text - used, count == 1 ? ",)" : ")");
  return phrase;
}

/* NULL if no backend has that type of device. */
static const TbhDeviceKind* device_kind(int32_t device_type) {
  for (size_t i = 0; i < tbh_module.num_device_kinds; ++i) {
    if (tbh_module.device_kinds[i].device_type == device_type) return &tbh_module.device_kinds[i];
  }
  return NULL;
}

static Phrase device_phrase(DLDevice device) {
  const TbhDeviceKind* kind = device_kind(device.device_type);
  Phrase phrase = {"cpu"};
  if (!kind) {
    snprintf(phrase.text, sizeof phrase.text, "a device of DLPack type %d", (int)device.device_type);
  } else if (device.device_type != kDLCPU) {
    snprintf(phrase.text, sizeof phrase.text, "%s:%d", kind->name, (int)device.device_id);
  }
  return phrase;
}
