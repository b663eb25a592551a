/* Routines that clang calls from an author's C, for complex numbers and 128-bit integers.
 *
 * Only for links with zig. Its own library would bring a second memcpy and libm, in the place of the
 * system's.
 */
#include <math.h>
#include <stdint.h>

#ifdef _WIN32
#define TBH_BUILTIN
#else
#define TBH_BUILTIN __attribute__((weak, visibility("hidden")))
#endif

typedef unsigned __int128 TbhU128;

static TbhU128 tbh_divide(TbhU128 dividend, TbhU128 divisor, TbhU128* rest) {
  if (!(dividend >> 64) && !(divisor >> 64)) {
    *rest = (uint64_t)dividend % (uint64_t)divisor;
    return (uint64_t)dividend / (uint64_t)divisor;
  }
  TbhU128 quotient = 0;
  for (int bit = 127; bit >= 0; bit--) {
    if (dividend >> bit < divisor) continue;
    dividend -= divisor << bit;
    quotient |= (TbhU128)1 << bit;
  }
  *rest = dividend;
  return quotient;
}

static TbhU128 tbh_negated(TbhU128 value, int negates) { return negates ? -value : value; }
static TbhU128 tbh_magnitude(__int128 value) { return tbh_negated(value, value < 0); }

TBH_BUILTIN TbhU128 __udivti3(TbhU128 a, TbhU128 b) { return tbh_divide(a, b, &a); }

TBH_BUILTIN TbhU128 __umodti3(TbhU128 a, TbhU128 b) {
  tbh_divide(a, b, &a);
  return a;
}

TBH_BUILTIN __int128 __divti3(__int128 a, __int128 b) {
  return tbh_negated(__udivti3(tbh_magnitude(a), tbh_magnitude(b)), (a < 0) != (b < 0));
}

TBH_BUILTIN __int128 __modti3(__int128 a, __int128 b) {
  return tbh_negated(__umodti3(tbh_magnitude(a), tbh_magnitude(b)), a < 0);
}

/* Gives the top 64 bits. The last is set if any below it is, so that they round as the whole would. */
static uint64_t tbh_top_bits(TbhU128 value, int* shift) {
  *shift = value >> 64 ? 64 - __builtin_clzll((uint64_t)(value >> 64)) : 0;
  return (uint64_t)(value >> *shift) | (value >> *shift << *shift != value);
}

TBH_BUILTIN double __floatuntidf(TbhU128 value) {
  int shift;
  double top = (double)tbh_top_bits(value, &shift);
  return scalbn(top, shift);
}

TBH_BUILTIN float __floatuntisf(TbhU128 value) {
  int shift;
  float top = (float)tbh_top_bits(value, &shift);
  return scalbnf(top, shift);
}

TBH_BUILTIN double __floattidf(__int128 a) { return __floatuntidf(tbh_magnitude(a)) * (a < 0 ? -1 : 1); }
TBH_BUILTIN float __floattisf(__int128 a) { return __floatuntisf(tbh_magnitude(a)) * (a < 0 ? -1 : 1); }

TBH_BUILTIN TbhU128 __fixunsdfti(double value) {
  uint64_t high = (uint64_t)(value * 0x1p-64);
  return (TbhU128)high << 64 | (uint64_t)(value - (double)high * 0x1p64);
}

TBH_BUILTIN __int128 __fixdfti(double a) { return tbh_negated(__fixunsdfti(fabs(a)), a < 0); }
TBH_BUILTIN TbhU128 __fixunssfti(float a) { return __fixunsdfti(a); }
TBH_BUILTIN __int128 __fixsfti(float a) { return __fixdfti(a); }

/* In C, a complex number with one infinite part is infinite even if the other is NaN. This gives such a
 * number's direction, as parts of 0 and ±1, and any other number with 0 for NaN. */
static void tbh_direction(double* real, double* imaginary) {
  const int is_infinite = __builtin_isinf(*real) || __builtin_isinf(*imaginary);
  double* parts[] = {real, imaginary};
  for (int at = 0; at < 2; at++) {
    const double part = *parts[at];
    if (is_infinite || __builtin_isnan(part)) *parts[at] = copysign(!!__builtin_isinf(part), part);
  }
}

TBH_BUILTIN double _Complex __muldc3(double a, double b, double c, double d) {
  const double terms[] = {a, b, c, d, a * c, b * d, a * d, b * c};
  const double real = terms[4] - terms[5], imaginary = terms[6] + terms[7];
  int has_infinity = 0;
  for (int at = 0; at < 8; at++) has_infinity |= !!__builtin_isinf(terms[at]);
  if (!has_infinity || !__builtin_isnan(real) || !__builtin_isnan(imaginary)) {
    return __builtin_complex(real, imaginary);
  }
  tbh_direction(&a, &b);
  tbh_direction(&c, &d);
  return __builtin_complex(INFINITY * (a * c - b * d), INFINITY * (a * d + b * c));
}

TBH_BUILTIN double _Complex __divdc3(double a, double b, double c, double d) {
  const double largest = fmax(fabs(c), fabs(d));
  if (c == 0 && d == 0) return __builtin_complex(a / c, b / c);
  /* Scaled, so that the divisor's square neither overflows nor vanishes. */
  const int scale = __builtin_isfinite(largest) && largest != 0 ? -ilogb(largest) : 0;
  c = scalbn(c, scale);
  d = scalbn(d, scale);
  const double square = c * c + d * d;
  const double real = scalbn((a * c + b * d) / square, scale),
               imaginary = scalbn((b * c - a * d) / square, scale);
  const int is_infinite = (__builtin_isinf(a) || __builtin_isinf(b)) && __builtin_isfinite(square);
  const int is_zero = __builtin_isinf(largest) && __builtin_isfinite(a) && __builtin_isfinite(b);
  if (!__builtin_isnan(real) || !__builtin_isnan(imaginary) || !(is_infinite || is_zero)) {
    return __builtin_complex(real, imaginary);
  }
  tbh_direction(&a, &b);
  tbh_direction(&c, &d);
  const double size = is_infinite ? INFINITY : 0;
  return __builtin_complex(size * (a * c + b * d), size * (b * c - a * d));
}

TBH_BUILTIN float _Complex __mulsc3(float a, float b, float c, float d) { return __muldc3(a, b, c, d); }
TBH_BUILTIN float _Complex __divsc3(float a, float b, float c, float d) { return __divdc3(a, b, c, d); }
