/* Gives each run of a random operator the key from which its kernel computes every element. */
#include "os/os.h"

static struct {
  uint32_t is_seeded, low, high, draws;
} generator;

/* SplitMix64's step and output function. */
static uint64_t mixed(uint64_t bits) {
  bits += 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

static void set_seed(uint64_t seed) {
  tbh_store_word(&generator.low, (uint32_t)seed);
  tbh_store_word(&generator.high, (uint32_t)(seed >> 32));
  tbh_store_word(&generator.draws, 0);
  tbh_store_word(&generator.is_seeded, 1);
}

/* Gives 31 bits, which any device takes as a size. The module's seed comes before the node's own, which may be NULL.
 * With neither, each draw has fresh entropy, so that forked processes differ too. */
static int64_t draw(const int64_t* own_seed) {
  uint64_t seed = (uint64_t)tbh_load_word(&generator.high) << 32 | tbh_load_word(&generator.low);
  if (!tbh_load_word(&generator.is_seeded)) seed = own_seed ? (uint64_t)*own_seed : tbh_entropy();
  return (int64_t)(mixed(mixed(seed) + tbh_add_word(&generator.draws, 1)) >> 33);
}
