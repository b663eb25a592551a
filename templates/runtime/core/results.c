/* Makes and returns the outputs that a call left out. */
#include <stdlib.h>

#include "call.h"

static bool is_result(const Binding* binding, int32_t index) {
  return TBH_IS_WRITTEN(&binding->parameters[index]) && is_left_out(binding, index);
}

/* Whether two signatures that both fit a call would give it the same results. */
static bool give_same_result(const Binding* first, const Binding* second, int32_t index) {
  const TbhParameter *a = &first->parameters[index], *b = &second->parameters[index];
  bool is_same = is_same_dtype(a->dtype, b->dtype) && a->ndim == b->ndim;
  for (int32_t axis = 0; is_same && axis < a->ndim; ++axis) {
    int64_t a_size = -1, b_size = -1;
    evaluate(first, &a->sizes[axis], &a_size);
    evaluate(second, &b->sizes[axis], &b_size);
    is_same = a_size == b_size;
  }
  return is_same;
}

/* Overloads may differ only in an output. The call's variant is among `level`'s, and the first there that fits. */
static int refuse_ambiguity(const Call* call, const TbhLevel* level) {
  Binding other = call->binding;
  for (const TbhVariant* variant = call->variant + 1; variant < level->variants + level->num_variants; ++variant) {
    other.parameters = variant->parameters;
    if (variant->fixed_sizes != call->variant->fixed_sizes || match(&other).verdict != FITS) continue;
    if (find_leader(&other) != find_leader(&call->binding)) continue; /* an exact rank wins */
    for (int32_t i = 0; i < other.num_parameters; ++i) {
      if (!is_result(&call->binding, i) || give_same_result(&call->binding, &other, i)) continue;
      return refuse(call, i, "TypeError", "could be %s or %s, so it cannot be left out: pass it",
                    call->binding.parameters[i].type, other.parameters[i].type);
    }
  }
  return 0;
}

static int refuse_shape(const Call* call, int32_t index, const TbhSize* size, Knowledge knowledge) {
  const char* type = call->binding.parameters[index].type;
  if (knowledge == UNKNOWN) {
    return refuse(call, index, "TypeError", "(%s) has a shape that the other arguments do not determine: pass it", type);
  }
  char source[384] = "these arguments";
  int32_t from = find_source(&call->binding, size, index);
  if (from >= 0) describe_argument(&call->binding, from, source, sizeof source);
  return refuse(call, index, "ValueError", "(%s) would have %s size, for %s", type,
                knowledge == KNOWN ? "a negative" : "an impossible", source);
}

/* `like->shape` has room for the parameter's axes and the leading ones. */
static int find_shape(const Call* call, int32_t index, DLTensor* like) {
  const Binding* binding = &call->binding;
  const TbhParameter* parameter = &binding->parameters[index];
  for (int32_t axis = 0; axis < parameter->ndim; ++axis) {
    int64_t size = 0;
    Knowledge knowledge = evaluate(binding, &parameter->sizes[axis], &size);
    if (knowledge == UNKNOWN && parameter->depends_on_data) {
      size = -1;
    } else if (knowledge != KNOWN || size < 0) {
      return refuse_shape(call, index, &parameter->sizes[axis], knowledge);
    }
    if (axis > 0 || !parameter->has_leading_axes) {
      like->shape[like->ndim++] = size;
      continue;
    }
    int32_t leader = find_leader(binding);
    const DLTensor* tensor = tensor_at(binding, leader);
    for (; like->ndim < leading_count(&binding->parameters[leader], tensor); ++like->ndim) {
      like->shape[like->ndim] = tensor->shape[like->ndim];
    }
  }
  return check_count(call, index, element_count(like));
}

static int add_result(Call* call, int32_t index, TVMFFIAny* argument) {
  const TbhParameter* parameter = &call->binding.parameters[index];
  int32_t leader = parameter->has_leading_axes ? find_leader(&call->binding) : -1;
  size_t most = (size_t)parameter->ndim + (size_t)(leader < 0 ? 1 : tensor_at(&call->binding, leader)->ndim);
  int64_t on_stack[16];
  DLTensor like = {NULL, call->device, 0, parameter->dtype, room_for(on_stack, sizeof on_stack, most * sizeof(int64_t)), NULL, 0};
  if (!like.shape) return -1;
  Filling filling = call->mode == DESCRIBE_ONLY ? NO_DATA : parameter->role == TBH_OUTPUT ? ANY_DATA : ZEROS;
  int status = find_shape(call, index, &like);
  if (status == 0 && (status = make_result(call, index, &like, filling, argument)) == -1) blame(call->entry->name);
  if (status == 0 && filling != NO_DATA) status = check_tensor(call, index, tensor_of(argument));
  free_room(like.shape, on_stack);
  return status;
}

/* Gives the number of results, which go to the start of `results`, or else a failure's status. */
static int run_with_results(Call* call, TVMFFIAny* results) {
  int32_t count = call->binding.num_parameters, made = 0;
  TVMFFIAny on_stack[FEW_PARAMETERS], *args = room_for(on_stack, sizeof on_stack, (size_t)count * sizeof *args);
  if (!args) return -1;
  Binding given = call->binding;
  int status = 0;
  for (int32_t i = 0; i < count; ++i) {
    results[i] = (TVMFFIAny){0};
    args[i] = i < given.num_args ? given.args[i] : results[i];
    bool is_known = !given.parameters[i].depends_on_data || call->mode == DESCRIBE_ONLY;
    if (status == 0 && is_known && is_result(&given, i)) status = add_result(call, i, &args[i]);
  }
  call->binding.args = args, call->binding.num_args = count;
  if (status == 0 && call->mode != DESCRIBE_ONLY) status = run_call(call, results); /* a model puts the others there */
  for (int32_t i = 0; i < count; ++i) {
    if (is_result(&given, i)) results[made++] = args[i].type_index == kTVMFFINone ? results[i] : args[i];
  }
  while (status != 0 && made > 0) release_value(&results[--made]);
  free_room(args, on_stack);
  return status == 0 ? made : status;
}
