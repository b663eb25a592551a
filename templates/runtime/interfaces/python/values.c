/* Python's objects as a packed function's arguments, and its results as Python's objects. */
#include <stdlib.h>
#include <string.h>

#include "core/call.h"
#include "cpython.h"

static struct {
  PYTHON_FUNCTIONS(DECLARE_POINTER)
} py;

#define TENSOR_CAPSULE "tvm_buildhook.tensor" /* it holds a reference to a tensor object, or to a state */
#define MOST_TYPES 48
#define FEW_AXES 8

/* How to read the objects of one type. support/library.py has the same order. */
typedef enum {
  FORM_NONE,
  FORM_BOOL,
  FORM_INT,
  FORM_FLOAT,
  FORM_NUMPY,
  FORM_OWN,      /* its attribute `_handle` is a TENSOR_CAPSULE */
  FORM_TVM_FFI,  /* its method `__chandle__` gives the address of a tensor object */
  FORM_TORCH,    /* through DLPack's table of C functions, where PyTorch's own state allows it */
  /* The rest come only from the support package. */
  FORM_CAPSULE, /* DLPack's, or a TENSOR_CAPSULE */
  FORM_TEXT,
  FORM_RAW, /* a pair of a type index and a value */
} Form;

typedef struct {
  PyObject* type;
  Form form;
  PyObject* framework; /* makes the results of a call whose first tensor is of this type. It may be None. */
  const DLPackExchangeAPI* exchange;
} TypeRow;

typedef struct {
  PyObject *scalar_type, *descr;
  DLDataType dtype;
} DtypeRow;

/* One module's tables. Rows are only added, under a lock of the support package's, and nothing is ever freed. */
typedef struct {
  PyObject *library, *none;
  uint32_t num_types, num_dtypes, keeps_gil;
  TypeRow types[MOST_TYPES];
  DtypeRow dtypes[MOST_TYPES]; /* NumPy's */
  size_t header_bytes;         /* of any object */
  NumpyNewArray new_array;
  struct {
    PyObject *general, *handle, *chandle, *requires_grad, *is_neg, *new_empty, *observers, *can_return, *is_grad_enabled,
        *increment_version, *dtype, *new_on_cpu, *data_ptr, *tensor;
  } names;
} Tables;

/* What is kept of an argument or a result while a call runs. */
typedef struct {
  const TypeRow* row;
  DLTensor tensor;
  int64_t axes[FEW_AXES]; /* room for its strides or its shape */
  bool is_read_only;
  PyObject *owned, *source; /* a result that Python made, and what keeps `tensor` valid if that does not */
} Held;

static const TypeRow* row_of(Tables* tables, PyObject* object) {
  PyObject* type = py.PyObject_Type(object);
  py.Py_DecRef(type);
  for (uint32_t i = 0, count = tbh_load_word(&tables->num_types); i < count; ++i) {
    if (tables->types[i].type == type) return &tables->types[i];
  }
  return NULL;
}

static void* python_body(const Tables* tables, PyObject* object) { return (char*)object + tables->header_bytes; }

static const DtypeRow* dtype_row_of(Tables* tables, const NumpyDescr* descr) {
  for (uint32_t i = 0, count = tbh_load_word(&tables->num_dtypes); descr->byte_order != '>' && i < count; ++i) {
    if (tables->dtypes[i].scalar_type == descr->scalar_type) return &tables->dtypes[i];
  }
  return NULL;
}

static bool read_numpy(Tables* tables, PyObject* object, Held* held) {
  const NumpyArray* array = python_body(tables, object);
  const DtypeRow* row = dtype_row_of(tables, python_body(tables, array->descr));
  if (!row) return false;
  held->tensor = (DLTensor){array->data, {kDLCPU, 0}, array->ndim, row->dtype, (int64_t*)array->shape, NULL, 0};
  held->is_read_only = !(array->flags & NUMPY_WRITEABLE);
  if (array->flags & NUMPY_C_CONTIGUOUS) return true;
  if (array->ndim > FEW_AXES) return false;
  for (int axis = 0; axis < array->ndim; ++axis) {
    if (array->strides[axis] % element_bytes(&held->tensor) && array->shape[axis] != 1) return false;
    held->axes[axis] = array->strides[axis] / element_bytes(&held->tensor);
  }
  return held->tensor.strides = held->axes, true;
}

static bool read_capsule(PyObject* capsule, Held* held, TVMFFIAny* value) {
  if (py.PyCapsule_IsValid(capsule, TENSOR_CAPSULE)) {
    return *value = object_value(py.PyCapsule_GetPointer(capsule, TENSOR_CAPSULE)), true;
  }
  if (py.PyCapsule_IsValid(capsule, "dltensor_versioned")) {
    const DLManagedTensorVersioned* exported = py.PyCapsule_GetPointer(capsule, "dltensor_versioned");
    if (exported->version.major != 1) return false;
    held->is_read_only = exported->flags & DLPACK_FLAG_BITMASK_READ_ONLY;
    return held->tensor = exported->dl_tensor, true;
  }
  const DLManagedTensor* exported = py.PyCapsule_GetPointer(capsule, "dltensor");
  return exported && (held->tensor = exported->dl_tensor, true);
}

