/* What the runtime needs of an operating system. posix.c and windows.c implement it. */
#ifndef TBH_OS_H_
#define TBH_OS_H_

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Libraries share drivers only if this is the same. Raise it with any change to what they share. */
#define TBH_DRIVER_ABI "4"

/* The runtime is one translation unit, so any number of copies can live in one link. */
#if defined(__GNUC__) || defined(__clang__)
#define TBH_INTERNAL static __attribute__((unused))
#else
#define TBH_INTERNAL static
#endif

#if defined(_MSC_VER) && !defined(__clang__)
#define TBH_MSVC 1
#define TBH_THREAD_LOCAL __declspec(thread)
#else
#define TBH_THREAD_LOCAL _Thread_local
#endif

#ifdef _WIN32
typedef struct {
  void* state;
} TbhMutex;
#define TBH_MUTEX_INIT {0}
typedef struct {
  void* state;
} TbhCondition;
#define TBH_CONDITION_INIT {0}
#else
#include <pthread.h>
typedef pthread_mutex_t TbhMutex;
#define TBH_MUTEX_INIT PTHREAD_MUTEX_INITIALIZER
typedef pthread_cond_t TbhCondition;
#define TBH_CONDITION_INIT PTHREAD_COND_INITIALIZER
#endif

TBH_INTERNAL void tbh_lock(TbhMutex* mutex);
TBH_INTERNAL void tbh_unlock(TbhMutex* mutex);
TBH_INTERNAL void tbh_wait(TbhCondition* condition, TbhMutex* mutex);
TBH_INTERNAL void tbh_wake_all(TbhCondition* condition);

/* NULL if there is no such library, with the system's reason in `reason`. */
TBH_INTERNAL void* tbh_open_library(const char* name, char* reason, size_t reason_size);
TBH_INTERNAL void* tbh_find_symbol(void* library, const char* name);

/* Where to find the symbols of a library that the process has loaded already. It may be NULL if there is none. */
TBH_INTERNAL void* tbh_find_loaded_library(const char* name);
/* Not 0, and differs from an earlier value if a library has been loaded since. */
TBH_INTERNAL uint32_t tbh_load_count(void);

/* One pointer, at first NULL, that is the same for all our libraries in the process that have this TBH_DRIVER_ABI.
 * Each has one in a section that the loader's tables lead to, and the first in load order counts. That library is
 * then never unloaded. */
TBH_INTERNAL void** tbh_process_slot(void);

/* Keeps this library loaded for good: for when threads, tensors or other libraries point into it. */
TBH_INTERNAL void tbh_pin_library(void);

TBH_INTERNAL void* tbh_aligned_alloc(size_t alignment, size_t bytes);
TBH_INTERNAL void tbh_aligned_free(void* data);

/* Differs between a process and its forked child. Cheap enough for every call. */
TBH_INTERNAL uint32_t tbh_fork_count(void);

typedef struct TbhThread {
  void (*run)(struct TbhThread* self);
} TbhThread;

/* Starts a thread that is never joined, takes no signals, and has at least the main thread's stack. */
TBH_INTERNAL bool tbh_start_thread(TbhThread* thread);
TBH_INTERNAL void tbh_yield(void);

/* A clock that never goes back. */
TBH_INTERNAL uint64_t tbh_milliseconds(void);

/* Differs between processes and between moments. It is no secret. */
TBH_INTERNAL uint64_t tbh_entropy(void);

/* How many CPUs this process may keep busy: its affinity, within its container's quota. At least 1. */
TBH_INTERNAL int tbh_usable_cpus(void);

/* Atomics. A pointer's load acquires and its store releases; the rest are sequentially consistent.
 * "replace" is compare-and-swap, and says whether it swapped; "add" gives the new value. */
#ifdef TBH_MSVC
#include <intrin.h>

/* Whether a volatile access is ordered depends on /volatile, so a fence goes with each. */
#ifdef _M_ARM64
#define TBH_FENCE() __dmb(_ARM64_BARRIER_ISH)
#else
#define TBH_FENCE() _ReadWriteBarrier()
#endif

static inline void* tbh_load_pointer(void** at) {
  void* value = *(void* volatile*)at;
  TBH_FENCE();
  return value;
}
static inline void* tbh_swap_pointer(void** at, void* value) {
  return _InterlockedExchangePointer(at, value);
}
static inline void tbh_store_pointer(void** at, void* value) {
  TBH_FENCE();
  *(void* volatile*)at = value;
}
static inline bool tbh_replace_pointer(void** at, void* old, void* value) {
  return _InterlockedCompareExchangePointer(at, value, old) == old;
}
static inline uint32_t tbh_load_word(uint32_t* at) {
  uint32_t value = *(volatile uint32_t*)at;
  TBH_FENCE();
  return value;
}
static inline void tbh_store_word(uint32_t* at, uint32_t value) {
  _InterlockedExchange((long*)at, (long)value);
}
static inline uint32_t tbh_add_word(uint32_t* at, int32_t amount) {
  return (uint32_t)_InterlockedExchangeAdd((long*)at, amount) + (uint32_t)amount;
}
static inline bool tbh_replace_word(uint32_t* at, uint32_t old, uint32_t value) {
  return (uint32_t)_InterlockedCompareExchange((long*)at, (long)value, (long)old) == old;
}
static inline void tbh_pause(void) {
#ifdef _M_ARM64
  __yield();
#else
  _mm_pause();
#endif
}
#else
TBH_INTERNAL inline void* tbh_load_pointer(void** at) { return __atomic_load_n(at, __ATOMIC_ACQUIRE); }
TBH_INTERNAL inline void* tbh_swap_pointer(void** at, void* value) {
  return __atomic_exchange_n(at, value, __ATOMIC_SEQ_CST);
}
TBH_INTERNAL inline void tbh_store_pointer(void** at, void* value) {
  __atomic_store_n(at, value, __ATOMIC_RELEASE);
}
TBH_INTERNAL inline bool tbh_replace_pointer(void** at, void* old, void* value) {
  return __atomic_compare_exchange_n(at, &old, value, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
}
TBH_INTERNAL inline uint32_t tbh_load_word(uint32_t* at) { return __atomic_load_n(at, __ATOMIC_SEQ_CST); }
TBH_INTERNAL inline void tbh_store_word(uint32_t* at, uint32_t value) {
  __atomic_store_n(at, value, __ATOMIC_SEQ_CST);
}
TBH_INTERNAL inline uint32_t tbh_add_word(uint32_t* at, int32_t amount) {
  return __atomic_add_fetch(at, (uint32_t)amount, __ATOMIC_SEQ_CST);
}
TBH_INTERNAL inline bool tbh_replace_word(uint32_t* at, uint32_t old, uint32_t value) {
  return __atomic_compare_exchange_n(at, &old, value, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
}
TBH_INTERNAL inline void tbh_pause(void) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("isb"); /* "yield" takes no time on cores that run one thread */
#endif
}
#endif

/* The decimal number that `text` starts with, or 0. It saturates. With a glibc from 2.38 on, strtol would
 * raise the wheel's manylinux tag to that. */
TBH_INTERNAL inline uint64_t tbh_leading_number(const char* text) {
  uint64_t number = 0;
  for (; *text >= '0' && *text <= '9'; ++text) {
    number = number < UINT64_MAX / 20 ? number * 10 + (uint64_t)(*text - '0') : UINT64_MAX / 2;
  }
  return number;
}

#endif
