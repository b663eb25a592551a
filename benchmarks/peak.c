/* Prints one core's GFLOP/s on float32 multiply-adds that wait for nothing. */
#include <stdio.h>
#include <time.h>

enum { CHAINS = 12, TURNS = 1000000 };
#if defined(__AVX512F__)
typedef float Vector __attribute__((vector_size(64)));
#elif defined(__AVX__)
typedef float Vector __attribute__((vector_size(32)));
#else
typedef float Vector __attribute__((vector_size(16)));
#endif

static volatile Vector memory;

int main(void) {
  double least = 1e9;
  for (int round = 0; round < 100; ++round) {
    Vector sums[CHAINS], a = memory, b = memory;
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (int i = 0; i < CHAINS; ++i) sums[i] = memory;
    for (int turn = 0; turn < TURNS; ++turn) {
#pragma GCC unroll 12
      for (int i = 0; i < CHAINS; ++i) sums[i] = sums[i] * a + b;
    }
    for (int i = 0; i < CHAINS; ++i) memory = sums[i];
    clock_gettime(CLOCK_MONOTONIC, &end);
    double seconds = (double)(end.tv_sec - start.tv_sec) + 1e-9 * (double)(end.tv_nsec - start.tv_nsec);
    least = seconds < least ? seconds : least;
  }
  printf("%f\n", 2e-9 * TURNS * CHAINS * (sizeof(Vector) / sizeof(float)) / least);
}
