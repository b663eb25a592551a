/* Just enough of a C library for QEMU's Hexagon Linux. Building zig's musl would take minutes. */
#include <stddef.h>
#include <stdint.h>

enum { EXIT = 93, EXIT_GROUP = 94, FUTEX = 98, MUNMAP = 215, CLONE = 220, MMAP = 222, MPROTECT = 226 };
#define PAGE 65536

long system_call(long number, long a, long b, long c, long d, long e) {
  register long r0 __asm__("r0") = a, r1 __asm__("r1") = b, r2 __asm__("r2") = c, r3 __asm__("r3") = d;
  register long r4 __asm__("r4") = e, r5 __asm__("r5") = 0, r6 __asm__("r6") = number;
  __asm__ volatile("trap0(#1)" : "+r"(r0) : "r"(r1), "r"(r2), "r"(r3), "r"(r4), "r"(r5), "r"(r6) : "memory");
  return r0;
}

int main(void);
extern void (*const __init_array_start[])(void), (*const __init_array_end[])(void);

void _start(void) {
  for (void (*const* run)(void) = __init_array_start; run < __init_array_end; ++run) (*run)();
  system_call(EXIT_GROUP, main(), 0, 0, 0, 0);
}

int live_allocations;

/* The memory is executable, for the loader, and never zero, to show up a read before a write. */
void* malloc(size_t bytes) {
  if (bytes > (1u << 30)) return NULL;
  size_t* block = (size_t*)system_call(MMAP, 0, (long)bytes + 8, 7, 0x22, -1);
  if ((uintptr_t)block > -4096u) return NULL;
  block[0] = bytes + 8;
  for (size_t i = 0; i < bytes / 4 && i < 16384; ++i) block[2 + i] = 0xA5A5A5A5;
  __atomic_add_fetch(&live_allocations, 1, __ATOMIC_SEQ_CST);
  return block + 2;
}

void free(void* data) {
  if (!data) return;
  __atomic_sub_fetch(&live_allocations, 1, __ATOMIC_SEQ_CST);
  system_call(MUNMAP, (long)((size_t*)data - 2), (long)((size_t*)data)[-2], 0, 0, 0);
}

void* memmove(void* to, const void* from, size_t bytes) {
  for (size_t i = 0; i < bytes; ++i) {
    size_t at = to < from ? i : bytes - 1 - i;
    ((char*)to)[at] = ((const char*)from)[at];
  }
  return to;
}

void* memcpy(void* to, const void* from, size_t bytes) __attribute__((alias("memmove")));
void* __hexagon_memcpy_likely_aligned_min32bytes_mult8bytes(void* to, const void* from, size_t bytes)
    __attribute__((alias("memmove")));

void* memset(void* to, int byte, size_t bytes) {
  for (size_t i = 0; i < bytes; ++i) ((char*)to)[i] = (char)byte;
  return to;
}

int strcmp(const char* first, const char* second) {
  while (*first && *first == *second) ++first, ++second;
  return *first - *second;
}

uint64_t __hexagon_udivdi3(uint64_t a, uint64_t b) {
  uint64_t quotient = 0;
  for (int bit = 63; bit >= 0; --bit) {
    if (a >> bit >= b) a -= b << bit, quotient |= 1ull << bit;
  }
  return quotient;
}

int64_t __hexagon_divdi3(int64_t a, int64_t b) {
  uint64_t size = __hexagon_udivdi3(a < 0 ? -(uint64_t)a : (uint64_t)a, b < 0 ? -(uint64_t)b : (uint64_t)b);
  return (int64_t)((a < 0) != (b < 0) ? -size : size);
}

int64_t __hexagon_moddi3(int64_t a, int64_t b) { return a - __hexagon_divdi3(a, b) * b; }
int32_t __hexagon_divsi3(int32_t a, int32_t b) { return (int32_t)__hexagon_divdi3(a, b); }
int32_t __hexagon_modsi3(int32_t a, int32_t b) { return (int32_t)__hexagon_moddi3(a, b); }
uint32_t __hexagon_udivsi3(uint32_t a, uint32_t b) { return (uint32_t)__hexagon_udivdi3(a, b); }
uint32_t __hexagon_umodsi3(uint32_t a, uint32_t b) { return a - __hexagon_udivsi3(a, b) * b; }

