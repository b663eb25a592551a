/* Runs a model's steps. All that a call changes is in its own frame and its state, so any number can run at once. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/call.h"
#include "os/os.h"

#define POLL_MILLISECONDS 200

/* A workspace in which intermediate tensors take turns. */
typedef struct {
  void* data;
  uint64_t bytes;
} Storage;

typedef struct {
  const Call* call;
  const TbhModel* model;
  Binding binding; /* over `slots`, for sizes to be evaluated in */
  TVMFFIAny* slots;
  TVMFFIAny* operands; /* of the unit that runs */
  DLTensor* tensors;   /* one for each slot */
  int64_t* shapes;
  Storage* storages;
  TVMFFIAny* results;
  uint64_t next_poll; /* when a loop looks for signals again, or 0 before its first turn */
  State* state;
} Frame;

static int size_of(const Frame* frame, const TbhSize* size, int64_t* value) {
  if (evaluate(&frame->binding, size, value) == KNOWN) return 0;
  return tbh_raise("ValueError", "with these arguments a size overflows, or is divided by zero");
}

static void set_number(TVMFFIAny* slot, int64_t value) { *slot = (TVMFFIAny){.type_index = kTVMFFIInt, .v_int64 = value}; }

/* Gives the step's slot a tensor with the step's dtype and sizes, and no data yet. */
static DLTensor* define_tensor(Frame* frame, const TbhStep* step) {
  DLTensor* tensor = &frame->tensors[step->slot];
  int64_t* shape = frame->shapes + (size_t)step->slot * (size_t)frame->model->most_axes;
  *tensor = (DLTensor){NULL, frame->call->device, step->num_sizes, step->dtype, shape, NULL, 0};
  for (int32_t axis = 0; axis < step->num_sizes; ++axis) {
    if (size_of(frame, &step->sizes[axis], &shape[axis]) != 0) return NULL;
    if (shape[axis] < 0) return tbh_raise("ValueError", "with these arguments a tensor has a negative size"), NULL;
  }
  frame->slots[step->slot] = (TVMFFIAny){.type_index = kTVMFFIDLTensorPtr, .v_ptr = tensor};
  return check_size(tensor) == 0 ? tensor : NULL;
}

/* Makes a storage hold at least `bytes`, and keeps its first `kept`. It starts at its planned size. */
static int reserve(Frame* frame, int32_t number, uint64_t bytes, size_t kept) {
  Storage *storage = &frame->storages[number], old = *storage;
  if (bytes <= old.bytes) return 0;
  int64_t planned = 0;
  if (evaluate(&frame->binding, &frame->model->storages[number], &planned) == KNOWN && planned > (int64_t)bytes) {
    bytes = (uint64_t)planned;
  }
  DLDevice device = frame->call->device;
  void* data = allocate_workspace(device.device_type, device.device_id, bytes, kDLUInt, 8);
  if (!data) return -1;
  *storage = (Storage){data, bytes};
  int status = kept ? copy_bytes(device, data, 0, old.data, 0, kept) : 0;
  if (old.data) free_workspace(device.device_type, device.device_id, old.data);
  return status;
}

/* The steps' own checks should leave this nothing to find. */
static int check_room(const DLTensor* holder, const DLTensor* content) {
  if (byte_count(content) <= byte_count(holder)) return 0;
  return tbh_raise("ValueError", "with these arguments a tensor does not fit its memory");
}

/* A new tensor: in a storage, over the data of the slot `other`, or over the constant `other`. */
static int make_tensor(Frame* frame, const TbhStep* step) {
  DLTensor* tensor = define_tensor(frame, step);
  if (!tensor) return -1;
  if (!element_count(tensor)) return 0;
  if (step->kind == TBH_STEP_WEIGHT) return find_weight((size_t)step->other, tensor);
  if (step->kind == TBH_STEP_VIEW) {
    const DLTensor* source = tensor_of(&frame->slots[step->other]);
    return tensor->data = source->data, check_room(source, tensor);
  }
  if (reserve(frame, step->storage, byte_count(tensor), 0) != 0) return -1;
  return tensor->data = frame->storages[step->storage].data, 0;
}

/* For `bench`: the function that this thread's models call before each unit, with its number and its arguments, and
 * after it with -1. */
typedef void (*Observer)(int32_t unit, const TVMFFIAny* operands, int32_t count);
static TBH_THREAD_LOCAL Observer observer;

