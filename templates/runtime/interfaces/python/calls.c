/* An entry's calls from Python.
 *
 * `call` takes what a user passed. If any argument needs care it runs nothing, and hands them all to the entry's method
 * `general`, which prepares them for `run`.
 */
#include "core/call.h"
#include "cpython.h"

/* The call that made an entry's last result for PyTorch on the CPU. To put one together takes a tenth of a small call. */
typedef struct {
  uint32_t is_busy;
  DLDataType dtype;
  int32_t ndim;
  int64_t shape[FEW_AXES];
  PyObject *function, *arguments;
} LastAllocation;

/* The `self` of each function that Python gets, in a capsule. */
typedef struct {
  Tables* tables;
  const TbhEntry* entry; /* NULL in the library's own functions */
  PyObject* python_entry;
  LastAllocation last;
} Bound;

typedef struct {
  Caller caller;
  Bound* bound;
  PyObject* const* objects;
  Held* held; /* one for each parameter */
  TVMFFIAny *args, *results;
  int32_t model;       /* the first tensor, or -1 */
  PyObject* framework; /* makes the results; if it is None they are our own tensors */
  void* thread;        /* Python's state, while this thread has let go of the GIL */
} PythonCall;

static void* release_gil(Tables* tables) { return tbh_load_word(&tables->keeps_gil) ? NULL : py.PyEval_SaveThread(); }

static void leave_python(Caller* caller) {
  PythonCall* call = (PythonCall*)caller;
  call->thread = release_gil(call->bound->tables);
}

/* Says whether it had left. */
static bool enter_python(PythonCall* call) {
  if (!call->thread) return false;
  py.PyEval_RestoreThread(call->thread);
  return call->thread = NULL, true;
}

static int check_python_signals(Caller* caller) {
  bool had_left = enter_python((PythonCall*)caller);
  int status = py.PyErr_CheckSignals() != 0 ? HELD_BY_PYTHON : 0;
  if (had_left) leave_python(caller);
  return status;
}

static PyObject* new_numpy_array(Tables* tables, PyObject* type, const DLTensor* like) {
  for (uint32_t i = 0, count = tbh_load_word(&tables->num_dtypes); i < count; ++i) {
    if (!is_same_dtype(tables->dtypes[i].dtype, like->dtype)) continue;
    return tables->new_array(type, new_reference(tables->dtypes[i].descr), like->ndim, (Py_ssize_t*)like->shape, NULL, NULL, 0, NULL);
  }
  return NULL;
}

/* NULL, with no error, while another thread is here. */
static PyObject* new_torch_tensor_on_cpu(PythonCall* call, const DLTensor* like) {
  LastAllocation* last = &call->bound->last;
  if (!tbh_replace_word(&last->is_busy, 0, 1)) return NULL;
  size_t bytes = (size_t)like->ndim * sizeof(int64_t);
  if (!last->arguments || !is_same_dtype(last->dtype, like->dtype) || last->ndim != like->ndim || memcmp(last->shape, like->shape, bytes)) {
    const Tables* tables = call->bound->tables;
    int64_t strides[FEW_AXES];
    for (int32_t axis = like->ndim; axis-- > 0;) {
      strides[axis] = axis + 1 == like->ndim ? 1 : strides[axis + 1] * (like->shape[axis + 1] ? like->shape[axis + 1] : 1);
    }
    last->dtype = like->dtype, last->ndim = like->ndim, memcpy(last->shape, like->shape, bytes);
    if (!last->function) last->function = py.PyObject_GetAttr(call->framework, tables->names.new_on_cpu);
    py.Py_DecRef(last->arguments);
    last->arguments = py.Py_BuildValue("NNN", tuple_of_integers(like->shape, like->ndim), tuple_of_integers(strides, like->ndim),
                                       py.PyObject_GetAttr(call->objects[call->model], tables->names.dtype));
  }
  PyObject* made = last->function && last->arguments ? py.PyObject_CallObject(last->function, last->arguments) : NULL;
  return tbh_store_word(&last->is_busy, 0), made;
}

/* It has the model's dtype, and from 1 to FEW_AXES axes. */
static PyObject* new_torch_tensor(PythonCall* call, const DLTensor* like) {
  if (like->device.device_type == kDLCPU) return new_torch_tensor_on_cpu(call, like);
  /* PyTorch reads sizes that are arguments of their own sooner than a tuple. */
  PyObject* arguments[1 + FEW_AXES] = {call->objects[call->model]};
  for (int32_t axis = 0; axis < like->ndim; ++axis) arguments[1 + axis] = py.PyLong_FromLongLong(like->shape[axis]);
  return call_and_drop(call->bound->tables->names.new_empty, arguments, 1 + (size_t)like->ndim);
}

