/* Checks the arguments of a call that fits its signature, so that a wrong one is an error and never a crash. */
#include "call.h"

/* The 64-bit words of an integer that tvm-ffi could not fit in one, lowest first, after their count. */
typedef struct {
  size_t count;
  int64_t words[];
} BigInteger;

/* Gives it as a plain argument for that dtype, or as none if it does not fit. */
static TVMFFIAny narrow_integer(const TVMFFIAny* value, DLDataType dtype) {
  const BigInteger* big = object_body(value->v_obj);
  if (is_integer_dtype(dtype)) {
    bool fits = dtype.code == kDLUInt && dtype.bits == 64 && big->count == 2 && big->words[1] == 0;
    return fits ? (TVMFFIAny){.type_index = kTVMFFIInt, .v_int64 = big->words[0]} : (TVMFFIAny){0};
  }
  double number = (double)big->words[big->count - 1];
  for (size_t i = big->count - 1; i > 0; --i) number = number * 0x1p64 + (double)(uint64_t)big->words[i - 1];
  return (TVMFFIAny){.type_index = kTVMFFIFloat, .v_float64 = number};
}

/* A uint64 also takes a negative number, as its two's complement. */
static int check_scalar(Call* call, int32_t index) {
  const TbhParameter* parameter = &call->binding.parameters[index];
  const TVMFFIAny* value = &call->binding.args[index];
  DLDataType dtype = parameter->dtype;
  if (value->type_index == kTVMFFIBigInt) {
    call->needs_views = true;
    if (narrow_integer(value, dtype).type_index != kTVMFFINone) return 0;
    return refuse(call, index, "ValueError", "does not fit %s", parameter->type);
  }
  if ((dtype.code != kDLInt && dtype.code != kDLUInt) || dtype.bits >= 64) return 0;
  int64_t span = (int64_t)1 << dtype.bits, least = dtype.code == kDLInt ? -span / 2 : 0;
  if (value->v_int64 >= least && value->v_int64 < least + span) return 0;
  return refuse(call, index, "ValueError", "is %lld, which does not fit %s", (long long)value->v_int64,
                parameter->type);
}

static bool has_suitable_strides(const TbhParameter* parameter, const DLTensor* tensor) {
  if (!parameter->strides) return is_contiguous(tensor);
  for (int32_t axis = 0; axis < tensor->ndim; ++axis) {
    const TbhSize* stride = &parameter->strides[axis];
    if (stride->operation == TBH_NUMBER && stride->value != stride_of(tensor, axis)) return false;
  }
  return true;
}

/* A CPU forgives a misaligned element. A GPU faults, and takes its whole context down. */
static unsigned alignment_for(const Call* call, const DLTensor* tensor) {
  unsigned alignment = call->variant->alignment, element = tensor->dtype.bits / 8u;
  return call->device.device_type != kDLCPU && element > alignment ? element : alignment;
}

static bool is_aligned(const Call* call, const DLTensor* tensor) {
  return !call->driver->has_addresses || !((uintptr_t)first_element(tensor) & (alignment_for(call, tensor) - 1));
}

/* Whether the kernel gets a copy of an input that is not empty, for the sake of its layout. */
static bool needs_better_layout(const Call* call, int32_t index) {
  const TbhParameter* parameter = &call->binding.parameters[index];
  const DLTensor* tensor = tensor_at(&call->binding, index);
  return call->mode != PLAIN_CALL && parameter->role == TBH_INPUT &&
         !(has_suitable_strides(parameter, tensor) && is_aligned(call, tensor));
}

static int check_count(const Call* call, int32_t index, uint64_t count) {
  if (!call->variant->has_32_bit_sizes || count <= INT32_MAX) return 0;
  return refuse(call, index, "ValueError", "has %llu elements, too many for this kernel's 32-bit indices",
                (unsigned long long)count);
}

static int check_tensor(Call* call, int32_t index, const DLTensor* tensor) {
  const TbhParameter* parameter = &call->binding.parameters[index];
  uint64_t count = element_count(tensor);
  call->needs_views |= count == 0 || tensor->byte_offset != 0 || tensor->ndim != parameter->ndim ||
                       tensor->device.device_type != call->device.device_type ||
                       tensor->device.device_id != call->device.device_id;
  call->is_large |= count == 0 || count > 512; /* an empty tensor's other sizes may be any */
  if (count == 0) return 0;
  if (needs_better_layout(call, index)) {
    call->needs_views = true;
  } else if (!parameter->strides && !is_contiguous(tensor)) { /* TVM's code checks declared strides */
    return refuse(call, index, "ValueError",
                  "must be contiguous, but is a strided view (shape %s, strides %s): pass a copy in C order",
                  shape_phrase(tensor).text, sizes_phrase(tensor->strides, tensor->ndim).text);
  } else if (!is_aligned(call, tensor)) {
    return refuse(call, index, "ValueError", "must be aligned to %u bytes for this kernel: pass a copy",
                  alignment_for(call, tensor));
  }
  if (check_count(call, index, count) != 0) return -1;
  if (parameter->strides && call->variant->has_32_bit_sizes && !needs_better_layout(call, index)) {
    Extent extent = extent_of(tensor);
    if (extent.end - extent.start > INT32_MAX * (int64_t)element_bytes(tensor)) {
      return refuse(call, index, "ValueError", "has strides too long for this kernel's 32-bit indices: pass a copy");
    }
  }
  if (TBH_IS_WRITTEN(parameter) && is_constant(tensor)) {
    return refuse(call, index, "ValueError", "is written by the kernel, but is a read-only constant");
  }
  const char* why = why_unreachable(call->driver, tensor);
  return why ? refuse(call, index, "ValueError", "%s", why) : 0;
}

/* Whether writing to one argument could change what the kernel finds in another. */
static bool disturbs(const Call* call, int32_t written, int32_t other) {
  const TbhParameter* parameters = call->binding.parameters;
  if (other == written || !TBH_IS_WRITTEN(&parameters[written]) || !TBH_IS_TENSOR(&parameters[other])) return false;
  const DLTensor *a = tensor_at(&call->binding, written), *b = tensor_at(&call->binding, other);
  if (!a || !b || !overlap(call->driver->has_addresses, a, b)) return false;
  return !(parameters[other].works_in_place && is_same_array(a, b));
}

static int check_arguments(Call* call) {
  const Binding* binding = &call->binding;
  for (int32_t i = 0; i < binding->num_parameters; ++i) {
    const TbhParameter* parameter = &binding->parameters[i];
    const DLTensor* tensor = TBH_IS_TENSOR(parameter) ? tensor_at(binding, i) : NULL;
    if (parameter->role == TBH_SCALAR && check_scalar(call, i) != 0) return -1;
    if (!tensor) continue;
    if (check_tensor(call, i, tensor) != 0) return -1;
    for (int32_t other = 0; TBH_IS_WRITTEN(parameter) && other < binding->num_parameters; ++other) {
      call->needs_views |= disturbs(call, i, other);
    }
  }
  return 0;
}
