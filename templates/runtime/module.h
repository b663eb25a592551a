/* What a module's generated C and the runtime know of each other. The rest of the runtime is static. */
#ifndef TBH_MODULE_H_
#define TBH_MODULE_H_

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <tvm/ffi/c_api.h>

/* TBH_PREFIX keeps the hidden symbols of static libraries apart. A shared library needs none. */
#ifndef TBH_PREFIX
#define TBH_PREFIX
#endif
#define TBH_PASTE_(prefix, name) prefix##name
#define TBH_PASTE(prefix, name) TBH_PASTE_(prefix, name)
#define TBH_NAME(name) TBH_PASTE(TBH_PREFIX, name)
/* A function of api/. The generated tables export it as <module>_<name>, and the module's header declares it so. */
#define TBH_API(name) TBH_NAME(tbh_api_##name)

#ifdef _WIN32
#define TBH_HIDDEN
#ifdef TBH_SYSTEM_LIB
#define TBH_EXPORT /* one dllexport would stop MinGW from exporting the rest of the user's DLL */
#else
#define TBH_EXPORT __declspec(dllexport)
#endif
#else
#define TBH_HIDDEN __attribute__((visibility("hidden")))
#define TBH_EXPORT __attribute__((visibility("default")))
#endif

/* The head of a packed function. */
#define TBH_PACKED(name) int name(void* self, const TVMFFIAny* args, int32_t num_args, TVMFFIAny* result)

/* A size, as an expression over a call's arguments. tvm_buildhook/emit/signatures.py writes them. */
typedef enum {
  TBH_ANY,    /* has no value: the arguments decide it, or TVM's code checks it */
  TBH_NUMBER, /* `value` */
  TBH_AXIS,   /* the size of the axis `value` of the tensor `parameter` */
  TBH_VALUE,  /* of the scalar `parameter` */
  TBH_EITHER, /* the first operand if it has a value, else the second */
  TBH_LET,    /* the last of its `value` operands */
  TBH_EARLIER, /* the operand `value` of the TBH_LET that it is in */
  TBH_IF,     /* the second operand if the first is not 0, else the third */
  TBH_ADD,
  TBH_SUBTRACT,
  TBH_MULTIPLY,
  TBH_DIVIDE, /* these two round down, as Python's do */
  TBH_MODULO,
  TBH_MIN,
  TBH_MAX,
  TBH_LESS,
  TBH_EQUAL,
} TbhOperation;

#define TBH_MOST_EARLIER 480 /* operands of a TBH_LET */

typedef struct TbhSize {
  TbhOperation operation;
  int32_t parameter;
  int64_t value;
  const struct TbhSize* operands;
} TbhSize;

/* A kernel writes all of an output before it reads any. An in-out tensor is any other that it may write. */
typedef enum { TBH_OPAQUE, TBH_STATE, TBH_SCALAR, TBH_INPUT, TBH_INOUT, TBH_OUTPUT } TbhRole;
#define TBH_IS_TENSOR(parameter) ((parameter)->role >= TBH_INPUT)
#define TBH_IS_WRITTEN(parameter) ((parameter)->role >= TBH_INOUT)

typedef struct {
  const char* name;
  const char* type; /* as people read it: "float32[n, 1024]" */
  TbhRole role;
  DLDataType dtype;
  bool has_leading_axes; /* its first size is the product of any number of axes */
  bool works_in_place;   /* an input whose very memory the output may be */
  bool depends_on_data;  /* an output that only the model can make, since only it learns the shape */
  bool has_default;      /* an input that may be left out, since the model has a value for it */
  int32_t ndim;
  const TbhSize* sizes;
  const TbhSize* strides; /* NULL unless the kernel declares them. Each is a number or TBH_ANY. */
} TbhParameter;

/* embedded/models.c says what each does. */
typedef enum {
  TBH_STEP_ALLOCATE,
  TBH_STEP_VIEW,
  TBH_STEP_WEIGHT,
  TBH_STEP_RUN,
  TBH_STEP_COPY,
  TBH_STEP_APPEND,
  TBH_STEP_ASSIGN,
  TBH_STEP_READ,
  TBH_STEP_CHECK,
  TBH_STEP_CHECK_INDEX,
  TBH_STEP_JUMP,
  TBH_STEP_RETURN,
  TBH_STEP_COUNT_GIVEN,
  TBH_STEP_DEFAULT,
  TBH_STEP_DRAW,
  TBH_STEP_RECALL,
  TBH_STEP_LOAD,
  TBH_STEP_SPLICE,
} TbhStepKind;

