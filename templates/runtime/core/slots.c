/* The pointers through which TVM's host code reaches a runtime. codegen/host_object.py names them. */
#include <string.h>

#include "driver.h"
#include "module.h"

static int init_once(void** handle, int (*init)(void** result)) {
  static TbhMutex lock = TBH_MUTEX_INIT;
  if (tbh_load_pointer(handle)) return 0;
  tbh_lock(&lock);
  void* made = *handle;
  int status = made ? 0 : init(&made);
  if (status == 0) tbh_store_pointer(handle, made);
  tbh_unlock(&lock);
  return status;
}

#define SLOT(name, function) \
  TBH_HIDDEN void (*const TBH_NAME(tbh_slot_##name))(void) = (void (*)(void))function

SLOT(TVMBackendParallelLaunch, launch_tasks);
SLOT(TVMBackendParallelLoop, launch_loop); /* for a unit with no barrier */
SLOT(TVMBackendParallelBarrier, wait_for_tasks);
SLOT(TVMBackendAllocWorkspace, allocate_workspace);
SLOT(TVMBackendFreeWorkspace, free_workspace);
SLOT(TVMFFIFunctionCall, call_function);
SLOT(TVMFFIEnvModLookupFromImports, look_up_function);
SLOT(TVMFFIHandleInitOnce, init_once);
