/* The pointers through which TVM's host code reaches a runtime. codegen/host_object.py names them. */
#include <string.h>

#include "driver.h"
#include "module.h"

/* On Windows, the address of an imported function is no constant. */
static int call_function(TVMFFIObjectHandle function, TVMFFIAny* args, int32_t num_args, TVMFFIAny* result) {
  return TVMFFIFunctionCall(function, args, num_args, result);
}

static int init_once(void** handle, int (*init)(void** result)) { return TVMFFIHandleInitOnce(handle, init); }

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
