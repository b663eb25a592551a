/* Words what is wrong with a call. Each message names the entry and the argument. */
#include <stdarg.h>
#include <stdio.h>

#include "call.h"

/* Raises "<entry>(): argument '<name>' <complaint>". */
static int refuse(const Call* call, int32_t index, const char* kind, const char* format, ...) {
  char complaint[768];
  va_list values;
  va_start(values, format);
  vsnprintf(complaint, sizeof complaint, format, values);
  va_end(values);
  return tbh_raise(kind, "%s(): argument '%s' %s", call->entry->name, call->binding.parameters[index].name,
                   complaint);
}

static const char* kind_of(const TVMFFIAny* value) {
  switch (value->type_index) {
    case kTVMFFINone:
      return "None";
    case kTVMFFIInt:
    case kTVMFFIBigInt:
      return "int";
    case kTVMFFIBool:
      return "bool";
    case kTVMFFIFloat:
      return "float";
    case kTVMFFIDLTensorPtr:
    case kTVMFFITensor:
      return value->v_ptr ? "an array" : "NULL";
    case kTVMFFIArray:
      return "a list or tuple";
    default:
      return string_of(value).size ? "str" : "an object without DLPack";
  }
}

static int refuse_kind(const Call* call, int32_t index) {
  const TbhParameter* parameter = &call->binding.parameters[index];
  if (index >= call->binding.num_args) return refuse(call, index, "TypeError", "is missing");
  const char* wanted = TBH_IS_TENSOR(parameter)             ? "an array"
                       : is_integer_dtype(parameter->dtype) ? "an integer"
                                                            : "a number";
  return refuse(call, index, "TypeError", "must be %s (%s), not %s", wanted, parameter->type,
                kind_of(&call->binding.args[index]));
}

static Phrase shape_phrase(const DLTensor* tensor) { return sizes_phrase(tensor->shape, tensor->ndim); }

/* The first given argument, other than `own`, that a size is made of, or -1. */
static int32_t find_source(const Binding* binding, const TbhSize* size, int32_t own) {
  if (size->operation == TBH_AXIS || size->operation == TBH_VALUE) {
    return size->parameter == own || is_left_out(binding, size->parameter) ? -1 : size->parameter;
  }
  int32_t source = -1;
  for (int i = 0; size->operands && source < 0 && i < (size->operation == TBH_IF ? 3 : 2); ++i) {
    source = find_source(binding, &size->operands[i], own);
  }
  return source;
}

/* "'x' (float32[n]) of shape (8,)", or "'n', which is 8". */
static void describe_argument(const Binding* binding, int32_t index, char* text, size_t size) {
  const TbhParameter* parameter = &binding->parameters[index];
  const DLTensor* tensor = tensor_at(binding, index);
  if (tensor) {
    snprintf(text, size, "'%s' (%s) of shape %s", parameter->name, parameter->type, shape_phrase(tensor).text);
  } else if (binding->args[index].type_index == kTVMFFIBigInt) {
    snprintf(text, size, "'%s', which is too large", parameter->name);
  } else {
    snprintf(text, size, "'%s', which is %lld", parameter->name, (long long)binding->args[index].v_int64);
  }
}

static int refuse_mismatch(const Call* call, Match found) {
  const Binding* binding = &call->binding;
  int32_t index = found.parameter;
  if (found.verdict == WRONG_KIND) return refuse_kind(call, index);
  const TbhParameter* parameter = &binding->parameters[index];
  const DLTensor* tensor = tensor_at(binding, index);
  if (found.verdict == WRONG_DTYPE) {
    return refuse(call, index, "TypeError", "must be %s, but has dtype %s", parameter->type,
                  dtype_phrase(tensor->dtype).text);
  }
  int32_t source = found.verdict == WRONG_RANK   ? -1
                   : found.verdict == WRONG_SIZE ? find_source(binding, &parameter->sizes[found.axis], index)
                                                 : find_leader(binding);
  if (source < 0) {
    return refuse(call, index, "ValueError", "must be %s, but has shape %s", parameter->type,
                  shape_phrase(tensor).text);
  }
  char other[384], needed[64] = "";
  describe_argument(binding, source, other, sizeof other);
  const TbhSize* size = &parameter->sizes[found.axis];
  int64_t wanted = 0;
  if (size->operation > TBH_EITHER && evaluate(binding, size, &wanted) == KNOWN) {
    snprintf(needed, sizeof needed, ": that size must be %lld", (long long)wanted);
  }
  return refuse(call, index, "ValueError", "(%s) has shape %s, which does not match %s%s", parameter->type,
                shape_phrase(tensor).text, other, needed);
}

/* Right types count first, then more arguments that fit, and then a lesser fault. */
static bool is_nearer(Match a, Match b) {
  if ((a.verdict > WRONG_RANK) != (b.verdict > WRONG_RANK)) return a.verdict > WRONG_RANK;
  return a.parameter != b.parameter ? a.parameter > b.parameter : a.verdict > b.verdict;
}

/* Raises what is wrong with the overload that came nearest, and lists them all. */
static int refuse_call(const Call* call, Match nearest) {
  refuse_mismatch(call, nearest);
  if (!call->entry->overloads) return -1;
  Phrase device = device_phrase(call->device);
  const char* more[] = {"\nNo overload fits on ", device.text, ". These were built:\n", call->entry->overloads};
  return amend_error("", "", more, sizeof more / sizeof *more);
}
