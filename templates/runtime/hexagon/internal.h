/* What the parts of the Hexagon runtime share. */
#ifndef TBH_HEXAGON_INTERNAL_H_
#define TBH_HEXAGON_INTERNAL_H_

#include "../module.h"
#include "include/tbh_hexagon.h"

/* A DSP has one VTCM, but each system-lib brings a copy of this runtime. So state is reached only through
 * weak functions, of which the linker keeps the first copy's. */
#define TBH_PUBLIC __attribute__((weak, visibility("default")))
#define TBH_SHARED __attribute__((weak, visibility("hidden")))

/* Declared here, so that building the runtime takes no C library's headers. */
void* malloc(size_t bytes);
void free(void* data);
void* memmove(void* to, const void* from, size_t bytes);
void* memset(void* to, int byte, size_t bytes);
int strcmp(const char* first, const char* second);

static struct {
  bool is_open;
  TbhHexagonPort port;
} session;

/* Records the error, and gives -1. The format knows %s, %d, %zu and %lld. */
TBH_HIDDEN __attribute__((format(printf, 2, 3))) int tbh_hexagon_fail(const char* kind, const char* format,
                                                                      ...);

/* Runs a kernel's code, which frees nothing when it fails and takes only CPU tensors with no offset. */
TBH_HIDDEN int tbh_hexagon_call(const char* name, TVMFFISafeCallType entry, const TVMFFIAny* args,
                                int32_t num_args, TVMFFIAny* result);

static void wait_for(void* semaphore) { session.port.semaphore_wait(semaphore); }
static void post(void* semaphore) { session.port.semaphore_post(semaphore); }

static int create_semaphore(void** semaphore, uint32_t count) {
  *semaphore = session.port.semaphore_create(count);
  return *semaphore ? 0 : tbh_hexagon_fail("RuntimeError", "the port cannot create a semaphore");
}

static void destroy_semaphore(void* semaphore) {
  if (semaphore) session.port.semaphore_destroy(semaphore);
}

static int check_port(int code, const char* action) {
  return code ? tbh_hexagon_fail("RuntimeError", "the port cannot %s (its code is %d)", action, code) : 0;
}

static int check_session(const char* what) {
  if (session.is_open) return 0;
  return tbh_hexagon_fail("RuntimeError", "%s needs a session: call tbh_hexagon_acquire() first", what);
}

static uintptr_t align_up(uintptr_t value, size_t alignment) {
  return (value + alignment - 1) & ~(uintptr_t)(alignment - 1);
}

#endif
