/* What a model keeps from one call to the next, in an object that the caller owns.
 *
 * A state has a cell for each pair of an input and an output. A cache's cell has its growing axis first, so it grows
 * at its end. A call can still reach all that the state held before it, and its changes count only if it succeeds.
 */
#include <stdlib.h>
#include <string.h>

#include "core/call.h"

#define CHANGING UINT32_MAX /* as a state's `users` */

typedef struct {
  void* data;
  size_t bytes;
} Block;

typedef enum {
  UNCHANGED,
  IN_PLACE, /* the spare block has the `saved` bytes that were at `kept` */
  IN_SPARE,
} Change;

typedef struct {
  Block block, spare;
  int64_t *shape, *next_shape;
  Change change; /* by the call that is running */
  size_t kept, saved;
} Cell;

typedef struct TbhState {
  TVMFFIObject object;
  const TbhEntry* entry;
  const TbhModel* model;  /* any of the entry's, since all have the same cells */
  uint32_t users;         /* how many threads are reading it, or CHANGING */
  bool is_started;        /* a call has given it sizes */
  const Devices* devices; /* NULL while it has no memory */
  DLDevice device;
  Cell cells[]; /* and then their shapes */
} State;

static void release_block(const State* state, Block* block) {
  if (block->data && !was_opened_before_fork(state->devices)) state->devices->driver->release(state->device.device_id, block->data);
  *block = (Block){NULL, 0};
}

/* Its contents are lost if it has to grow. */
static int reserve_block(const State* state, Block* block, size_t bytes) {
  if (bytes <= block->bytes) return 0;
  release_block(state, block);
  bytes = (bytes + 255) & ~(size_t)255;
  void* data = NULL;
  if (allocate_on(state->devices, state->device.device_id, bytes, &data) != 0) return -1;
  return *block = (Block){data, bytes}, 0;
}

static int copy_between(const State* state, Block to, size_t to_offset, Block from, size_t from_offset, size_t bytes) {
  return bytes ? copy_bytes(state->device, to.data, to_offset, from.data, from_offset, bytes) : 0;
}

static void clear_state(State* state) {
  for (int32_t i = 0; i < state->model->num_cells; ++i) {
    release_block(state, &state->cells[i].block);
    release_block(state, &state->cells[i].spare);
  }
  state->is_started = false;
}

static void delete_state(void* object, int flags) {
  if (flags & kTVMFFIObjectDeleterFlagBitMaskStrong) clear_state(object);
  delete_plain_object(object, flags);
}

static bool is_state(const void* object) { return object && ((const TVMFFIObject*)object)->deleter == delete_state; }

/* The state in a packed argument, or NULL. One of another library does not count. */
static State* state_in(const TVMFFIAny* value) {
  return value->type_index == kTVMFFIObject && is_state(value->v_ptr) ? value->v_ptr : NULL;
}

/* Raises if it gives NULL. */
static State* new_state(const TbhEntry* entry) {
  const TbhModel* model = entry->routes->num_levels ? entry->routes->levels->variants->model : NULL;
  if (!model || !model->num_cells) {
    return tbh_raise("ValueError", "%s has no state: pair its inputs and outputs with the key `state`", entry->name), NULL;
  }
  size_t count = (size_t)model->num_cells, axes = 0;
  for (size_t i = 0; i < count; ++i) axes += (size_t)model->cells[i].ndim;
  State* state = (State*)new_object(kTVMFFIObject, sizeof *state + count * sizeof(Cell) + 2 * axes * sizeof(int64_t));
  if (!state) return NULL;
  tbh_pin_library();
  state->object.deleter = delete_state, state->entry = entry, state->model = model;
  int64_t* room = (int64_t*)(state->cells + count);
  for (size_t i = 0; i < count; room += 2 * model->cells[i++].ndim) {
    state->cells[i].shape = room, state->cells[i].next_shape = room + model->cells[i].ndim;
  }
  return state;
}

/* Any number of threads may read a state, or one may change it. */
static int take_state(State* state, bool changes) {
  if (!is_state(state)) return tbh_raise("TypeError", "that is not a state of this module");
  for (uint32_t users; (users = tbh_load_word(&state->users)) != CHANGING && !(changes && users);) {
    if (tbh_replace_word(&state->users, users, changes ? CHANGING : users + 1)) return 0;
  }
  return tbh_raise("RuntimeError", "the state is in use by another thread: give each its own");
}

