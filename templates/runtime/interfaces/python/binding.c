/* The library's binding for Python. templates/python/support/ is its other half, and the only caller of what is here.
 *
 * ctypes opens the library and calls tvm_buildhook_bind, which gives built-in functions. So it is no extension module,
 * and a wheel needs no tag for a version of Python.
 */
#include "core/call.h"
#include "cpython.h"

static Tables* tables_of(PyObject* self) { return ((Bound*)py.PyCapsule_GetPointer(self, NULL))->tables; }

static PyObject* bind_functions(Bound bound, PyMethodDef* functions, Py_ssize_t count) {
  Bound* kept = malloc(sizeof *kept);
  if (!kept) return fail(bound.tables, raise_no_memory());
  *kept = bound;
  PyObject *self = py.PyCapsule_New(kept, NULL, NULL), *bound_functions = self ? py.PyTuple_New(count) : NULL;
  for (Py_ssize_t i = 0; bound_functions && i < count; ++i) {
    py.PyTuple_SetItem(bound_functions, i, py.PyCFunction_NewEx(&functions[i], self, NULL));
  }
  py.Py_DecRef(self);
  return bound_functions;
}

/* bind_entry(name, entry) gives its `call` and its `run`. */
static PyObject* python_bind_entry(PyObject* self, PyObject* const* args, Py_ssize_t count) {
  static PyMethodDef functions[] = {{"call", python_call, METH_FASTCALL, NULL}, {"run", python_run, METH_FASTCALL, NULL}};
  TVMFFIAny name = {.type_index = kTVMFFIRawStr, .v_c_str = py.PyUnicode_AsUTF8AndSize(args[0], NULL)};
  const TbhEntry* entry = find_entry(&name);
  if ((void)count, !entry) return fail(tables_of(self), -1);
  return bind_functions((Bound){tables_of(self), entry, new_reference(args[1]), {0}}, functions, 2);
}

/* add_type(type, form, framework, capsule of C functions or None) says whether the binding can read that type now. */
static PyObject* python_add_type(PyObject* self, PyObject* const* args, Py_ssize_t count) {
  Tables* tables = ((void)count, tables_of(self));
  TypeRow row = {args[0], (Form)py.PyLong_AsLongLong(args[1]), args[2], NULL};
  bool fits = tables->num_types < MOST_TYPES;
  if (row.form == FORM_NUMPY) {
    const uintptr_t* functions = py.PyCapsule_GetPointer(args[3], NULL);
    fits = fits && functions && ((unsigned (*)(void))functions[NUMPY_ABI_VERSION_SLOT])() >> 24 <= NUMPY_NEWEST_ABI;
    if (fits) tables->new_array = (NumpyNewArray)functions[NUMPY_NEW_FROM_DESCR_SLOT];
  } else if (row.form == FORM_TORCH) {
    row.exchange = py.PyCapsule_GetPointer(args[3], "dlpack_exchange_api");
    fits = fits && row.exchange && row.exchange->header.version.major == 1 && row.exchange->dltensor_from_py_object_no_sync;
  }
  py.PyErr_Clear();
  if (fits) {
    py.Py_IncRef(row.type), py.Py_IncRef(row.framework);
    tables->types[tables->num_types] = row;
    tbh_add_word(&tables->num_types, 1);
  }
  return py.PyBool_FromLong(fits);
}

/* add_dtype(NumPy's dtype, our name for it) says whether the binding can read arrays of that dtype now. */
static PyObject* python_add_dtype(PyObject* self, PyObject* const* args, Py_ssize_t count) {
  Tables* tables = ((void)count, tables_of(self));
  TVMFFIAny name = {.type_index = kTVMFFIRawStr, .v_c_str = py.PyUnicode_AsUTF8AndSize(args[1], NULL)};
  DtypeRow row = {((NumpyDescr*)python_body(tables, args[0]))->scalar_type, args[0], {0}};
  bool fits = tables->num_dtypes < MOST_TYPES && tbh_read_dtype(&name, &row.dtype) == 0 && row.dtype.bits % 8 == 0;
  drop_raised_error();
  if (fits) {
    py.Py_IncRef(row.descr);
    tables->dtypes[tables->num_dtypes] = row;
    tbh_add_word(&tables->num_dtypes, 1);
  }
  return py.PyBool_FromLong(fits);
}

/* request(name, *values), as requests.c lists them. */
static PyObject* python_request(PyObject* self, PyObject* const* objects, Py_ssize_t count) {
  Tables* tables = tables_of(self);
  Held* held = malloc((size_t)count * (sizeof(Held) + sizeof(TVMFFIAny)));
  if (!held) return fail(tables, raise_no_memory());
  TVMFFIAny *args = (TVMFFIAny*)(held + count), value = {0};
  int status = 0;
  for (Py_ssize_t i = 0; status == 0 && i < count; ++i) status = read_prepared(tables, objects[i], &held[i], &args[i]);
  if (status == 0) {
    void* thread = release_gil(tables);
    status = serve_request(NULL, args, (int32_t)count, &value);
    if (thread) py.PyEval_RestoreThread(thread);
  }
  free(held);
  PyObject* result = status == 0 ? to_python(tables, &value) : fail(tables, status);
  return release_value(&value), result;
}

