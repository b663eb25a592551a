/* Whether a call's arguments fit a signature. It needs no C library, so that every runtime can share it. */
#include "../module.h"

/* A call's arguments, as those of one signature. The last ones may be missing. */
typedef struct {
  const TbhParameter* parameters;
  int32_t num_parameters;
  const TVMFFIAny* args;
  int32_t num_args;
} Binding;

static bool is_left_out(const Binding* binding, int32_t index) {
  return index >= binding->num_args || binding->args[index].type_index == kTVMFFINone;
}

/* The tensor in a packed argument, or NULL. */
static DLTensor* tensor_of(const TVMFFIAny* value) {
  if (value->type_index == kTVMFFITensor) return (DLTensor*)(value->v_obj + 1);
  return value->type_index == kTVMFFIDLTensorPtr ? value->v_ptr : NULL;
}

static DLTensor* tensor_at(const Binding* binding, int32_t index) {
  return index < binding->num_args ? tensor_of(&binding->args[index]) : NULL;
}

static bool is_integer_dtype(DLDataType dtype) {
  return dtype.code == kDLInt || dtype.code == kDLUInt || dtype.code == kDLBool;
}

/* How many of a tensor's axes the parameter's first size stands for. */
static int32_t leading_count(const TbhParameter* parameter, const DLTensor* tensor) {
  return tensor->ndim - parameter->ndim + 1;
}

/* The size of one of the parameter's axes. */
static int64_t axis_size(const TbhParameter* parameter, const DLTensor* tensor, int32_t axis) {
  if (!parameter->has_leading_axes) return tensor->shape[axis];
  int32_t count = leading_count(parameter, tensor);
  if (axis > 0) return tensor->shape[count + axis - 1];
  uint64_t product = 1;
  for (int32_t i = 0; i < count; ++i) product *= (uint64_t)tensor->shape[i];
  return (int64_t)product;
}

/* The first argument that has leading axes, whose shape the others must follow, or -1. */
static int32_t find_leader(const Binding* binding) {
  for (int32_t i = 0; i < binding->num_parameters; ++i) {
    if (binding->parameters[i].has_leading_axes && tensor_at(binding, i)) return i;
  }
  return -1;
}

typedef enum { KNOWN, UNKNOWN, IMPOSSIBLE /* it overflows, or divides by zero */ } Knowledge;

static Knowledge calculate(TbhOperation operation, int64_t a, int64_t b, int64_t* value) {
  switch (operation) {
    case TBH_ADD:
      if (b > 0 ? a > INT64_MAX - b : a < INT64_MIN - b) return IMPOSSIBLE;
      return *value = a + b, KNOWN;
    case TBH_SUBTRACT:
      if (b < 0 ? a > INT64_MAX + b : a < INT64_MIN + b) return IMPOSSIBLE;
      return *value = a - b, KNOWN;
    case TBH_MULTIPLY:
      *value = (int64_t)((uint64_t)a * (uint64_t)b);
      return (b == -1 ? a == INT64_MIN : b != 0 && *value / b != a) ? IMPOSSIBLE : KNOWN;
    case TBH_DIVIDE:
    case TBH_MODULO: {
      if (b == 0 || a == INT64_MIN) return IMPOSSIBLE;
      int64_t quotient = a / b - (a % b != 0 && (a < 0) != (b < 0));
      return *value = operation == TBH_DIVIDE ? quotient : (int64_t)((uint64_t)a - (uint64_t)quotient * (uint64_t)b), KNOWN;
    }
    case TBH_MIN:
      return *value = a < b ? a : b, KNOWN;
    case TBH_MAX:
      return *value = a < b ? b : a, KNOWN;
    default:
      return *value = operation == TBH_LESS ? a < b : a == b, KNOWN;
  }
}

static Knowledge evaluate_in_turn(const Binding* binding, const TbhSize* size, int64_t* value);

static Knowledge evaluate_after(const Binding* binding, const int64_t* earlier, const TbhSize* size, int64_t* value) {
  if (size->operation == TBH_EARLIER) return *value = earlier[size->value], KNOWN;
  if (size->operation == TBH_ANY) return UNKNOWN;
  if (size->operation == TBH_NUMBER) return *value = size->value, KNOWN;
  if (size->operation == TBH_AXIS) {
    const DLTensor* tensor = tensor_at(binding, size->parameter);
    if (!tensor) return UNKNOWN;
    return *value = axis_size(&binding->parameters[size->parameter], tensor, (int32_t)size->value), KNOWN;
  }
  if (size->operation == TBH_VALUE) {
    const TVMFFIAny* scalar = &binding->args[size->parameter];
    return *value = scalar->v_int64, scalar->type_index == kTVMFFIBigInt ? IMPOSSIBLE : KNOWN;
  }
  if (size->operation == TBH_LET) return evaluate_in_turn(binding, size, value);
  int64_t a = 0, b = 0;
  Knowledge first = evaluate_after(binding, earlier, &size->operands[0], &a);
  if (size->operation == TBH_EITHER) {
    return first == KNOWN ? (*value = a, KNOWN) : evaluate_after(binding, earlier, &size->operands[1], value);
  }
  if (first != KNOWN) return first;
  if (size->operation == TBH_IF) return evaluate_after(binding, earlier, &size->operands[a ? 1 : 2], value);
  Knowledge second = evaluate_after(binding, earlier, &size->operands[1], &b);
  return second != KNOWN ? second : calculate(size->operation, a, b, value);
}

