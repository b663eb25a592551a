/* What the runtime needs of an operating system. os_posix.c and os_windows.c implement it. */
#ifndef TBH_OS_H_
#define TBH_OS_H_

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The runtime is one translation unit, so any number of copies can live in one link. */
#if defined(__GNUC__) || defined(__clang__)
#define TBH_INTERNAL static __attribute__((unused))
#else
#define TBH_INTERNAL static
#endif

#ifdef _WIN32
typedef struct {
  void* state;
} TbhMutex;
#define TBH_MUTEX_INIT {0}
#else
#include <pthread.h>
typedef pthread_mutex_t TbhMutex;
#define TBH_MUTEX_INIT PTHREAD_MUTEX_INITIALIZER
#endif

TBH_INTERNAL void tbh_lock(TbhMutex* mutex);
TBH_INTERNAL void tbh_unlock(TbhMutex* mutex);

/* NULL if there is no such library, with the system's reason in `reason`. */
TBH_INTERNAL void* tbh_open_library(const char* name, char* reason, size_t reason_size);
TBH_INTERNAL void* tbh_find_symbol(void* library, const char* name);

/* Keeps this library loaded for good: for when threads, tensors or other libraries point into it. */
TBH_INTERNAL void tbh_pin_library(void);

TBH_INTERNAL void* tbh_aligned_alloc(size_t alignment, size_t bytes);
TBH_INTERNAL void tbh_aligned_free(void* data);

/* Differs between a process and its forked child. Cheap enough for every call. */
TBH_INTERNAL uint32_t tbh_fork_count(void);

#endif