/* describe(tensor) gives the fields of support/tensors.py's Layout. */
static PyObject* python_describe(PyObject* self, PyObject* const* args, Py_ssize_t count) {
  Tables* tables = ((void)count, tables_of(self));
  Held held;
  TVMFFIAny value;
  int status = read_prepared(tables, args[0], &held, &value);
  if (status != 0) return fail(tables, status);
  const DLTensor* tensor = tensor_of(&value);
  if (!tensor) return fail(tables, tbh_raise("TypeError", "%s is no tensor", kind_of(&value)));
  PyObject* strides = tensor->strides ? tuple_of_integers(tensor->strides, tensor->ndim) : new_reference(tables->none);
  return py.Py_BuildValue("NNsii(ii)K", tuple_of_integers(tensor->shape, tensor->ndim), strides, dtype_phrase(tensor->dtype).text,
                          tensor->dtype.bits, tensor->dtype.lanes, (int)tensor->device.device_type, (int)tensor->device.device_id,
                          (unsigned long long)(uintptr_t)first_element(tensor));
}

/* A consumer renames the capsule that it takes over. */
static void delete_unused_export(PyObject* capsule) {
  if (py.PyCapsule_IsValid(capsule, "dltensor")) delete_export(py.PyCapsule_GetPointer(capsule, "dltensor"));
  if (py.PyCapsule_IsValid(capsule, "dltensor_versioned")) {
    delete_versioned_export(py.PyCapsule_GetPointer(capsule, "dltensor_versioned"));
  }
}

/* export(a tensor's handle, DLPack's flags or None for its old form) gives DLPack's capsule. */
static PyObject* python_export(PyObject* self, PyObject* const* args, Py_ssize_t count) {
  Tables* tables = ((void)count, tables_of(self));
  bool is_versioned = args[1] != tables->none;
  uint64_t flags = is_versioned ? (uint64_t)py.PyLong_AsLongLong(args[1]) : 0;
  void* exported = export_tensor(py.PyCapsule_GetPointer(args[0], TENSOR_CAPSULE), is_versioned, flags);
  if (!exported) return fail(tables, -1);
  return py.PyCapsule_New(exported, is_versioned ? "dltensor_versioned" : "dltensor", delete_unused_export);
}

/* keep_gil() has later calls keep it. */
static PyObject* python_keep_gil(PyObject* self, PyObject* const* args, Py_ssize_t count) {
  (void)args, (void)count;
  tbh_store_word(&tables_of(self)->keeps_gil, 1);
  return new_reference(tables_of(self)->none);
}

/* Python has no name for it. */
static PyObject* capsule_type(void* any_pointer) {
  PyObject *capsule = py.PyCapsule_New(any_pointer, NULL, NULL), *type = py.PyObject_Type(capsule);
  return py.Py_DecRef(capsule), type;
}

#define PYTHON_NAME(result, name, ...) #name,
#define FUNCTION(name) {#name, python_##name, METH_FASTCALL, NULL}

/* `python` is the handle of the library that has Python's functions. Gives NULL, with no error, if that lacks one. */
TBH_EXPORT PyObject* tvm_buildhook_bind(void* python, PyObject* library, size_t header_bytes) {
  static const char* const names[] = {PYTHON_FUNCTIONS(PYTHON_NAME)};
  static PyMethodDef functions[] = {FUNCTION(bind_entry), FUNCTION(add_type), FUNCTION(add_dtype), FUNCTION(request),
                                    FUNCTION(describe),   FUNCTION(export),   FUNCTION(keep_gil)};
  Tables* tables = find_symbols(python, names, sizeof names / sizeof *names, &py) ? NULL : calloc(1, sizeof *tables);
  if (!tables) return NULL;
  tables->library = new_reference(library), tables->none = py.Py_BuildValue(""), tables->header_bytes = header_bytes;
#define INTERN(name) tables->names.name = py.PyUnicode_InternFromString(#name)
  INTERN(general), INTERN(requires_grad), INTERN(is_neg), INTERN(new_empty), INTERN(observers), INTERN(can_return);
  INTERN(is_grad_enabled), INTERN(increment_version), INTERN(dtype), INTERN(new_on_cpu), INTERN(data_ptr), INTERN(tensor);
  tables->names.handle = py.PyUnicode_InternFromString("_handle");
  tables->names.chandle = py.PyUnicode_InternFromString("__chandle__");
  tables->types[tables->num_types++] = (TypeRow){capsule_type(tables), FORM_CAPSULE, tables->none, NULL};
  return bind_functions((Bound){.tables = tables}, functions, sizeof functions / sizeof *functions);
}
