/* The port that needs only a C library. */
#include "internal.h"

#define PORTABLE_VTCM_BYTES (8 << 20) /* the most that any supported DSP has */
#define PORTABLE_STACK_BYTES 0x4000

/* Outside Linux there may be no POSIX threads. Then there are no threads at all, and no need for locks. */
#ifdef __linux__
#define POSIX(name) __asm__(#name)
#define HAS_THREADS true
#else
#define POSIX(name) __asm__(#name) __attribute__((weak))
#define HAS_THREADS                                                                           \
  (posix_create && posix_join && posix_attr_init && posix_attr_stack && posix_attr_destroy && \
   posix_sem_init && posix_sem_destroy && posix_sem_wait && posix_sem_post)
#endif

/* The sizes of these types differ between C libraries, and the carried library is built for none. */
typedef struct {
  uint64_t room[32];
} PosixObject;

int posix_create(uintptr_t* thread, PosixObject* attr, void* (*run)(void*), void* argument)
    POSIX(pthread_create);
int posix_join(uintptr_t thread, void** result) POSIX(pthread_join);
int posix_attr_init(PosixObject* attr) POSIX(pthread_attr_init);
int posix_attr_stack(PosixObject* attr, size_t bytes) POSIX(pthread_attr_setstacksize);
int posix_attr_destroy(PosixObject* attr) POSIX(pthread_attr_destroy);
int posix_sem_init(PosixObject* semaphore, int shared, unsigned count) POSIX(sem_init);
int posix_sem_destroy(PosixObject* semaphore) POSIX(sem_destroy);
int posix_sem_wait(PosixObject* semaphore) POSIX(sem_wait);
int posix_sem_post(PosixObject* semaphore) POSIX(sem_post);

static int portable_open(void) { return 0; }
static void portable_close(void) {}

static void* portable_vtcm;

static int portable_vtcm_acquire(void** base, size_t* bytes) {
  portable_vtcm = malloc(PORTABLE_VTCM_BYTES + TBH_HEXAGON_ALIGNMENT);
  *base = (void*)align_up((uintptr_t)portable_vtcm, TBH_HEXAGON_ALIGNMENT);
  *bytes = PORTABLE_VTCM_BYTES;
  return portable_vtcm ? 0 : -1;
}

static void portable_vtcm_release(void* base) {
  (void)base;
  free(portable_vtcm);
}

typedef struct {
  uintptr_t handle;
  void (*run)(void*);
  void* argument;
} PortableThread;

static void* portable_thread_main(void* argument) {
  const PortableThread* thread = argument;
  thread->run(thread->argument);
  return NULL;
}

static int portable_thread_start(int32_t unit, size_t stack_bytes, void (*run)(void*), void* argument,
                                 void** started) {
  (void)unit;
  if (!HAS_THREADS) return 0;
  PortableThread* thread = malloc(sizeof *thread);
  if (!thread) return -1;
  *thread = (PortableThread){0, run, argument};
  PosixObject attr;
  int code = posix_attr_init(&attr);
  if (code == 0) {
    code = posix_attr_stack(&attr, stack_bytes);
    if (code == 0) code = posix_create(&thread->handle, &attr, portable_thread_main, thread);
    posix_attr_destroy(&attr);
  }
  if (code != 0) return free(thread), code;
  *started = thread;
  return 0;
}

static void portable_thread_join(void* thread) {
  posix_join(((PortableThread*)thread)->handle, NULL);
  free(thread);
}

static void* portable_semaphore_create(uint32_t count) {
  PosixObject* semaphore = malloc(sizeof *semaphore);
  if (semaphore && HAS_THREADS && posix_sem_init(semaphore, 0, count) != 0) return free(semaphore), NULL;
  return semaphore;
}

static void portable_semaphore_destroy(void* semaphore) {
  if (HAS_THREADS) posix_sem_destroy(semaphore);
  free(semaphore);
}

static void portable_semaphore_wait(void* semaphore) {
  while (HAS_THREADS && posix_sem_wait(semaphore) != 0) continue; /* a signal interrupted it */
}

static void portable_semaphore_post(void* semaphore) {
  if (HAS_THREADS) posix_sem_post(semaphore);
}

/* A copy happens as late as it may, so that a missing wait gives a wrong result here too. */
static void portable_dma_start(const TbhHexagonTransfer* transfer) { (void)transfer; }

static bool portable_dma_is_done(const TbhHexagonTransfer* transfer) {
  memmove(transfer->to, transfer->from, transfer->bytes);
  return true;
}

TBH_PUBLIC TbhHexagonPort tbh_hexagon_portable_port(void) {
  return (TbhHexagonPort){
      .power_on = portable_open,
      .power_off = portable_close,
      .vtcm_acquire = portable_vtcm_acquire,
      .vtcm_release = portable_vtcm_release,
      .thread_start = portable_thread_start,
      .thread_join = portable_thread_join,
      .stack_bytes = PORTABLE_STACK_BYTES,
      .semaphore_create = portable_semaphore_create,
      .semaphore_destroy = portable_semaphore_destroy,
      .semaphore_wait = portable_semaphore_wait,
      .semaphore_post = portable_semaphore_post,
      .dma_open = portable_open,
      .dma_close = portable_close,
      .dma_start = portable_dma_start,
      .dma_is_done = portable_dma_is_done,
  };
}
