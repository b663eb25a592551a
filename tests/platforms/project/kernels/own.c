/* C that needs more than a processor's instructions. It gives the line of the first check that fails, or 0.
 */
#include <complex.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#define CHECK(condition) \
  if (!(condition)) return __LINE__

int first_failure(void) {
  volatile __int128 large = ((__int128)1 << 100) + 7, three = 3;
  CHECK(large / three * 3 + large % three == large && large % three == 2 && -large % three == -2);
  CHECK(-large / large == -1 && three / large == 0 && (three + 4) / three == 2);
  CHECK((unsigned __int128)-three / (unsigned __int128)large == (1 << 28) - 1);
  CHECK((unsigned __int128)-three % (unsigned __int128)(three + 7) == 3);
  /* Just past a tie, which only the lowest bits show. */
  CHECK((double)(large + ((__int128)1 << 47)) == 0x1p100 + 0x1p48 && (double)-three == -3);
  CHECK((float)-(large + ((__int128)1 << 76)) == -0x1p100f - 0x1p77f);
  volatile double real = -0x1p70 - 0x1p20, infinity = INFINITY, zero = 0, huge = 1e300;
  CHECK((__int128)real == -((__int128)1 << 70) - (1 << 20) && (__int128)(float)real == -((__int128)1 << 70));

  volatile double complex z = 3 + 4 * I, w = 1 - 2 * I, endless = __builtin_complex(infinity, (double)NAN);
  volatile float complex narrow = z, other = w;
  CHECK(z * w == 11 - 2 * I && z / w == -1 + 2 * I && narrow * other == z * w && narrow / other == z / w);
  CHECK(fabs(creal(z * huge / (w * huge)) + 1) < 1e-14 && isinf(creal(z / (w * zero))));
  CHECK(isinf(creal(endless * z)) && isinf(creal(endless / z)) && z / endless == 0);

  char text[32];
  int whole;
  double part;
  CHECK(sprintf(text, "%d %.2f", 12, zero + 0.25) == 7 && strcmp(text, "12 0.25") == 0);
  CHECK(sscanf(text, "%d %lf", &whole, &part) == 2 && whole == 12 && part == 0.25);
  CHECK(printf("%.0d", (int)zero) == 0 && fprintf(stderr, "%.0d", (int)zero) == 0);
  CHECK(fabs(lgamma(zero + 5) - log(24)) < 1e-12 && fabs(lgammaf(zero + 5) - log(24)) < 1e-5);
  return 0;
}