typedef struct {
  TbhStepKind kind;
  int32_t slot, other, storage;
  DLDataType dtype;
  int32_t num_sizes;
  const TbhSize* sizes; /* over the slots, of which the call's arguments are the first */
  const char* text;
} TbhStep;

/* A tensor of a model's state. Calls add rows to a cache, replace a recurrent tensor, and pass a constant one on. */
typedef struct {
  const char* name;
  enum { TBH_CELL_CACHE, TBH_CELL_RECURRENT, TBH_CELL_CONSTANT } kind;
  DLDataType dtype;
  int32_t ndim;
} TbhCell;

typedef struct {
  int32_t num_steps;
  const TbhStep* steps;
  const TVMFFISafeCallType* units;
  int32_t num_slots;
  int32_t most_axes, most_sizes; /* of any tensor, and of any step */
  int32_t num_storages;
  const TbhSize* storages; /* the planned bytes of each */
  int32_t num_cells;
  const TbhCell* cells;
} TbhModel;

/* What an entry runs for one signature, at one level of one target. */
typedef struct {
  TVMFFISafeCallType run; /* a kernel's unit, or tbh_run_model */
  const TbhModel* model;
  const TbhParameter* parameters;
  int32_t fixed_sizes;
  uint32_t alignment; /* that tensor data must have */
  bool has_32_bit_sizes;
  bool is_brief; /* it runs on the CPU, and cannot take long on small tensors */
} TbhVariant;

typedef struct {
  int32_t num_variants;
  const TbhVariant* variants; /* a call takes the first that fits */
} TbhLevel;

/* An entry's code for one target. */
typedef struct {
  const char* target;
  int32_t device_type;
  int32_t num_levels;             /* 0 if the library only carries the code, for another processor */
  const char* const* level_names; /* least capable first */
  const TbhLevel* levels;
  void** best_level; /* on the CPU, the one for this processor once it is known */
} TbhRoute;

/* A name that can be called. */
typedef struct {
  const char* name;
  int32_t num_parameters;
  const TbhParameter* parameters; /* the first overload's, with the roles that hold for all */
  int32_t num_routes;
  const TbhRoute* routes;
  const char* targets;   /* as people read them */
  const char* overloads; /* likewise, a line each; NULL if there is only one */
} TbhEntry;

/* Where a unit's host code finds its device functions. Its context symbol points to one of these. */
typedef struct {
  const char* target;
  size_t module_index;
} TbhContext;

typedef struct {
  const char* name;
  DLDataType dtype;
  int32_t ndim;
  const int64_t* shape;
  uint64_t offset; /* in the blob */
} TbhConstant;

/* What a backend says of its devices. There is one for each backend, built or not. */
typedef struct {
  const char* name;
  int32_t device_type;
  int32_t pinned_device_type;  /* of its memory that is the CPU's to kernels, or 0 */
  int32_t managed_device_type; /* of its memory that the CPU can reach too, or 0 */
  bool has_addresses;
} TbhDeviceKind;

typedef struct {
  /* Code reaches the blob only through this pointer, so it may lie beyond the 2 GiB that code can reach. */
  const uint8_t* blob;
  uint64_t blob_size;
  const uint8_t* manifest; /* a 64-bit length, then JSON */
  size_t num_entries;
  const TbhEntry* const* entries;
  size_t num_constants;
  const TbhConstant* constants;
  size_t num_device_kinds;
  const TbhDeviceKind* device_kinds;
} TbhModule;

#define tbh_module TBH_NAME(tbh_module_table)
#define tbh_dispatch TBH_NAME(tbh_dispatch_call)
#define tbh_make_results TBH_NAME(tbh_make_results_call)
#define tbh_run_model TBH_NAME(tbh_run_model_call)
#define tbh_control TBH_NAME(tbh_control_call)

extern TBH_HIDDEN const TbhModule tbh_module;

/* Checks the arguments, runs the variant that fits them, and returns the outputs that were left out. */
TBH_HIDDEN int tbh_dispatch(const TbhEntry* entry, const TVMFFIAny* args, int32_t num_args, TVMFFIAny* result);

/* The same for C, with an argument for each parameter. Each result goes to the next of `places`, unless that is NULL. */
TBH_HIDDEN int tbh_make_results(const TbhEntry* entry, bool runs, const TVMFFIAny* args, void** const* places);

/* Its `self` is the dispatcher's call. It puts each output that it makes in `result[parameter]`. */
TBH_HIDDEN TBH_PACKED(tbh_run_model);

/* The function named "runtime": its first argument names a request. interfaces/requests.c lists them. */
TBH_HIDDEN TBH_PACKED(tbh_control);

#endif
