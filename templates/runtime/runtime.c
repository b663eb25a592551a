/* The runtime, as one translation unit.
 *
 * The build defines TBH_EMBEDDED (1, or 0 where TVM's runtime runs the kernels), and writes drivers.inc,
 * which includes the drivers that the targets need and lists them in TBH_DRIVERS.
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
#include "threads.c"
#include "host_memory.c"
#include "drivers.inc"
#include "devices.c"
#include "workspaces.c"
#include "launch.c"
#include "slots.c"
#include "tensors.c"

#include "arguments.c"
#include "dispatch.c"
#include "control.c"
/* clang-format on */
