/* The typed functions for C. The generated tables export them under the module's name. */
#include <stdlib.h>

#include "api/errors.h"
#include "api/host.h"
#include "core/call.h"

const char* TBH_API(last_error)(void) { return thread_state()->error.message; }
const char* TBH_API(runtime_error_kind)(void) { return thread_state()->error.kind; }
int TBH_API(runtime_set_stream)(DLDevice device, void* stream) { return report(set_stream(device, stream)); }

const char* TBH_API(runtime_manifest)(size_t* size) {
  uint64_t length;
  memcpy(&length, tbh_module.manifest, sizeof length);
  *size = (size_t)length;
  return (const char*)tbh_module.manifest + sizeof length;
}

#if TBH_EMBEDDED
_Static_assert(sizeof(TVMFFIObject) == 24, "tbh_tensor has this number");

static TBH_THREAD_LOCAL TbhAllocator chosen_allocator;

static int allocate_as_chosen(Caller* caller, int32_t index, const DLTensor* like, TVMFFIAny* made) {
  (void)caller, (void)index;
  if (!chosen_allocator.allocate || !device_kind(like->device.device_type)->has_addresses) return DECLINED;
  return return_tensor(borrow_tensor(like, &chosen_allocator), made);
}

int tbh_make_results(const TbhEntry* entry, bool runs, const TVMFFIAny* args, void** const* places) {
  TVMFFIAny on_stack[FEW_PARAMETERS];
  TVMFFIAny* results = room_for(on_stack, sizeof on_stack, (size_t)entry->num_parameters * sizeof *on_stack);
  Caller caller = {.allocate = allocate_as_chosen};
  int count = results ? dispatch(entry, runs ? PLAIN_CALL : DESCRIBE_ONLY, &caller, args, entry->num_parameters, results) : -1;
  for (int i = 0; i < count; ++i) {
    if (places[i]) {
      *places[i] = results[i].v_obj;
    } else {
      release_value(&results[i]);
    }
  }
  free_room(results, on_stack);
  return report(count < 0 ? count : 0);
}

void TBH_API(release)(void* result) { release_object(result); }
DLTensor* TBH_API(runtime_tensor)(void* result) { return tbh_tensor(result); }

void TBH_API(runtime_set_allocator)(const TbhAllocator* allocator) {
  chosen_allocator = allocator ? *allocator : (TbhAllocator){0};
}

static int give_tensor(OwnTensor* tensor, void** result) { return (*result = tensor) ? 0 : report(-1); }

int TBH_API(runtime_empty)(DLDevice device, DLDataType dtype, int32_t ndim, const int64_t* shape, void** result) {
  return give_tensor(make_empty(&(DLTensor){NULL, device, ndim, dtype, (int64_t*)shape, NULL, 0}), result);
}

int TBH_API(runtime_constant)(const char* name, void** result) {
  return give_tensor(find_constant(&(TVMFFIAny){.type_index = kTVMFFIRawStr, .v_c_str = name}), result);
}

int TBH_API(runtime_new_state)(const char* model, TbhState** state) {
  const TbhEntry* entry = find_entry(&(TVMFFIAny){.type_index = kTVMFFIRawStr, .v_c_str = model});
  return (*state = entry ? new_state(entry) : NULL) ? 0 : report(-1);
}

int TBH_API(state_reset)(TbhState* state) { return report(reset_state(state)); }
int TBH_API(state_copy)(TbhState* state, TbhState** copy) { return (*copy = copy_state(state)) ? 0 : report(-1); }
int TBH_API(state_truncate)(TbhState* state, int64_t length) { return report(truncate_state(state, length)); }
int TBH_API(state_length)(TbhState* state, int64_t* length) { return report(read_length(state, length)); }

int TBH_API(runtime_copy)(DLTensor* to, const DLTensor* from) { return report(copy_and_check(to, from)); }
int TBH_API(runtime_synchronize)(DLDevice device) { return report(synchronize(device)); }
int TBH_API(runtime_device_count)(DLDeviceType type, int32_t* count) { return report(count_devices(type, count)); }
int TBH_API(runtime_set_num_threads)(int64_t count) { return report(set_threads(count)); }
void TBH_API(runtime_seed)(uint64_t seed) { set_seed(seed); }
int TBH_API(runtime_trim)(void) { return report(release_all_idle()); }
#endif