typedef union {
  float value;
  uint32_t bits;
} Float;

/* These two are good to a few units in the last place, for ordinary numbers. */
float __hexagon_divsf3(float a, float b) {
  float inverse = (Float){.bits = 0x7EF311C7u - (Float){b}.bits}.value;
  for (int step = 0; step < 4; ++step) inverse *= 2 - b * inverse;
  return a * inverse;
}

float expf(float x) {
  int power = (int)(x * 1.442695f);
  float rest = x - (float)power * 0.693359375f + (float)power * 2.12194440e-4f, sum = 1;
  for (int term = 10; term > 0; --term) sum = 1 + __hexagon_divsf3(sum * rest, (float)term);
  return sum * (Float){.bits = (uint32_t)(127 + power) << 23}.value;
}

#ifndef NO_THREADS
int sem_init(int* count, int shared, unsigned value) { return (void)shared, *count = (int)value, 0; }
int sem_destroy(int* count) { return (void)count, 0; }

int sem_wait(int* count) {
  for (;;) {
    int seen = __atomic_load_n(count, __ATOMIC_SEQ_CST);
    if (!seen) system_call(FUTEX, (long)count, 0, 0, 0, 0);
    if (seen && __atomic_compare_exchange_n(count, &seen, seen - 1, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST))
      break;
  }
  return 0;
}

int sem_post(int* count) {
  __atomic_add_fetch(count, 1, __ATOMIC_SEQ_CST);
  system_call(FUTEX, (long)count, 1, 1, 0, 0);
  return 0;
}

typedef struct {
  void* (*run)(void*);
  void* argument;
  char* memory;
  int is_alive; /* the kernel clears it */
  int padding[4];
} Thread;

int pthread_attr_init(size_t* stack_bytes) { return *stack_bytes = PAGE, 0; }
int pthread_attr_setstacksize(size_t* stack_bytes, size_t bytes) { return *stack_bytes = bytes, 0; }
int pthread_attr_destroy(size_t* stack_bytes) { return (void)stack_bytes, 0; }

__attribute__((used)) static void thread_main(Thread* thread) {
  thread->run(thread->argument);
  system_call(EXIT, 0, 0, 0, 0, 0);
}

/* The stack has exactly the size asked for, over a page that faults. */
int pthread_create(Thread** made, const size_t* stack_bytes, void* (*run)(void*), void* argument) {
  char* memory = malloc(2 * PAGE + *stack_bytes + sizeof(Thread));
  uintptr_t guard = ((uintptr_t)memory + PAGE - 1) & -(uintptr_t)PAGE;
  system_call(MPROTECT, (long)guard, PAGE, 0, 0, 0);
  Thread* thread = *made = (Thread*)(guard + PAGE + *stack_bytes);
  *thread = (Thread){run, argument, memory, 1, {0}};
  register long r0 __asm__("r0") = 0x250F00; /* share everything, and clear the word at the end */
  register void *r1 __asm__("r1") = thread, *r3 __asm__("r3") = &thread->is_alive;
  register void* r4 __asm__("r4") = &thread->is_alive;
  register long r6 __asm__("r6") = CLONE;
  __asm__ volatile("trap0(#1)\n p0 = cmp.eq(r0, #0)\n if (!p0) jump 1f\n r0 = r29\n call thread_main\n1:"
                   : "+r"(r0)
                   : "r"(r1), "r"(r3), "r"(r4), "r"(r6)
                   : "memory", "p0");
  return r0 < 0 ? (int)-r0 : 0;
}

int pthread_join(Thread* thread, void** result) {
  (void)result;
  while (__atomic_load_n(&thread->is_alive, __ATOMIC_SEQ_CST)) {
    system_call(FUTEX, (long)&thread->is_alive, 0, 1, 0, 0);
  }
  free(thread->memory);
  return 0;
}
#endif
