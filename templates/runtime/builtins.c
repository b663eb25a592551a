/* Routines that LLVM calls from kernels where a processor has no instruction for the job.
 *
 * They belong to a compiler's own library. But GCC's has the float16 ones from version 12 and the bfloat16
 * ones from 13, MSVC has none, and zig takes half a minute to build its own. Unlike the rest of the
 * runtime this file is compiled on its own, since other objects call it.
 */
#include <stdint.h>
#include <string.h>

#ifdef _WIN32
#define TBH_BUILTIN
#else
#define TBH_BUILTIN __attribute__((weak, visibility("hidden")))
#endif

/* A 16-bit float travels in the low bits of a float's register. Saying so needs no _Float16. */
static float tbh_in_register(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

#if (defined(__APPLE__) && defined(__x86_64__)) || defined(__hexagon__)
/* Here these calls pass a float16 as an integer. */
typedef uint16_t TbhHalf;
static TbhHalf tbh_half(uint16_t bits) { return bits; }
#else
typedef float TbhHalf;
static TbhHalf tbh_half(uint16_t bits) { return tbh_in_register(bits); }
#endif

/* Rounds once, to nearest even, to the 16-bit format with that many bits of fraction. */
static inline uint16_t tbh_narrow(double value, int fraction_bits) {
  uint64_t bits;
  memcpy(&bits, &value, sizeof bits);
  const int top = (1 << (15 - fraction_bits)) - 1;
  const uint64_t sign = bits >> 63 << 15, infinity = (uint64_t)top << fraction_bits, one = (uint64_t)1 << 52;
  uint64_t fraction = bits & (one - 1);
  int exponent = (int)(bits >> 52 & 0x7ff), shift = 52 - fraction_bits;
  if (exponent == 0x7ff && fraction) return (uint16_t)(sign | infinity | (fraction | one / 2) >> shift);

  exponent += top / 2 - 1023;
  if (exponent >= top) return (uint16_t)(sign | infinity);
  if (exponent < 1) {
    shift += 1 - exponent;
    exponent = 1;
    if (shift > 53) return (uint16_t)sign;
  }
  fraction |= one;
  fraction = (fraction + ((uint64_t)1 << (shift - 1)) - 1 + (fraction >> shift & 1)) >> shift;
  /* The leading one, and a carry out of the rounding, add to the exponent. */
  return (uint16_t)(sign | (((uint64_t)(exponent - 1) << fraction_bits) + fraction));
}

static float tbh_widen(TbhHalf half) {
  uint16_t bits;
  memcpy(&bits, &half, sizeof bits);
  uint32_t sign = (uint32_t)(bits >> 15) << 31, rest = bits & 0x7fffu;
  if (rest >= 0x7c00) return tbh_in_register(sign | 0x7f800000u | rest << 13);
  if (rest >= 0x0400) return tbh_in_register(sign | ((rest << 13) + ((127u - 15u) << 23)));
  float subnormal = (float)rest / (1 << 24);
  return sign ? -subnormal : subnormal;
}

TBH_BUILTIN float __extendhfsf2(TbhHalf half) { return tbh_widen(half); }
TBH_BUILTIN double __extendhfdf2(TbhHalf half) { return tbh_widen(half); }
TBH_BUILTIN TbhHalf __truncsfhf2(float value) { return tbh_half(tbh_narrow(value, 10)); }
TBH_BUILTIN TbhHalf __truncdfhf2(double value) { return tbh_half(tbh_narrow(value, 10)); }
TBH_BUILTIN float __truncsfbf2(float value) { return tbh_in_register(tbh_narrow(value, 7)); }
TBH_BUILTIN float __truncdfbf2(double value) { return tbh_in_register(tbh_narrow(value, 7)); }

TBH_BUILTIN double __powidf2(double base, int power) {
  double result = 1;
  for (int left = power; left; left /= 2, base *= base) {
    if (left % 2) result *= base;
  }
  return power < 0 ? 1 / result : result;
}

TBH_BUILTIN float __powisf2(float base, int power) { return (float)__powidf2(base, power); }
