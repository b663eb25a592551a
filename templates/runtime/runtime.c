/* The runtime, as one translation unit. Each file uses only those above it, and what core/call.h declares.
 *
 * The build defines TBH_EMBEDDED (1, or 0 where TVM's runtime runs the kernels), and writes drivers.inc,
 * which includes the drivers that the targets need and lists them in TBH_DRIVERS. For a static library it
 * also defines TBH_SYSTEM_LIB and TBH_PREFIX.
 */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include "module.h"
#include "os/os.h"

/* What a usual call never runs is compiled for size. A small wheel is mostly this runtime. */
#if defined(__clang__)
#define SMALL _Pragma("clang attribute push(__attribute__((minsize)), apply_to = function)")
#define END_SMALL _Pragma("clang attribute pop")
#elif defined(__GNUC__) && defined(__OPTIMIZE__)
#define SMALL _Pragma("GCC push_options") _Pragma("GCC optimize(\"Os\")")
#define END_SMALL _Pragma("GCC pop_options")
#else
#define SMALL
#define END_SMALL
#endif

/* clang-format off */
#ifdef _WIN32
#include "os/windows.c"
#else
#include "os/posix.c"
#endif
#include "core/objects.c"
SMALL
#include "drivers/cpu/levels.c"
#include "core/blob.c"
#include "core/ffi.c"
#include "core/errors.c"
#include "core/streams.c"
#include "core/names.c"
END_SMALL
#include "core/extents.c"
#include "core/matching.c"
#include "core/layout.c"
#include "core/copies.c"
#include "core/faults.c"

#if TBH_EMBEDDED
#include "drivers/cpu/threads.c"
#include "drivers/cpu/driver.c"
#include "drivers.inc"
#include "embedded/devices.c"
#include "embedded/workspaces.c"
#include "embedded/launch.c"
#include "embedded/tensors.c"
SMALL
#include "embedded/memory.c"
#include "embedded/faults.c"
#include "embedded/services.c"
#include "embedded/random.c"
#include "embedded/states.c"
END_SMALL
#include "embedded/sorting.c"
#include "embedded/kernels.c"
#include "embedded/weights.c"
#include "embedded/models.c"
#else
#include "tvm/adapter.c"
#endif
#include "core/slots.c"

SMALL
#include "core/complaints.c"
END_SMALL
#include "core/arguments.c"
#include "core/views.c"
#include "core/results.c"
#include "core/dispatch.c"

SMALL
#include "interfaces/c.c"
#include "interfaces/requests.c"
END_SMALL
#include "interfaces/tvm_ffi.c"
#ifdef TBH_SYSTEM_LIB
#include "interfaces/system_lib.c"
#else
#include "interfaces/python/values.c"
#include "interfaces/python/calls.c"
SMALL
#include "interfaces/python/binding.c"
END_SMALL
#endif
/* clang-format on */