/* All else is known of a new result, and PyTorch gives its address much sooner than the whole. */
static int find_data(const Tables* tables, Form form, Held* held) {
  if (form == FORM_NUMPY) return held->tensor.data = ((NumpyArray*)python_body(tables, held->owned))->data, 0;
  PyObject* address = py.PyObject_VectorcallMethod(tables->names.data_ptr, &held->owned, 1, NULL);
  if (!address) return HELD_BY_PYTHON;
  held->tensor.data = py.PyLong_AsVoidPtr(address);
  return py.Py_DecRef(address), 0;
}

/* The usual results of NumPy and PyTorch, with no code of Python's. NULL, with no error, for any other. */
static PyObject* allocate_like_model(PythonCall* call, const DLTensor* like) {
  const Held* model = &call->held[call->model];
  if (like->ndim > FEW_AXES) return NULL;
  if (model->row->form == FORM_NUMPY) return new_numpy_array(call->bound->tables, model->row->type, like);
  bool is_usual = model->row->form == FORM_TORCH && is_same_dtype(model->tensor.dtype, like->dtype);
  if (!is_usual || like->ndim == 0) return NULL;
  return new_torch_tensor(call, like);
}

static int allocate_with_gil(PythonCall* call, int32_t index, const DLTensor* like, TVMFFIAny* made) {
  Tables* tables = call->bound->tables;
  Held* held = &call->held[index];
  bool is_usual = call->model >= 0 && call->held[call->model].row->framework == call->framework;
  if (is_usual && (held->owned = allocate_like_model(call, like))) {
    held->tensor = *like;
    held->tensor.shape = memcpy(held->axes, like->shape, (size_t)like->ndim * sizeof(int64_t));
    *made = (TVMFFIAny){.type_index = kTVMFFIDLTensorPtr, .v_ptr = &held->tensor};
    return find_data(tables, call->held[call->model].row->form, held);
  }
  if (py.PyErr_Occurred()) return HELD_BY_PYTHON;
  /* It gives the array and a value to read it from, or None. */
  PyObject* pair = py.PyObject_CallMethod(call->framework, "allocate", "OiNs(ii)", call->bound->python_entry, (int)index,
                                          tuple_of_integers(like->shape, like->ndim), dtype_phrase(like->dtype).text,
                                          (int)like->device.device_type, (int)like->device.device_id);
  if (!pair) return HELD_BY_PYTHON;
  if (pair == tables->none) return py.Py_DecRef(pair), DECLINED;
  held->owned = new_reference(py.PyTuple_GetItem(pair, 0));
  held->source = pair;
  return read_prepared(tables, py.PyTuple_GetItem(pair, 1), held, made);
}

static int allocate_in_python(Caller* caller, int32_t index, const DLTensor* like, TVMFFIAny* made) {
  PythonCall* call = (PythonCall*)caller;
  if (call->framework == call->bound->tables->none) return DECLINED;
  bool had_left = enter_python(call);
  int status = allocate_with_gil(call, index, like, made);
  if (had_left) leave_python(caller);
  return status;
}

/* Calls a method, or reads an attribute, that says yes or no. An error counts as `on_error`. */
static bool truth_of(PyObject* answer, bool on_error) {
  bool is_true = answer ? py.PyObject_IsTrue(answer) == 1 : on_error;
  return py.Py_DecRef(answer), is_true;
}

static bool asks(PyObject* object, PyObject* method, bool on_error) {
  return truth_of(py.PyObject_VectorcallMethod(method, &object, 1, NULL), on_error);
}

/* The framework has a tuple of questions, each followed by the answer that it must get. */
static bool is_unobserved(const Tables* tables, PyObject* framework) {
  PyObject* observers = py.PyObject_GetAttr(framework, tables->names.observers);
  bool is_quiet = observers != NULL;
  for (Py_ssize_t i = is_quiet ? py.PyTuple_Size(observers) : 0; is_quiet && i > 0; i -= 2) {
    PyObject* answer = py.PyObject_CallNoArgs(py.PyTuple_GetItem(observers, i - 2));
    is_quiet = answer == py.PyTuple_GetItem(observers, i - 1);
    py.Py_DecRef(answer);
  }
  return py.Py_DecRef(observers), is_quiet;
}

