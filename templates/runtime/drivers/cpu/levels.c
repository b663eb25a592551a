#include "levels.h"

#include <string.h>

/* Each architecture lists its levels. Each of the first includes those before it, and tbh_cpu_best_level gives
 * the index of the last that the processor has. Any others stand alone: tbh_cpu_further_levels gives a bit each. */
#if defined(__x86_64__) || defined(_M_X64)

static const char* const tbh_cpu_levels[] = {"x86-64",         "x86-64-v2",      "x86-64-v3",     "x86-64-v4",
                                             "x86-64-v3-vnni", "x86-64-v4-vnni", "x86-64-v4-bf16"};

typedef struct {
  uint32_t eax, ebx, ecx, edx;
} TbhCpuLeaf;

static TbhCpuLeaf tbh_cpu_query(uint32_t leaf, uint32_t part) {
  TbhCpuLeaf out;
#ifdef TBH_MSVC
  int registers[4];
  __cpuidex(registers, (int)leaf, (int)part);
  memcpy(&out, registers, sizeof out);
#else
  __asm__("cpuid" : "=a"(out.eax), "=b"(out.ebx), "=c"(out.ecx), "=d"(out.edx) : "a"(leaf), "c"(part));
#endif
  return out;
}

/* A leaf past the last one of its range answers with another's bits. */
static TbhCpuLeaf tbh_cpu_leaf(uint32_t leaf) {
  return leaf <= tbh_cpu_query(leaf & 0x80000000u, 0).eax ? tbh_cpu_query(leaf, 0) : (TbhCpuLeaf){0, 0, 0, 0};
}

static uint32_t tbh_cpu_saved_registers(void) {
#ifdef TBH_MSVC
  return (uint32_t)_xgetbv(0);
#else
  uint32_t low, high;
  __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return low;
#endif
}

#ifdef __APPLE__
#include <sys/sysctl.h>

/* macOS starts to save a thread's AVX-512 registers when the thread first uses them. */
static bool tbh_cpu_saves_avx512(void) {
  int value = 0;
  size_t size = sizeof value;
  return sysctlbyname("hw.optional.avx512f", &value, &size, NULL, 0) == 0 && value;
}
#else
static bool tbh_cpu_saves_avx512(void) { return (tbh_cpu_saved_registers() & 0xe0) == 0xe0; }
#endif

static bool tbh_cpu_has(uint32_t bits, uint32_t wanted) { return (bits & wanted) == wanted; }

/* The levels are those of the x86-64 psABI. */
static int tbh_cpu_best_level(void) {
  const uint32_t sse3 = 1u << 0, ssse3 = 1u << 9, fma = 1u << 12, cx16 = 1u << 13, sse41 = 1u << 19,
                 sse42 = 1u << 20, movbe = 1u << 22, popcnt = 1u << 23, osxsave = 1u << 27, avx = 1u << 28,
                 f16c = 1u << 29;
  const uint32_t bmi1 = 1u << 3, avx2 = 1u << 5, bmi2 = 1u << 8, avx512f = 1u << 16, avx512dq = 1u << 17,
                 avx512cd = 1u << 28, avx512bw = 1u << 30, avx512vl = 1u << 31;
  const uint32_t lahf = 1u << 0, lzcnt = 1u << 5;
  const uint32_t xmm = 1u << 1, ymm = 1u << 2;
  uint32_t basic = tbh_cpu_query(1, 0).ecx, newer = tbh_cpu_leaf(7).ebx;
  uint32_t extended = tbh_cpu_leaf(0x80000001u).ecx;

  if (!tbh_cpu_has(basic, sse3 | ssse3 | sse41 | sse42 | cx16 | popcnt) || !(extended & lahf)) return 0;
  if (!tbh_cpu_has(basic, avx | fma | f16c | movbe | osxsave) || !tbh_cpu_has(newer, avx2 | bmi1 | bmi2) ||
      !(extended & lzcnt) || !tbh_cpu_has(tbh_cpu_saved_registers(), xmm | ymm)) {
    return 1;
  }
  if (!tbh_cpu_has(newer, avx512f | avx512dq | avx512cd | avx512bw | avx512vl)) return 2;
  return tbh_cpu_saves_avx512() ? 3 : 2;
}

