/* What the binding uses of CPython and of NumPy. It links neither, and finds the functions when it is set up.
 *
 * Objects are opaque here, so one library serves every CPython from 3.10, free-threaded ones too.
 */
#ifndef TBH_CPYTHON_H_
#define TBH_CPYTHON_H_

#include <stddef.h>
#include <stdint.h>

typedef struct PyObject PyObject;
typedef intptr_t Py_ssize_t;

#define METH_FASTCALL 0x80

typedef struct {
  const char* name;
  PyObject* (*function)(PyObject* self, PyObject* const* args, Py_ssize_t count);
  int flags;
  const char* doc;
} PyMethodDef;

#define PYTHON_FUNCTIONS(X)                                                                  \
  X(void, Py_IncRef, PyObject*)                                                              \
  X(void, Py_DecRef, PyObject*)                                                              \
  X(PyObject*, Py_BuildValue, const char*, ...)                                              \
  X(PyObject*, PyObject_Type, PyObject*)                                                     \
  X(PyObject*, PyObject_GetAttr, PyObject*, PyObject*)                                       \
  X(int, PyObject_IsTrue, PyObject*)                                                         \
  X(PyObject*, PyObject_CallNoArgs, PyObject*)                                               \
  X(PyObject*, PyObject_CallObject, PyObject*, PyObject*)                                    \
  X(PyObject*, PyObject_CallMethod, PyObject*, const char*, const char*, ...)                \
  X(PyObject*, PyObject_VectorcallMethod, PyObject*, PyObject* const*, size_t, PyObject*)    \
  X(PyObject*, PyCFunction_NewEx, PyMethodDef*, PyObject*, PyObject*)                        \
  X(PyObject*, PyBool_FromLong, long)                                                        \
  X(PyObject*, PyLong_FromLongLong, long long)                                               \
  X(long long, PyLong_AsLongLong, PyObject*)                                                 \
  X(void*, PyLong_AsVoidPtr, PyObject*)                                                      \
  X(double, PyFloat_AsDouble, PyObject*)                                                     \
  X(PyObject*, PyBytes_FromStringAndSize, const char*, Py_ssize_t)                           \
  X(PyObject*, PyUnicode_DecodeUTF8, const char*, Py_ssize_t, const char*)                   \
  X(PyObject*, PyUnicode_InternFromString, const char*)                                      \
  X(const char*, PyUnicode_AsUTF8AndSize, PyObject*, Py_ssize_t*)                            \
  X(PyObject*, PyTuple_New, Py_ssize_t)                                                      \
  X(Py_ssize_t, PyTuple_Size, PyObject*)                                                     \
  X(PyObject*, PyTuple_GetItem, PyObject*, Py_ssize_t)                                       \
  X(int, PyTuple_SetItem, PyObject*, Py_ssize_t, PyObject*)                                  \
  X(PyObject*, PyCapsule_New, void*, const char*, void (*)(PyObject*))                       \
  X(void*, PyCapsule_GetPointer, PyObject*, const char*)                                     \
  X(int, PyCapsule_IsValid, PyObject*, const char*)                                          \
  X(PyObject*, PyErr_Occurred, void)                                                         \
  X(void, PyErr_Clear, void)                                                                 \
  X(void, PyErr_SetObject, PyObject*, PyObject*)                                             \
  X(int, PyErr_CheckSignals, void)                                                           \
  X(void*, PyEval_SaveThread, void)                                                          \
  X(void, PyEval_RestoreThread, void*)

/* NumPy's binary interface, which is the same in its versions 1 and 2. Each struct follows Python's object header. */
#define NUMPY_ABI_VERSION_SLOT 0
#define NUMPY_NEW_FROM_DESCR_SLOT 94
#define NUMPY_NEWEST_ABI 2
#define NUMPY_C_CONTIGUOUS 0x1
#define NUMPY_WRITEABLE 0x400

typedef struct {
  void* data;
  int ndim;
  Py_ssize_t *shape, *strides;
  PyObject *base, *descr;
  int flags;
} NumpyArray;

typedef struct {
  PyObject* scalar_type;
  char kind, type, byte_order;
} NumpyDescr;

typedef PyObject* (*NumpyNewArray)(PyObject* type, PyObject* descr, int ndim, const Py_ssize_t* shape, const Py_ssize_t* strides,
                                   void* data, int flags, PyObject* base);

#endif