/* DLPack says nothing of a gradient or a lazy negation, and only PyTorch copies a strided tensor quickly on a GPU. */
static bool is_plain_torch(const Tables* tables, PyObject* tensor, const Held* held) {
  if (!is_contiguous(&held->tensor) || (!held->tensor.data && element_count(&held->tensor))) return false;
  if (asks(tensor, tables->names.is_neg, true)) return false;
  return !truth_of(py.PyObject_GetAttr(tensor, tables->names.requires_grad), true) ||
         !asks(held->row->framework, tables->names.is_grad_enabled, true);
}

/* Reads a user's arguments, unless one of them needs care. */
static bool read_plain(PythonCall* call) {
  Tables* tables = call->bound->tables;
  const TbhEntry* entry = call->bound->entry;
  bool returns = false, is_torch = false;
  for (int32_t i = 0; i < entry->num_parameters; ++i) {
    const TbhParameter* parameter = &entry->parameters[i];
    Held* held = &call->held[i];
    if (!(held->row = row_of(tables, call->objects[i]))) return false;
    Form form = held->row->form;
    if (parameter->role == TBH_STATE) {
      if (form == FORM_OWN && read_value(tables, call->objects[i], held, &call->args[i])) continue;
      return false;
    }
    bool is_tensor = form >= FORM_NUMPY && form <= FORM_TORCH, is_number = form >= FORM_BOOL && form <= FORM_FLOAT;
    if (form != FORM_NONE && !(is_tensor ? TBH_IS_TENSOR(parameter) : is_number && parameter->role == TBH_SCALAR)) return false;
    returns |= form == FORM_NONE && TBH_IS_WRITTEN(parameter);
    if (is_tensor && call->model < 0) {
      call->model = i, call->framework = held->row->framework, is_torch = form == FORM_TORCH;
      if (is_torch && !is_unobserved(tables, call->framework)) return false;
    }
    if ((is_tensor && is_torch != (form == FORM_TORCH)) || !read_value(tables, call->objects[i], held, &call->args[i])) return false;
    if (form == FORM_TORCH && !is_plain_torch(tables, call->objects[i], held)) return false;
  }
  return !is_torch || !returns || truth_of(py.PyObject_GetAttr(call->framework, tables->names.can_return), false);
}

/* Dispatches, on PyTorch's stream if any tensor is PyTorch's. */
static int dispatch_from_python(PythonCall* call, CallMode mode) {
  const TbhEntry* entry = call->bound->entry;
  const Held* on_stream = NULL;
  for (int32_t i = 0; i < entry->num_parameters; ++i) {
    const Held* held = &call->held[i];
    if (held->is_read_only && TBH_IS_WRITTEN(&entry->parameters[i])) {
      return tbh_raise("ValueError", "%s(): argument '%s' is written by the kernel, but is read-only", entry->name,
                       entry->parameters[i].name);
    }
    if (held->row->form == FORM_TORCH && held->tensor.device.device_type != kDLCPU) on_stream = held;
  }
  DLDevice device = on_stream ? device_of(&on_stream->tensor) : (DLDevice){kDLCPU, 0};
  void *before = NULL, *stream = NULL;
  if (device.device_type != kDLCPU) {
    if (on_stream->row->exchange->current_work_stream(device.device_type, device.device_id, &stream) != 0) return HELD_BY_PYTHON;
    before = tbh_stream(device);
  }
  if (stream != before && set_stream(device, stream) != 0) return -1;
  int count = dispatch(entry, mode, &call->caller, call->args, entry->num_parameters, call->results);
  enter_python(call);
  if (stream != before) set_stream(device, before);
  return count;
}

/* Gives the results as a tuple, or one as it is unless `is_prepared`. A user gets several through the entry's `named`. */
static PyObject* gather_results(PythonCall* call, int count, bool is_prepared) {
  const TbhEntry* entry = call->bound->entry;
  Binding given = {entry->parameters, entry->num_parameters, call->args, entry->num_parameters};
  bool is_single = count == 1 && !is_prepared;
  PyObject *results = is_single ? NULL : py.PyTuple_New(count), *indices = is_single ? NULL : py.PyTuple_New(count);
  for (int32_t i = 0, made = 0; (is_single || (results && indices)) && made < count; ++i) {
    if (!is_result(&given, i)) continue;
    PyObject* owned = call->held[i].owned;
    PyObject* result = owned ? new_reference(owned) : to_python(call->bound->tables, &call->results[made]);
    if (is_single) return result;
    if (!result) break;
    py.PyTuple_SetItem(results, made, result);
    py.PyTuple_SetItem(indices, made++, py.PyLong_FromLongLong(i));
  }
  PyObject* gathered = py.PyErr_Occurred() ? NULL
                       : is_prepared       ? new_reference(results)
                                           : py.PyObject_CallMethod(call->bound->python_entry, "named", "OO", indices, results);
  py.Py_DecRef(results), py.Py_DecRef(indices);
  return gathered;
}