static uint32_t tbh_cpu_further_levels(int best) {
  const uint32_t avx512_vnni = 1u << 11, avx_vnni = 1u << 4, avx512_bf16 = 1u << 5, amd = 0x68747541; /* "Auth" */
  if (best < 2) return 0;
  TbhCpuLeaf first = tbh_cpu_leaf(7);
  uint32_t second = first.eax ? tbh_cpu_query(7, 1).eax : 0, levels = second & avx_vnni ? 1u << 4 : 0;
  if (best < 3 || !(first.ecx & avx512_vnni)) return levels;
  /* Only on AMD's processors is the bfloat16 dot product known to beat the two multiply-adds that it replaces. */
  return levels | 1u << 5 | (second & avx512_bf16 && tbh_cpu_query(0, 0).ebx == amd ? 1u << 6 : 0);
}
#define TBH_CPU_HAS_FURTHER_LEVELS

#elif defined(__aarch64__) || defined(_M_ARM64)

static const char* const tbh_cpu_levels[] = {"armv8-a", "armv8.2-a", "armv8.6-a"};

#if defined(__linux__)
#include <sys/auxv.h>

static int tbh_cpu_best_level(void) {
  /* Linux's HWCAP bits, which old headers lack. */
  const unsigned long half = 1ul << 9, simd_half = 1ul << 10, dot = 1ul << 20;
  const unsigned long i8mm = 1ul << 13, bf16 = 1ul << 14, hwcap2 = 26;
  if (~getauxval(AT_HWCAP) & (half | simd_half | dot)) return 0;
  return ~getauxval(hwcap2) & (i8mm | bf16) ? 1 : 2;
}
#elif defined(__APPLE__)
#include <sys/sysctl.h>

static bool tbh_cpu_has(const char* feature) {
  int value = 0;
  size_t size = sizeof value;
  return sysctlbyname(feature, &value, &size, NULL, 0) == 0 && value;
}

/* The first Apple silicon Mac already had float16 and dot products. */
static int tbh_cpu_best_level(void) {
  return tbh_cpu_has("hw.optional.arm.FEAT_I8MM") && tbh_cpu_has("hw.optional.arm.FEAT_BF16") ? 2 : 1;
}
#elif defined(_WIN32)
/* Older Windows says nothing of float16, but each processor that it runs on has that if it has dot products. */
static int tbh_cpu_best_level(void) {
  const DWORD dot = 43, i8mm = 66, bf16 = 68; /* PF_ARM_V82_DP_INSTRUCTIONS_AVAILABLE and the like, which old headers lack */
  if (!IsProcessorFeaturePresent(dot)) return 0;
  return IsProcessorFeaturePresent(i8mm) && IsProcessorFeaturePresent(bf16) ? 2 : 1;
}
#else
static int tbh_cpu_best_level(void) { return 0; }
#endif

#else
#error "tvm-buildhook has no CPU levels for this architecture"
#endif

TBH_INTERNAL bool tbh_cpu_supports(const char* level) {
  static uint32_t known; /* a bit for each level. To ask the processor is slow in a virtual machine. */
  uint32_t levels = tbh_load_word(&known);
  if (!levels) {
    int best = tbh_cpu_best_level();
    levels = (2u << best) - 1;
#ifdef TBH_CPU_HAS_FURTHER_LEVELS
    levels |= tbh_cpu_further_levels(best);
#endif
    tbh_store_word(&known, levels);
  }
  for (int i = 0; i < (int)(sizeof tbh_cpu_levels / sizeof *tbh_cpu_levels); ++i) {
    if (strcmp(level, tbh_cpu_levels[i]) == 0) return levels >> i & 1;
  }
  return false;
}
