/* The runtime, as one translation unit.
 *
 * The build defines TBH_EMBEDDED (1, or 0 where TVM's runtime runs the kernels), and writes drivers.inc,
 * which includes the drivers that the targets need and lists them in TBH_DRIVERS. For a static library it
 * also defines TBH_SYSTEM_LIB and TBH_PREFIX.
 */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include "module.h"

/* clang-format off */
#ifdef _WIN32
#include "os_windows.c"
#else
#include "os_posix.c"
#endif
#include "errors.c"
#include "cpu.c"
#include "layout.c"

#include "blob.c"
#if TBH_EMBEDDED
#include "threads.c"
#include "host_memory.c"
#include "drivers.inc"
#include "devices.c"
#include "workspaces.c"
#include "launch.c"
#include "tensors.c"
#else
#include "tvm_runtime.c"
#endif
#include "slots.c"

#include "arguments.c"
#include "dispatch.c"
#include "control.c"
#ifdef TBH_SYSTEM_LIB
#include "system_lib.c"
#endif
/* clang-format on */