/* Each of the step's sizes is an argument of the unit `other`: a slot as it is, or else a number. */
static int run_unit(Frame* frame, const TbhStep* step) {
  for (int32_t i = 0; i < step->num_sizes; ++i) {
    const TbhSize* size = &step->sizes[i];
    if (size->operation == TBH_VALUE) {
      frame->operands[i] = frame->slots[size->parameter];
    } else {
      int64_t value = 0;
      if (size_of(frame, size, &value) != 0) return -1;
      set_number(&frame->operands[i], value);
    }
  }
  if (observer) observer(step->other, frame->operands, step->num_sizes);
  TVMFFIAny nothing = {0};
  current_place = step->text;
  int status = frame->model->units[step->other](NULL, frame->operands, step->num_sizes, &nothing);
  current_place = NULL;
  if (observer && status == 0) observer(-1, NULL, 0);
  return status == -1 && step->text ? amend_error(step->text, ": ", NULL, 0) : status;
}

static int copy_data(const Frame* frame, const DLTensor* to, const DLTensor* from) {
  size_t bytes = (size_t)byte_count(from);
  if (check_room(to, from) != 0) return -1;
  return bytes ? copy_run(frame->call->device, to, 0, from, 0, bytes) : 0;
}

/* The step's slot is a vector of bytes, to whose end those of the slot `other` go. */
static int append(Frame* frame, const TbhStep* step) {
  DLTensor* stack = &frame->tensors[step->slot];
  const DLTensor* row = tensor_of(&frame->slots[step->other]);
  size_t used = (size_t)stack->shape[0], bytes = (size_t)byte_count(row);
  if (!bytes) return 0;
  bool is_full = used + bytes > frame->storages[step->storage].bytes;
  if (is_full && reserve(frame, step->storage, 2 * (uint64_t)used + bytes, used) != 0) return -1;
  stack->data = frame->storages[step->storage].data;
  stack->shape[0] += (int64_t)bytes;
  return copy_run(frame->call->device, stack, (int64_t)used, row, 0, bytes);
}

/* The one int64 in the slot `other` becomes a number. On a GPU that waits for the work before it. */
static int read_size(Frame* frame, const TbhStep* step) {
  TVMFFIAny* slot = &frame->slots[step->slot];
  set_number(slot, 0);
  const void* data = tensor_of(&frame->slots[step->other])->data;
  const Call* call = frame->call;
  int status = read_in_call(call->driver, call->device.device_id, &slot->v_int64, data, sizeof slot->v_int64);
  return after_wait(call->driver, call->device, status);
}

/* Raises unless the first size is true. The others go where the text has {}. */
static int check_condition(const Frame* frame, const TbhStep* step) {
  int64_t value = 0;
  if (size_of(frame, step->sizes, &value) != 0) return -1;
  if (value) return 0;
  char message[1024];
  size_t used = 0;
  int32_t next = 1;
  for (const char* letter = step->text; *letter && used + 32 < sizeof message; ++letter) {
    if (letter[0] != '{' || letter[1] != '}' || next == step->num_sizes) {
      message[used++] = *letter;
      continue;
    }
    if (size_of(frame, &step->sizes[next++], &value) != 0) return -1;
    used += (size_t)snprintf(message + used, 32, "%lld", (long long)value);
    ++letter;
  }
  return tbh_raise(step->kind == TBH_STEP_CHECK ? "ValueError" : "IndexError", "%.*s", (int)used, message);
}

/* The slot `other` is the value of an output whose shape depends on the data. */
static int give_result(Frame* frame, const TbhStep* step) {
  DLTensor *value = tensor_of(&frame->slots[step->other]), *given = tensor_at(&frame->binding, step->slot);
  if (!given) {
    DLTensor like = {NULL, frame->call->device, value->ndim, value->dtype, value->shape, NULL, 0};
    int status = make_result(frame->call, step->slot, &like, ANY_DATA, &frame->results[step->slot]);
    if (status != 0) return status;
    given = tensor_of(&frame->results[step->slot]);
  } else if (memcmp(given->shape, value->shape, (size_t)value->ndim * sizeof(int64_t)) != 0) {
    return tbh_raise("ValueError", "argument '%s' has shape %s, but for this data it must have %s: leave it out",
                     frame->binding.parameters[step->slot].name, sizes_phrase(given->shape, given->ndim).text,
                     sizes_phrase(value->shape, value->ndim).text);
  }
  return copy_data(frame, given, value);
}

/* The step's slot is what the state's cell `storage` holds. */
static int load_state(Frame* frame, const TbhStep* step) {
  DLTensor* tensor = define_tensor(frame, step);
  return tensor ? load_cell(frame->state, step->storage, tensor) : -1;
}

/* The step's slot is the next value of the cell `storage`: as many of its rows as the first size says, and then those
 * of the slot `other`. The second size says whether the old value may be overwritten. */
static int splice_state(Frame* frame, const TbhStep* step) {
  int64_t keep = 0;
  if (size_of(frame, step->sizes, &keep) != 0) return -1;
  DLTensor* next = &frame->tensors[step->slot];
  frame->slots[step->slot] = (TVMFFIAny){.type_index = kTVMFFIDLTensorPtr, .v_ptr = next};
  return splice_cell(frame->state, step->storage, keep, tensor_of(&frame->slots[step->other]), step->sizes[1].value, next);
}