static int leave_state(State* state, int status) {
  tbh_add_word(&state->users, tbh_load_word(&state->users) == CHANGING ? 1 : -1);
  return status;
}

/* What the cell held when the call began. */
static DLTensor tensor_in(const State* state, int32_t number) {
  const TbhCell* type = &state->model->cells[number];
  const Cell* cell = &state->cells[number];
  return (DLTensor){cell->block.data, state->device, type->ndim, type->dtype, cell->shape, NULL, 0};
}

static size_t bytes_in(const State* state, int32_t number) {
  DLTensor tensor = tensor_in(state, number);
  return (size_t)byte_count(&tensor);
}

/* After this, a device has found any bad index, and work on any stream may use the state. */
static int wait_for_state(const State* state) {
  if (state->device.device_type == kDLCPU) return 0;
  const TbhDriver* driver = state->devices->driver;
  for (int32_t i = 0; i < state->model->num_cells; ++i) {
    const void* data = state->cells[i].block.data ? state->cells[i].block.data : state->cells[i].spare.data;
    uint32_t word;
    if (data) return after_wait(driver, state->device, read_in_call(driver, state->device.device_id, &word, data, sizeof word));
  }
  return synchronize(state->device);
}

/* Takes the state of a model's call. Raises if it gives NULL. */
static State* begin_changes(const Call* call, const TVMFFIAny* argument) {
  State* state = state_in(argument);
  if (!state || state->entry != call->entry) {
    tbh_raise("TypeError", "argument 'state' must come from this module's new_state(\"%s\")%s%s", call->entry->name,
              state ? ", but is a state of " : "", state ? state->entry->name : "");
    return NULL;
  }
  if (take_state(state, true) != 0) return NULL;
  if (!state->is_started) {
    state->device = call->device;
    if ((state->devices = open_device(call->device))) return state;
  } else if (state->device.device_type != call->device.device_type || state->device.device_id != call->device.device_id) {
    tbh_raise("ValueError", "the state is on %s, but this call is on %s: reset it, or use another",
              device_phrase(state->device).text, device_phrase(call->device).text);
  } else {
    return state;
  }
  return leave_state(state, 0), NULL;
}

/* `tensor` has the shape that the call needs, which a new state takes. It gets the cell's data. */
static int load_cell(State* state, int32_t number, DLTensor* tensor) {
  Cell* cell = &state->cells[number];
  for (int32_t axis = 0; axis < tensor->ndim; ++axis) {
    if (state->is_started && cell->shape[axis] != tensor->shape[axis]) {
      return tbh_raise("ValueError", "the state's '%s' has an axis of size %lld, but this call needs %lld: reset it, or use another",
                       state->model->cells[number].name, (long long)cell->shape[axis], (long long)tensor->shape[axis]);
    }
    cell->shape[axis] = tensor->shape[axis];
  }
  size_t bytes = (size_t)byte_count(tensor);
  if (!bytes) return 0;
  if (reserve_block(state, &cell->block, bytes) != 0) return -1;
  tensor->data = cell->block.data;
  return state->is_started ? 0 : state->devices->driver->fill(state->device.device_id, tensor->data, 0, 0, bytes);
}

/* The cell's next value is its first `keep` rows, and then `rows`. `next` describes it.
 * With `may_overwrite`, no later step reads the value from before the call. */
static int splice_cell(State* state, int32_t number, int64_t keep, const DLTensor* rows, bool may_overwrite, DLTensor* next) {
  Cell* cell = &state->cells[number];
  *next = tensor_in(state, number);
  next->shape = memcpy(cell->next_shape, rows->shape, (size_t)rows->ndim * sizeof(int64_t));
  if (keep) next->shape[0] += keep;
  size_t old = bytes_in(state, number), total = (size_t)byte_count(next), added = (size_t)byte_count(rows), kept = total - added;
  if (kept > old) return tbh_raise("ValueError", "with these arguments a tensor does not fit its memory");
  size_t dropped = old - kept;
  bool fits = total <= cell->block.bytes, is_in_place = fits && (!dropped || (may_overwrite && dropped < kept));
  bool is_cache = state->model->cells[number].kind == TBH_CELL_CACHE;
  if (reserve_block(state, &cell->spare, is_in_place ? dropped : !is_cache ? total : fits ? cell->block.bytes : 2 * total) != 0) return -1;
  if (copy_between(state, cell->spare, 0, cell->block, is_in_place ? kept : 0, is_in_place ? dropped : kept) != 0) return -1;
  cell->change = is_in_place ? IN_PLACE : IN_SPARE, cell->kept = kept, cell->saved = dropped;
  next->data = !total ? NULL : is_in_place ? cell->block.data : cell->spare.data;
  return added ? copy_run(state->device, next, (int64_t)kept, rows, 0, added) : 0;
}

