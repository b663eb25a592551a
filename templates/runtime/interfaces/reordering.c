/* A function that passes its arguments on in another order. XLA gives a custom call its operands, results and
 * attributes as groups, and a number that it computes as a tensor with no axes. */
#include <stdlib.h>

#include "core/call.h"

#define LEFT_OUT INT32_MAX /* as a place */

typedef struct {
  const TbhEntry* entry;
  int32_t count;
  int32_t places[]; /* of each argument among those given, or ~place for the number in a tensor there */
} Reordering;

static int read_number(const DLTensor* tensor, TVMFFIAny* number) {
  if (!tensor || tensor->ndim || tensor->dtype.lanes != 1 || tensor->dtype.bits > 64) {
    return tbh_raise("TypeError", "a tensor that stands for a number must have no axes");
  }
  union {
    uint64_t bits; /* every platform is little-endian, so a narrower value fills the low ones */
    float float32;
    double float64;
  } value = {0};
  DLDevice device = device_of(tensor);
  const Devices* devices = open_device(device);
  size_t bytes = (size_t)byte_count(tensor);
  if (!devices || read_in_call(devices->driver, device.device_id, &value, first_element(tensor), bytes) != 0) return -1;
  DLDataType dtype = tensor->dtype;
  if (is_integer_dtype(dtype)) {
    uint64_t sign = dtype.code == kDLInt ? (uint64_t)1 << (dtype.bits - 1) : 0;
    return return_integer(kTVMFFIInt, (int64_t)((value.bits ^ sign) - sign), number);
  }
  if (dtype.code != kDLFloat || dtype.bits < 32) return tbh_raise("TypeError", "a number has an unusual dtype");
  *number = (TVMFFIAny){.type_index = kTVMFFIFloat, .v_float64 = dtype.bits == 32 ? value.float32 : value.float64};
  return 0;
}

/* jax-tvm-ffi makes XLA's stream the thread's and leaves it so, and later calls of other libraries would go there. */
static void forget_stream(const TVMFFIAny* args, int32_t count) {
  const DLTensor* tensor = count ? tensor_of(args) : NULL;
  if (tensor && tensor->device.device_type != kDLCPU) set_stream(tensor->device, NULL);
}

static TBH_PACKED(call_reordered) {
  const Reordering* reordering = self;
  TVMFFIAny* ordered = calloc((size_t)reordering->count + 1, sizeof *ordered);
  int status = ordered ? 0 : raise_no_memory();
  for (int32_t i = 0; status == 0 && i < reordering->count; ++i) {
    if (reordering->places[i] == LEFT_OUT) continue;
    bool is_number = reordering->places[i] < 0;
    int32_t place = is_number ? ~reordering->places[i] : reordering->places[i];
    if (place >= num_args) {
      status = tbh_raise("TypeError", "argument %d is missing", (int)place);
    } else if (is_number) {
      status = read_number(tensor_of(&args[place]), &ordered[i]);
    } else {
      ordered[i] = args[place];
    }
  }
  status = status == 0 ? tbh_dispatch(reordering->entry, ordered, reordering->count, result) : report(status);
  free(ordered);
  forget_stream(args, num_args);
  return status;
}

static int return_reordered(const TbhEntry* entry, const TVMFFIAny* places, int32_t count, TVMFFIAny* result) {
  Reordering* reordering = malloc(sizeof *reordering + (size_t)count * sizeof(int32_t));
  if (!reordering) return raise_no_memory();
  reordering->entry = entry;
  reordering->count = count;
  for (int32_t i = 0; i < count; ++i) reordering->places[i] = (int32_t)places[i].v_int64;
  int status = return_function(reordering, call_reordered, free, result);
  if (status != 0) free(reordering);
  return status;
}
