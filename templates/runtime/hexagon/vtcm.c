/* The VTCM pool. It lists the blocks in use by address, so free space is the gaps, and is always coalesced.
 *
 * The caller supplies each block's record, which keeps bookkeeping out of VTCM, and holds the buffers' lock.
 */
#include "internal.h"

typedef struct VtcmBlock {
  uintptr_t start;
  size_t bytes;
  struct VtcmBlock* next;
} VtcmBlock;

static struct {
  void* base;
  size_t bytes;
  VtcmBlock* blocks;
} vtcm;

/* The free space before `*link`, from its first aligned address. */
typedef struct {
  VtcmBlock** link;
  uintptr_t start;
  size_t bytes;
} Gap;

static Gap gap_after(VtcmBlock* block) {
  VtcmBlock** link = block ? &block->next : &vtcm.blocks;
  uintptr_t from = block ? block->start + block->bytes : (uintptr_t)vtcm.base;
  size_t room = (*link ? (*link)->start : (uintptr_t)vtcm.base + vtcm.bytes) - from;
  size_t padding = align_up(from, TBH_HEXAGON_ALIGNMENT) - from;
  return (Gap){link, from + padding, room > padding ? room - padding : 0};
}

static TbhHexagonVtcmUsage vtcm_usage(void) {
  TbhHexagonVtcmUsage usage = {vtcm.bytes, vtcm.bytes, gap_after(NULL).bytes};
  for (VtcmBlock* block = vtcm.blocks; block; block = block->next) {
    size_t gap = gap_after(block).bytes;
    usage.free -= block->bytes;
    if (gap > usage.largest) usage.largest = gap;
  }
  return usage;
}

/* Takes the smallest gap that fits, to keep the large ones whole. */
static int vtcm_take(VtcmBlock* taken, size_t bytes) {
  Gap best = gap_after(NULL);
  for (VtcmBlock* block = vtcm.blocks; block; block = block->next) {
    Gap gap = gap_after(block);
    if (gap.bytes >= bytes && (best.bytes < bytes || gap.bytes < best.bytes)) best = gap;
  }
  if (best.bytes < bytes) {
    TbhHexagonVtcmUsage usage = vtcm_usage();
    return tbh_hexagon_fail("MemoryError",
                            "VTCM is exhausted: %zu bytes are wanted, %zu of %zu are free, and the largest "
                            "buffer that fits has %zu",
                            bytes, usage.free, usage.total, usage.largest);
  }
  *taken = (VtcmBlock){best.start, bytes, *best.link};
  *best.link = taken;
  return 0;
}

static void vtcm_give_back(VtcmBlock* block) {
  VtcmBlock** link = &vtcm.blocks;
  while (*link != block) link = &(*link)->next;
  *link = block->next;
}

static bool is_in_vtcm(const void* data) { return (uintptr_t)data - (uintptr_t)vtcm.base < vtcm.bytes; }

static int open_vtcm(void) {
  return check_port(session.port.vtcm_acquire(&vtcm.base, &vtcm.bytes), "get VTCM");
}

static void close_vtcm(void) {
  session.port.vtcm_release(vtcm.base);
  memset(&vtcm, 0, sizeof vtcm);
}
