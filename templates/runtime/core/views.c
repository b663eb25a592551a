/* Runs a kernel whose arguments cannot all go to it as they are.
 *
 * TVM's code refuses a byte offset and the arbitrary strides of an empty array, and knows nothing of leading
 * axes, so each tensor gets a plain view. The view is over a temporary copy if the tensor's layout does not
 * suit the kernel, or if it overlaps one that the kernel writes.
 */
#include <stdlib.h>

#include "call.h"

typedef struct {
  DLTensor tensor; /* what the kernel works on, in the caller's shape */
  DLTensor plain;  /* the same, as the kernel takes it */
  bool needs_copy;
  void* copy;   /* a workspace */
  void* window; /* the driver's view of part of a buffer */
} View;

/* Of two that overlap, an input is copied, so that the kernel sees what it held before the call. Failing that
 * an output is, and goes into place after the call, so that of two outputs the later one wins. */
static int separate(const Call* call, View* views) {
  const Binding* binding = &call->binding;
  for (int32_t i = 0; i < binding->num_parameters; ++i) {
    for (int32_t j = 0; j < i; ++j) {
      if (!disturbs(call, i, j) && !disturbs(call, j, i)) continue;
      const TbhParameter *later = &binding->parameters[i], *earlier = &binding->parameters[j];
      if (earlier->role == TBH_INPUT || later->role != TBH_INOUT) {
        views[earlier->role == TBH_INPUT ? j : i].needs_copy = true;
      } else if (earlier->role == TBH_OUTPUT) {
        views[j].needs_copy = true;
      } else if (is_contiguous(tensor_at(binding, i)) && is_contiguous(tensor_at(binding, j))) {
        return tbh_raise("ValueError", "argument '%s' overlaps '%s', and the kernel may change both in place",
                         later->name, earlier->name);
      } /* else they may be interleaved, as a[::2] and a[1::2] are */
    }
  }
  return 0;
}

static int make_copy(const Call* call, int32_t index, View* view) {
  const TbhParameter* parameter = &call->binding.parameters[index];
  const DLTensor* given = tensor_at(&call->binding, index);
  bool keeps_strides = parameter->strides && has_suitable_strides(parameter, given);
  Extent extent = keeps_strides ? extent_of(given) : (Extent){0, (int64_t)byte_count(given)};
  size_t bytes = (size_t)(extent.end - extent.start);
  view->copy = allocate_workspace(call->device.device_type, call->device.device_id, bytes, kDLUInt, 8);
  if (!view->copy) return -1;
  view->tensor.data = (void*)((uintptr_t)view->copy - (uintptr_t)extent.start);
  view->tensor.byte_offset = 0;
  if (!keeps_strides) view->tensor.strides = NULL;
  if (parameter->role == TBH_OUTPUT) return 0;
  if (!keeps_strides) return copy_elements(call->device, &view->tensor, given);
  return copy_run(call->device, &view->tensor, extent.start, given, extent.start, bytes);
}

/* `room` takes the parameter's sizes, and then its strides. */
static int prepare_view(const Call* call, int32_t index, View* view, int64_t* room) {
  const TbhParameter* parameter = &call->binding.parameters[index];
  const DLTensor* given = tensor_at(&call->binding, index);
  view->tensor = *given;
  bool is_empty = element_count(given) == 0;
  view->needs_copy |= !is_empty && needs_better_layout(call, index);
  if (!is_empty && !view->needs_copy && given->byte_offset && !call->driver->has_addresses) {
    size_t offset = (size_t)given->byte_offset, bytes = (size_t)extent_of(given).end;
    if (make_view(call->driver, call->device.device_id, given->data, offset, bytes, &view->window) != 0) return -1;
    view->needs_copy = !view->window;
  }
  if (view->needs_copy && make_copy(call, index, view) != 0) return -1;

  void* data = is_empty ? NULL : view->window ? view->window : first_element(&view->tensor);
  int64_t* strides = parameter->strides ? room + parameter->ndim : NULL;
  for (int32_t axis = 0; axis < parameter->ndim; ++axis) {
    room[axis] = axis_size(parameter, given, axis);
    if (strides) strides[axis] = stride_of(&view->tensor, axis);
  }
  view->plain = (DLTensor){data, call->device, parameter->ndim, given->dtype, room, strides, 0};
  return 0;
}

static int run_in(const Call* call, TVMFFIAny* args, View* views, int64_t* room, TVMFFIAny* result) {
  const Binding* binding = &call->binding;
  for (int32_t i = 0; i < binding->num_parameters; ++i) {
    const TbhParameter* parameter = &binding->parameters[i];
    args[i] = binding->args[i];
    if (parameter->role == TBH_SCALAR && args[i].type_index == kTVMFFIBigInt) {
      args[i] = narrow_integer(&args[i], parameter->dtype);
    }
    if (!TBH_IS_TENSOR(parameter) || is_left_out(binding, i)) continue;
    if (prepare_view(call, i, &views[i], room) != 0) return -1;
    args[i] = (TVMFFIAny){.type_index = kTVMFFIDLTensorPtr, .v_ptr = &views[i].plain};
    room += 2 * parameter->ndim;
  }
  int status = call->variant->run((void*)call, args, binding->num_parameters, result);
  for (int32_t i = 0; status == 0 && i < binding->num_parameters; ++i) {
    if (!views[i].copy || !TBH_IS_WRITTEN(&binding->parameters[i])) continue;
    status = copy_elements(call->device, tensor_at(binding, i), &views[i].tensor);
  }
  return status;
}

static int run_with_views(const Call* call, TVMFFIAny* result) {
  size_t count = (size_t)call->binding.num_parameters, axes = 0;
  for (size_t i = 0; i < count; ++i) axes += (size_t)call->binding.parameters[i].ndim;
  TVMFFIAny* args = calloc(1, count * (sizeof(TVMFFIAny) + sizeof(View)) + 2 * axes * sizeof(int64_t));
  if (!args) return raise_no_memory();
  View* views = (View*)(args + count);
  int status = separate(call, views);
  if (status == 0) status = run_in(call, args, views, (int64_t*)(views + count), result);
  for (size_t i = count; i-- > 0;) {
    if (views[i].copy) free_workspace(call->device.device_type, call->device.device_id, views[i].copy);
    if (views[i].window) call->driver->release(call->device.device_id, views[i].window);
  }
  free(args);
  return status;
}

/* Runs a call whose arguments have all been checked. */
static int run_call(const Call* call, TVMFFIAny* result) {
  const void* mark = NULL;
  if (call->caller->before_kernel && (call->is_large || !call->variant->is_brief)) call->caller->before_kernel(call->caller);
  if (begin_call(call, &mark) != 0) return blame(call->entry->name);
  int status = call->needs_views ? run_with_views(call, result)
                                 : call->variant->run((void*)call, call->binding.args, call->binding.num_args, result);
  if (status == 0) return 0;
  abandon_call(mark);
  return status == HELD_BY_PYTHON ? status : blame(call->entry->name);
}
