/* Calls a kernel that is linked into the program. It needs only the C library. */
#include <stdio.h>

#include "ops.h"

int main(void) {
  float first[] = {1, 2, 3}, second[] = {10, 20, 30};
  int64_t size = 3;
  DLTensor a = {first, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, &size, NULL, 0}, b = a;
  b.data = second;

  void* sum;
  if (ops_add_new(&a, &b, &sum)) return fprintf(stderr, "%s\n", ops_last_error()), 1;
  const float* values = tbh_tensor(sum)->data;
  printf("add: %g %g %g\n", values[0], values[1], values[2]);
  ops_release(sum);
}