static Knowledge evaluate_in_turn(const Binding* binding, const TbhSize* size, int64_t* value) {
  int64_t values[TBH_MOST_EARLIER];
  for (int64_t i = 0; i < size->value; ++i) {
    Knowledge knowledge = evaluate_after(binding, values, &size->operands[i], value);
    if (knowledge != KNOWN) return knowledge;
    values[i] = *value;
  }
  return KNOWN;
}

/* The arguments' kinds and ranks must be known to fit. */
static Knowledge evaluate(const Binding* binding, const TbhSize* size, int64_t* value) {
  return evaluate_after(binding, NULL, size, value);
}

/* The later ones are nearer to fitting. */
typedef enum { WRONG_KIND, WRONG_DTYPE, WRONG_RANK, WRONG_LEADING_AXES, WRONG_SIZE, FITS } Verdict;

typedef struct {
  Verdict verdict;
  int32_t parameter, axis;
} Match;

static Verdict match_type(const Binding* binding, int32_t index) {
  const TbhParameter* parameter = &binding->parameters[index];
  if (parameter->role == TBH_OPAQUE || parameter->role == TBH_STATE) return FITS; /* a model checks its own state */
  if (is_left_out(binding, index)) return TBH_IS_WRITTEN(parameter) || parameter->has_default ? FITS : WRONG_KIND;
  if (parameter->role == TBH_SCALAR) {
    int32_t type = binding->args[index].type_index;
    if (type == kTVMFFIFloat) return is_integer_dtype(parameter->dtype) ? WRONG_KIND : FITS;
    return type == kTVMFFIInt || type == kTVMFFIBool || type == kTVMFFIBigInt ? FITS : WRONG_KIND;
  }
  const DLTensor* tensor = tensor_of(&binding->args[index]);
  if (!tensor) return WRONG_KIND;
  if (!is_same_dtype(tensor->dtype, parameter->dtype)) return WRONG_DTYPE;
  bool fits = parameter->has_leading_axes ? leading_count(parameter, tensor) >= 0 : tensor->ndim == parameter->ndim;
  return fits ? FITS : WRONG_RANK;
}

static bool follows_leader(const Binding* binding, const TbhParameter* parameter, const DLTensor* tensor) {
  int32_t index = find_leader(binding), count = leading_count(parameter, tensor);
  const DLTensor* leader = tensor_at(binding, index);
  bool is_same = count == leading_count(&binding->parameters[index], leader);
  for (int32_t axis = 0; is_same && axis < count; ++axis) {
    is_same = tensor->shape[axis] == leader->shape[axis] && tensor->shape[axis] >= 0;
  }
  return is_same;
}

/* Types come first, so that most overloads are passed over at their first argument. */
static Match match(const Binding* binding) {
  for (int32_t i = 0; i < binding->num_parameters; ++i) {
    Verdict verdict = match_type(binding, i);
    if (verdict != FITS) return (Match){verdict, i, 0};
  }
  for (int32_t i = 0; i < binding->num_parameters; ++i) {
    const TbhParameter* parameter = &binding->parameters[i];
    const DLTensor* tensor = TBH_IS_TENSOR(parameter) ? tensor_at(binding, i) : NULL;
    if (!tensor) continue;
    if (parameter->has_leading_axes && !follows_leader(binding, parameter, tensor)) {
      return (Match){WRONG_LEADING_AXES, i, 0};
    }
    for (int32_t axis = 0; axis < parameter->ndim; ++axis) {
      int64_t found = axis_size(parameter, tensor, axis), wanted = found;
      const TbhSize* size = &parameter->sizes[axis];
      bool is_impossible = size->operation != TBH_ANY && evaluate(binding, size, &wanted) == IMPOSSIBLE;
      if (is_impossible || found != wanted || found < 0) return (Match){WRONG_SIZE, i, axis};
    }
  }
  return (Match){FITS, 0, 0};
}