/* Tells PyTorch of the tensors that a user passed to be written. */
static bool mark_written(PythonCall* call) {
  const TbhEntry* entry = call->bound->entry;
  for (int32_t i = 0; i < entry->num_parameters; ++i) {
    if (call->args[i].type_index == kTVMFFINone || !TBH_IS_WRITTEN(&entry->parameters[i])) continue;
    PyObject* arguments[] = {call->framework, call->objects[i]};
    PyObject* nothing = py.PyObject_VectorcallMethod(call->bound->tables->names.increment_version, arguments, 2, NULL);
    if (!nothing) return false;
    py.Py_DecRef(nothing);
  }
  return true;
}

static PyObject* finish_call(PythonCall* call, CallMode mode, bool is_prepared) {
  const Tables* tables = call->bound->tables;
  int count = dispatch_from_python(call, mode);
  PyObject* result = count < 0 ? fail(tables, count) : count ? gather_results(call, count, is_prepared) : to_python(tables, call->results);
  for (int i = 0; i < count; ++i) release_value(&call->results[i]);
  bool is_torch = !is_prepared && call->model >= 0 && call->held[call->model].row->form == FORM_TORCH;
  if (result && is_torch && !mark_written(call)) py.Py_DecRef(result), result = NULL;
  return result;
}

static PyObject* call_general(const Bound* bound, PyObject* const* objects, Py_ssize_t count) {
  py.PyErr_Clear();
  PyObject** arguments = malloc(((size_t)count + 1) * sizeof *arguments);
  if (!arguments) return fail(bound->tables, raise_no_memory());
  arguments[0] = bound->python_entry;
  for (Py_ssize_t i = 0; i < count; ++i) arguments[i + 1] = objects[i];
  PyObject* result = py.PyObject_VectorcallMethod(bound->tables->names.general, arguments, (size_t)count + 1, NULL);
  return free(arguments), result;
}

static PyObject* run_prepared(PythonCall* call, CallMode mode) {
  const TbhEntry* entry = call->bound->entry;
  for (int32_t i = 0; i < entry->num_parameters; ++i) {
    int status = read_prepared(call->bound->tables, call->objects[i], &call->held[i], &call->args[i]);
    if (status != 0) return fail(call->bound->tables, status);
    if (call->model < 0 && TBH_IS_TENSOR(&entry->parameters[i]) && tensor_of(&call->args[i])) call->model = i;
  }
  return finish_call(call, mode, true);
}

/* `framework` is NULL for what a user passed. */
static PyObject* call_entry(PyObject* self, PyObject* framework, CallMode mode, PyObject* const* objects, Py_ssize_t given) {
  Bound* bound = py.PyCapsule_GetPointer(self, NULL);
  size_t count = (size_t)bound->entry->num_parameters;
  if ((size_t)given != count) return fail(bound->tables, tbh_raise("TypeError", "%s() takes %d arguments", bound->entry->name, (int)count));
  struct {
    Held held[FEW_PARAMETERS];
    TVMFFIAny values[2 * FEW_PARAMETERS + 1];
  } on_stack;
  Held* held = room_for(&on_stack, sizeof on_stack, count * sizeof(Held) + (2 * count + 1) * sizeof(TVMFFIAny));
  if (!held) return fail(bound->tables, -1);
  TVMFFIAny* args = (TVMFFIAny*)(held + count);
  PythonCall call = {{allocate_in_python, leave_python, check_python_signals}, bound, objects, held, args, args + count, -1,
                     framework ? framework : bound->tables->none, NULL};
  for (size_t i = 0; i < count; ++i) held[i].owned = held[i].source = NULL;
  PyObject* result = framework           ? run_prepared(&call, mode)
                     : read_plain(&call) ? finish_call(&call, mode, false)
                                         : call_general(bound, objects, given);
  for (size_t i = 0; i < count; ++i) {
    if (held[i].owned) py.Py_DecRef(held[i].owned), py.Py_DecRef(held[i].source);
  }
  free_room(held, &on_stack);
  return result;
}

/* call(*arguments) */
static PyObject* python_call(PyObject* self, PyObject* const* args, Py_ssize_t count) {
  return call_entry(self, NULL, PLAIN_CALL, args, count);
}

/* run(framework, copies_strided_inputs, *values) gives a tuple of the results, or else what the kernel returned. */
static PyObject* python_run(PyObject* self, PyObject* const* args, Py_ssize_t count) {
  return call_entry(self, args[0], py.PyObject_IsTrue(args[1]) ? COPYING_CALL : PLAIN_CALL, args + 2, count - 2);
}