static void commit_cell(State* state, int32_t number) {
  Cell* cell = &state->cells[number];
  memcpy(cell->shape, cell->next_shape, (size_t)state->model->cells[number].ndim * sizeof(int64_t));
  if (cell->change == IN_PLACE) return;
  Block old = cell->block;
  cell->block = cell->spare, cell->spare = old;
  if (cell->spare.bytes < cell->block.bytes) release_block(state, &cell->spare);
}

/* Ends a call that gave `status`. */
static int end_changes(State* state, int status) {
  if (status == 0) status = wait_for_state(state);
  for (int32_t i = 0; i < state->model->num_cells; ++i) {
    Cell* cell = &state->cells[i];
    if (status == 0 && cell->change != UNCHANGED) commit_cell(state, i);
    if (status != 0 && cell->change == IN_PLACE) copy_between(state, cell->block, cell->kept, cell->spare, 0, cell->saved);
    cell->change = UNCHANGED;
  }
  if (status != 0 && state->device.device_type != kDLCPU) {
    TbhError error = thread_state()->error;
    wait_for_state(state); /* or a fault of this call would fail the next */
    drop_raised_error();
    if (status == -1) tbh_raise(error.kind, "%s", error.message);
  }
  if (status == 0) state->is_started = true;
  if (!state->is_started) clear_state(state);
  return leave_state(state, status);
}

static int reset_state(State* state) {
  if (take_state(state, true) != 0) return -1;
  return clear_state(state), leave_state(state, 0);
}

static int fill_copy(State* copy, const State* state) {
  if (!state->is_started) return 0;
  copy->device = state->device, copy->is_started = true;
  if (!(copy->devices = open_device(state->device))) return -1;
  for (int32_t i = 0; i < state->model->num_cells; ++i) {
    const Cell* cell = &state->cells[i];
    memcpy(copy->cells[i].shape, cell->shape, (size_t)state->model->cells[i].ndim * sizeof(int64_t));
    if (reserve_block(copy, &copy->cells[i].block, cell->block.bytes) != 0) return -1;
    if (copy_between(copy, copy->cells[i].block, 0, cell->block, 0, bytes_in(state, i)) != 0) return -1;
  }
  return wait_for_state(copy);
}

/* Raises if it gives NULL. */
static State* copy_state(State* state) {
  if (take_state(state, false) != 0) return NULL;
  State* copy = new_state(state->entry);
  if (copy && fill_copy(copy, state) != 0) release_object(copy), copy = NULL;
  return leave_state(state, 0), copy;
}

/* That of its longest cache. */
static int64_t length_of(const State* state) {
  int64_t length = 0;
  for (int32_t i = 0; state->is_started && i < state->model->num_cells; ++i) {
    if (state->model->cells[i].kind == TBH_CELL_CACHE && state->cells[i].shape[0] > length) length = state->cells[i].shape[0];
  }
  return length;
}

static int read_length(State* state, int64_t* length) {
  if (take_state(state, false) != 0) return -1;
  return *length = length_of(state), leave_state(state, 0);
}

static int check_truncation(const State* state, int64_t length) {
  int64_t own = length_of(state);
  for (int32_t i = 0; i < state->model->num_cells; ++i) {
    const TbhCell* type = &state->model->cells[i];
    if (type->kind == TBH_CELL_RECURRENT) {
      return tbh_raise("ValueError", "truncate(): each call replaces '%s', so its earlier values are gone: keep a copy() to go back to",
                       type->name);
    }
    if (type->kind == TBH_CELL_CACHE && state->is_started && state->cells[i].shape[0] != own) {
      return tbh_raise("ValueError", "truncate(): the caches differ in length: keep a copy() to go back to");
    }
  }
  if (length >= 0 && length <= own) return 0;
  return tbh_raise("ValueError", "truncate(): the length must be from 0 to %lld, not %lld", (long long)own, (long long)length);
}

static int truncate_state(State* state, int64_t length) {
  if (take_state(state, true) != 0) return -1;
  int status = check_truncation(state, length);
  for (int32_t i = 0; status == 0 && i < state->model->num_cells; ++i) {
    if (state->model->cells[i].kind == TBH_CELL_CACHE) state->cells[i].shape[0] = length;
  }
  return leave_state(state, status);
}