/* Lets Ctrl-C end a loop. To ask Python takes its lock, so only a long call does, and seldom. */
static int poll_signals(Frame* frame) {
  uint64_t now = tbh_milliseconds(), due = frame->next_poll;
  if (now < due) return 0;
  frame->next_poll = now + POLL_MILLISECONDS;
  Caller* caller = frame->call->caller;
  return due && caller->check_signals ? caller->check_signals(caller) : 0;
}

static int run_step(Frame* frame, const TbhStep* step, int32_t* next) {
  int64_t value = 0;
  switch (step->kind) {
    case TBH_STEP_RUN:
      return run_unit(frame, step);
    case TBH_STEP_COPY: /* from the slot `other` */
      return copy_data(frame, tensor_of(&frame->slots[step->slot]), tensor_of(&frame->slots[step->other]));
    case TBH_STEP_APPEND:
      return append(frame, step);
    case TBH_STEP_ASSIGN:
      if (size_of(frame, step->sizes, &value) != 0) return -1;
      return set_number(&frame->slots[step->slot], value), 0;
    case TBH_STEP_READ:
      return read_size(frame, step);
    case TBH_STEP_CHECK:
    case TBH_STEP_CHECK_INDEX:
      return check_condition(frame, step);
    case TBH_STEP_JUMP: /* to the step `other`, unless the size is true */
      if (size_of(frame, step->sizes, &value) != 0) return -1;
      if (value) return 0;
      bool goes_back = step->other < *next;
      return *next = step->other, goes_back ? poll_signals(frame) : 0;
    case TBH_STEP_COUNT_GIVEN: /* how many of the arguments that its sizes name were passed */
      for (int32_t i = 0; i < step->num_sizes; ++i) value += !is_left_out(&frame->binding, step->sizes[i].parameter);
      return set_number(&frame->slots[step->slot], value), 0;
    case TBH_STEP_DEFAULT: /* the slot `other` stands for an argument that was left out */
      if (is_left_out(&frame->binding, step->slot)) frame->slots[step->slot] = frame->slots[step->other];
      return 0;
    case TBH_STEP_DRAW: /* a size, if it has one, is the node's seed */
      return set_number(&frame->slots[step->slot], draw(step->num_sizes ? &step->sizes->value : NULL)), 0;
    case TBH_STEP_RECALL: /* the size of the axis `other` of the cell `storage`, or for a new state the step's size */
      if (frame->state->is_started) {
        value = frame->state->cells[step->storage].shape[step->other];
      } else if (size_of(frame, step->sizes, &value) != 0) {
        return -1;
      }
      return set_number(&frame->slots[step->slot], value), 0;
    case TBH_STEP_LOAD:
      return load_state(frame, step);
    case TBH_STEP_SPLICE:
      return splice_state(frame, step);
    case TBH_STEP_RETURN:
      return give_result(frame, step);
    default:
      return make_tensor(frame, step);
  }
}

TBH_PACKED(tbh_run_model) {
  const Call* call = self;
  const TbhModel* model = call->variant->model;
  /* One block holds all of the frame's arrays. */
  size_t count = (size_t)model->num_slots, axes = (size_t)model->most_axes;
  size_t values = count + (size_t)model->most_sizes;
  TVMFFIAny* slots = calloc(1, values * sizeof(TVMFFIAny) + count * (axes * sizeof(int64_t) + sizeof(DLTensor)) +
                                   (size_t)model->num_storages * sizeof(Storage));
  if (!slots) return raise_no_memory();
  memcpy(slots, args, (size_t)num_args * sizeof *args);
  Binding binding = {call->binding.parameters, call->binding.num_parameters, slots, model->num_slots};
  int64_t* shapes = (int64_t*)(slots + values);
  DLTensor* tensors = (DLTensor*)(shapes + count * axes);
  Frame frame = {call, model, binding, slots, slots + count, tensors, shapes, (Storage*)(tensors + count), result, 0, NULL};
  int status = 0;
  for (int32_t i = 0; model->num_cells && i < binding.num_parameters; ++i) {
    if (binding.parameters[i].role == TBH_STATE && !(frame.state = begin_changes(call, &slots[i]))) status = -1;
  }
  for (int32_t next = 0; status == 0 && next < model->num_steps;) {
    const TbhStep* step = &model->steps[next++];
    status = run_step(&frame, step, &next);
  }
  if (frame.state) status = end_changes(frame.state, status);
  for (int32_t i = 0; i < model->num_storages; ++i) {
    if (frame.storages[i].data) free_workspace(call->device.device_type, call->device.device_id, frame.storages[i].data);
  }
  free(slots);
  return status;
}
