/* Values with a count of references. They have tvm-ffi's layout, so either side can release the other's. */
#include <stdlib.h>
#include <string.h>

#include "driver.h"
#include "module.h"

/* Before each object. tvm-ffi reads its last word, and wants it NULL. */
#define OBJECT_MARGIN 16

static void* object_body(const void* object) { return (char*)object + sizeof(TVMFFIObject); }

static void delete_plain_object(void* object, int flags) {
  if (flags & kTVMFFIObjectDeleterFlagBitMaskWeak) free((char*)object - OBJECT_MARGIN);
}

/* Gives an object whose body is `bytes` of zeros, or raises and gives NULL. */
static TVMFFIObject* new_object(int32_t type, size_t bytes) {
  char* memory = calloc(1, OBJECT_MARGIN + sizeof(TVMFFIObject) + bytes);
  if (!memory) return tbh_raise("MemoryError", "out of host memory"), NULL;
  TVMFFIObject* object = (TVMFFIObject*)(memory + OBJECT_MARGIN);
  object->combined_ref_count = (uint64_t)1 << 32 | 1;
  object->type_index = type;
  object->deleter = delete_plain_object;
  return object;
}

/* The first word counts the strong references. The second counts the weak ones, and 1 for all the strong. */
static void retain_object(void* object) { tbh_add_word(object, 1); }

static void release_object(void* object) {
  uint32_t* counts = object;
  if (!object || tbh_add_word(&counts[0], -1)) return;
  void (*deleter)(void*, int) = ((TVMFFIObject*)object)->deleter;
  if (tbh_load_word(&counts[1]) == 1) {
    deleter(object, kTVMFFIObjectDeleterFlagBitMaskBoth);
    return;
  }
  deleter(object, kTVMFFIObjectDeleterFlagBitMaskStrong);
  if (!tbh_add_word(&counts[1], -1)) deleter(object, kTVMFFIObjectDeleterFlagBitMaskWeak);
}

static void release_value(const TVMFFIAny* value) {
  if (value->type_index >= kTVMFFIStaticObjectBegin) release_object(value->v_obj);
}

static TVMFFIAny object_value(void* object) {
  return (TVMFFIAny){.type_index = ((TVMFFIObject*)object)->type_index, .v_obj = object};
}

static int return_integer(int32_t type, int64_t value, TVMFFIAny* result) {
  *result = (TVMFFIAny){.type_index = type, .v_int64 = value};
  return 0;
}

/* A packed function, as TVM's host code keeps one. */
typedef struct {
  TVMFFIFunctionCell cell;
  TVMFFISafeCallType call;
  void* self;
} Closure;

static TBH_PACKED(call_closure) {
  const Closure* closure = object_body(self);
  return closure->call(closure->self, args, num_args, result);
}

TBH_INTERNAL int new_function(void* self, TVMFFISafeCallType call, TVMFFIObjectHandle* function) {
  if (!(*function = new_object(kTVMFFIFunction, sizeof(Closure)))) return -1;
  *(Closure*)object_body(*function) = (Closure){{call_closure, NULL}, call, self};
  return 0;
}

/* Ours or tvm-ffi's. */
static int call_function(TVMFFIObjectHandle function, const TVMFFIAny* args, int32_t num_args, TVMFFIAny* result) {
  return ((TVMFFIFunctionCell*)object_body(function))->safe_call(function, args, num_args, result);
}

/* `type` is that of a string or of bytes. */
static int return_text(int32_t type, const void* data, size_t size, TVMFFIAny* result) {
  TVMFFIObject* object = new_object(type, sizeof(TVMFFIByteArray) + size + 1);
  if (!object) return -1;
  TVMFFIByteArray* text = object_body(object);
  *text = (TVMFFIByteArray){memcpy(text + 1, data, size), size};
  return *result = object_value(object), 0;
}

/* Any form of a string. Anything else gives the empty one. */
static TVMFFIByteArray string_of(const TVMFFIAny* value) {
  switch (value->type_index) {
    case kTVMFFIRawStr:
      return (TVMFFIByteArray){value->v_c_str, strlen(value->v_c_str)};
    case kTVMFFISmallStr:
      return (TVMFFIByteArray){value->v_bytes, value->small_str_len};
    case kTVMFFIStr:
      return *(const TVMFFIByteArray*)object_body(value->v_obj);
    default:
      return (TVMFFIByteArray){"", 0};
  }
}

static bool is_string(const TVMFFIAny* value, const char* text) {
  TVMFFIByteArray string = string_of(value);
  return string.size == strlen(text) && memcmp(string.data, text, string.size) == 0;
}

static void delete_export(DLManagedTensor* exported) {
  release_object(exported->manager_ctx);
  free(exported);
}

static void delete_versioned_export(DLManagedTensorVersioned* exported) {
  release_object(exported->manager_ctx);
  free(exported);
}

/* Gives a tensor object in one of DLPack's two forms, with a reference of its own. Raises if it gives NULL. */
static void* export_tensor(void* object, bool is_versioned, uint64_t flags) {
  void* exported = malloc(sizeof(DLManagedTensorVersioned));
  if (!exported) return tbh_raise("MemoryError", "out of host memory"), NULL;
  const DLTensor* tensor = object_body(object);
  if (is_versioned) {
    *(DLManagedTensorVersioned*)exported =
        (DLManagedTensorVersioned){{1, DLPACK_MINOR_VERSION}, object, delete_versioned_export, flags, *tensor};
  } else {
    *(DLManagedTensor*)exported = (DLManagedTensor){*tensor, object, delete_export};
  }
  retain_object(object);
  return exported;
}