/* The value borrows from the object and from `held`. If this gives false, Python may hold an error. */
static bool read_value(Tables* tables, PyObject* object, Held* held, TVMFFIAny* value) {
  *value = (TVMFFIAny){.type_index = kTVMFFIDLTensorPtr, .v_ptr = &held->tensor};
  held->is_read_only = false;
  switch (held->row->form) {
    case FORM_NONE:
      return *value = (TVMFFIAny){0}, true;
    case FORM_BOOL:
      return return_integer(kTVMFFIBool, py.PyObject_IsTrue(object), value), true;
    case FORM_INT:
      return_integer(kTVMFFIInt, py.PyLong_AsLongLong(object), value);
      return value->v_int64 != -1 || !py.PyErr_Occurred();
    case FORM_FLOAT:
      *value = (TVMFFIAny){.type_index = kTVMFFIFloat, .v_float64 = py.PyFloat_AsDouble(object)};
      return value->v_float64 != -1 || !py.PyErr_Occurred();
    case FORM_NUMPY:
      return read_numpy(tables, object, held);
    case FORM_OWN: {
      PyObject* capsule = py.PyObject_GetAttr(object, tables->names.handle);
      py.Py_DecRef(capsule); /* the tensor keeps it */
      return capsule && read_capsule(capsule, held, value);
    }
    case FORM_TVM_FFI: {
      PyObject* address = py.PyObject_VectorcallMethod(tables->names.chandle, &object, 1, NULL);
      void* tensor = address ? py.PyLong_AsVoidPtr(address) : NULL;
      return py.Py_DecRef(address), tensor && (*value = object_value(tensor), true);
    }
    case FORM_TORCH:
      return held->row->exchange->dltensor_from_py_object_no_sync(object, &held->tensor) == 0;
    case FORM_CAPSULE:
      return read_capsule(object, held, value);
    case FORM_TEXT:
      *value = (TVMFFIAny){.type_index = kTVMFFIRawStr, .v_c_str = py.PyUnicode_AsUTF8AndSize(object, NULL)};
      return value->v_c_str != NULL;
    default:
      return_integer((int32_t)py.PyLong_AsLongLong(py.PyTuple_GetItem(object, 0)),
                     py.PyLong_AsLongLong(py.PyTuple_GetItem(object, 1)), value);
      return !py.PyErr_Occurred();
  }
}

/* Reads what the support package has prepared. */
static int read_prepared(Tables* tables, PyObject* object, Held* held, TVMFFIAny* value) {
  if ((held->row = row_of(tables, object)) && read_value(tables, object, held, value)) return 0;
  return py.PyErr_Occurred() ? HELD_BY_PYTHON : tbh_raise("TypeError", "an argument is in a form that cannot be read");
}

/* Hands a failure over to Python. Gives NULL. */
static PyObject* fail(const Tables* tables, int status) {
  if (status == HELD_BY_PYTHON) return NULL;
  const TbhError* error = take_error();
  PyObject* message = py.PyUnicode_DecodeUTF8(error->message, (Py_ssize_t)strlen(error->message), "replace");
  PyObject* type = message ? py.PyObject_CallMethod(tables->library, "error_type", "s", error->kind) : NULL;
  if (type) py.PyErr_SetObject(type, message);
  py.Py_DecRef(type), py.Py_DecRef(message);
  return NULL;
}

static PyObject* new_reference(PyObject* object) { return py.Py_IncRef(object), object; }

static PyObject* tuple_of_integers(const int64_t* values, int32_t count) {
  PyObject* tuple = py.PyTuple_New(count);
  for (int32_t i = 0; tuple && i < count; ++i) {
    PyObject* item = py.PyLong_FromLongLong(values[i]);
    if (!item) return py.Py_DecRef(tuple), NULL;
    py.PyTuple_SetItem(tuple, i, item);
  }
  return tuple;
}

/* Calls the method `name` of the first of `arguments`, and drops the others. One that is NULL is a failure. */
static PyObject* call_and_drop(PyObject* name, PyObject** arguments, size_t count) {
  PyObject* result = py.PyErr_Occurred() ? NULL : py.PyObject_VectorcallMethod(name, arguments, count, NULL);
  while (--count) py.Py_DecRef(arguments[count]);
  return result;
}

static void delete_tensor_capsule(PyObject* capsule) { release_object(py.PyCapsule_GetPointer(capsule, TENSOR_CAPSULE)); }

/* A tensor becomes one of the support package's, and a state a capsule. The value keeps its own reference. */
static PyObject* to_python(const Tables* tables, const TVMFFIAny* value) {
  const TVMFFIByteArray* text;
  PyObject* capsule;
  switch (value->type_index) {
    case kTVMFFIBool:
      return py.PyBool_FromLong(value->v_int64 != 0);
    case kTVMFFIInt:
    case kTVMFFIOpaquePtr:
      return py.PyLong_FromLongLong(value->v_int64);
    case kTVMFFIFloat:
      return py.Py_BuildValue("d", value->v_float64);
    case kTVMFFIStr:
      return text = object_body(value->v_obj), py.PyUnicode_DecodeUTF8(text->data, (Py_ssize_t)text->size, "replace");
    case kTVMFFIBytes:
      return text = object_body(value->v_obj), py.PyBytes_FromStringAndSize(text->data, (Py_ssize_t)text->size);
    case kTVMFFIObject:
    case kTVMFFITensor:
      if (!(capsule = py.PyCapsule_New(value->v_obj, TENSOR_CAPSULE, delete_tensor_capsule))) return NULL;
      retain_object(value->v_obj);
      if (value->type_index == kTVMFFIObject) return capsule;
      return call_and_drop(tables->names.tensor, (PyObject*[]){tables->library, capsule}, 2);
    default:
      return new_reference(tables->none);
  }
}
