/* Tensors that the runtime makes: on a device, or over the blob's constants. */
#include <stdlib.h>

#include "api/embedded.h"
#include "core/call.h"

typedef struct {
  TVMFFIObject object;
  DLTensor view;
  const Devices* devices;
  void (*release)(int32_t device, void* data); /* NULL if it has no data of a driver's */
  TbhAllocator lender;                         /* zeros if it has none of a caller's */
  int64_t shape[];                             /* then OWN_TENSOR, and then the strides */
} OwnTensor;

/* An export keeps a tensor's pointers to its shape and strides, so the word between those can tell who made it. */
#define OWN_TENSOR INT64_C(-0x7462682074656E73)

static bool is_own_tensor(const DLTensor* tensor) {
  uintptr_t gap = (uintptr_t)tensor->strides - (uintptr_t)tensor->shape;
  return gap == ((size_t)tensor->ndim + 1) * sizeof(int64_t) && tensor->shape[tensor->ndim] == OWN_TENSOR;
}

static void delete_tensor(void* object, int flags) {
  const OwnTensor* tensor = object;
  const DLTensor* view = &tensor->view;
  if (flags & kTVMFFIObjectDeleterFlagBitMaskStrong) {
    if (tensor->release && !was_opened_before_fork(tensor->devices)) tensor->release(view->device.device_id, view->data);
    if (tensor->lender.release) tensor->lender.release(tensor->lender.context, view->device, view->data);
  }
  delete_plain_object(object, flags);
}

/* Gives a contiguous tensor with the data, device, dtype and shape of `like`, or raises and gives NULL. */
static OwnTensor* new_tensor(const DLTensor* like) {
  int32_t ndim = like->ndim;
  OwnTensor* tensor = (OwnTensor*)new_object(kTVMFFITensor, sizeof *tensor + (2 * (size_t)ndim + 1) * sizeof(int64_t));
  if (!tensor) return NULL;
  tbh_pin_library();
  int64_t* strides = tensor->shape + ndim + 1;
  tensor->shape[ndim] = OWN_TENSOR;
  for (int32_t axis = ndim - 1; axis >= 0; --axis) {
    tensor->shape[axis] = like->shape[axis];
    strides[axis] = axis == ndim - 1 ? 1 : strides[axis + 1] * like->shape[axis + 1];
  }
  tensor->view = (DLTensor){like->data, like->device, ndim, like->dtype, tensor->shape, strides, 0};
  tensor->object.deleter = delete_tensor;
  return tensor;
}

/* `tensor` is NULL after a failure. */
static int return_tensor(OwnTensor* tensor, TVMFFIAny* result) { return tensor ? (*result = object_value(tensor), 0) : -1; }

static int check_size(const DLTensor* like) {
  double bits = like->dtype.bits * like->dtype.lanes; /* which cannot wrap around */
  for (int32_t axis = 0; axis < like->ndim; ++axis) {
    if (like->shape[axis] > 0) bits *= (double)like->shape[axis]; /* an empty tensor has strides too */
  }
  return bits < 0x1p63 ? 0 : tbh_raise("MemoryError", "the shape is too large");
}

/* As `new_tensor`, with memory of its own: a result's, or memory that any stream may use at once. */
static OwnTensor* allocate_tensor(const DLTensor* like, bool is_result) {
  const Devices* devices = open_device(like->device);
  OwnTensor* tensor = devices ? new_tensor(like) : NULL;
  size_t bytes = (size_t)byte_count(like);
  if (!tensor || !bytes) return tensor;
  const TbhDriver* driver = devices->driver;
  bool is_quick = is_result && driver->allocate_result;
  void** data = &tensor->view.data;
  int32_t device = like->device.device_id;
  if (is_quick ? driver->allocate_result(device, bytes, data) : allocate_on(devices, device, bytes, data)) {
    return release_object(tensor), NULL;
  }
  tensor->devices = devices;
  tensor->release = is_quick ? driver->release_result : driver->release;
  return tensor;
}

/* As `new_tensor`, with memory from a caller's allocator. */
static OwnTensor* borrow_tensor(const DLTensor* like, const TbhAllocator* lender) {
  OwnTensor* tensor = new_tensor(like);
  size_t bytes = (size_t)byte_count(like), alignment = like->device.device_type == kDLCPU ? HOST_ALIGNMENT : 256;
  if (!tensor || !bytes) return tensor;
  if (!(tensor->view.data = lender->allocate(lender->context, like->device, bytes, alignment))) {
    tbh_raise("MemoryError", "the allocator has no %llu bytes", (unsigned long long)bytes);
    return release_object(tensor), NULL;
  }
  tensor->lender = *lender;
  tensor->shape[like->ndim] = 0; /* the caller may read it after a wait that we never see */
  return tensor;
}

static int make_result(const Call* call, int32_t parameter, const DLTensor* like, Filling filling, TVMFFIAny* made) {
  if (check_size(like) != 0) return -1;
  if (filling == NO_DATA) return return_tensor(new_tensor(like), made);
  int status = call->caller->allocate(call->caller, parameter, like, made);
  if (status == DECLINED) status = return_tensor(allocate_tensor(like, true), made);
  if (status != 0 || filling == ANY_DATA || !byte_count(like)) return status;
  return call->driver->fill(like->device.device_id, first_element(tensor_of(made)), 0, 0, (size_t)byte_count(like));
}

static OwnTensor* make_empty(const DLTensor* like) {
  for (int32_t axis = 0; axis < like->ndim; ++axis) {
    if (like->shape[axis] < 0) return tbh_raise("ValueError", "dimension %d of the shape is not a size", (int)axis), NULL;
  }
  if (like->ndim < 0 || !like->dtype.bits || !like->dtype.lanes) {
    return tbh_raise("ValueError", "a tensor needs a dtype with bits and lanes, and a rank of 0 or more"), NULL;
  }
  return check_size(like) == 0 ? allocate_tensor(like, false) : NULL;
}

static OwnTensor* find_constant(const TVMFFIAny* name) {
  for (size_t i = 0; i < tbh_module.num_constants; ++i) {
    const TbhConstant* constant = &tbh_module.constants[i];
    if (!is_string(name, constant->name)) continue;
    void* data = (void*)(tbh_module.blob + constant->offset);
    return new_tensor(&(DLTensor){data, {kDLCPU, 0}, constant->ndim, constant->dtype, (int64_t*)constant->shape, NULL, 0});
  }
  return tbh_raise("KeyError", "there is no constant \"%s\"", string_phrase(name).text), NULL;
}
