/* DMA queues. They share one engine that works in order, so a group is just the count of transfers that
 * must be done for it to be. */
#include "internal.h"

typedef struct {
  uint64_t ends[TBH_HEXAGON_DMA_SLOTS]; /* a ring, of the groups that may be unfinished */
  uint32_t oldest;
  uint32_t count;
  bool has_open_group;
} DmaQueue;

static struct {
  void* lock;
  TbhHexagonTransfer transfers[TBH_HEXAGON_DMA_SLOTS]; /* a ring */
  uint32_t oldest;
  uint64_t started;
  uint64_t done;
  DmaQueue queues[TBH_HEXAGON_DMA_QUEUES];
} dma;

static TbhHexagonTransfer* transfer_at(uint64_t number) {
  return &dma.transfers[(dma.oldest + (uint32_t)(number - dma.done)) % TBH_HEXAGON_DMA_SLOTS];
}

static bool retire_transfer(void) {
  if (dma.done == dma.started || !session.port.dma_is_done(&dma.transfers[dma.oldest])) return false;
  dma.oldest = (dma.oldest + 1) % TBH_HEXAGON_DMA_SLOTS;
  ++dma.done;
  return true;
}

static void finish_transfers(uint64_t count) {
  while (dma.done < count) retire_transfer();
}

static void finish_oldest_group(DmaQueue* queue) {
  finish_transfers(queue->ends[queue->oldest]);
  queue->oldest = (queue->oldest + 1) % TBH_HEXAGON_DMA_SLOTS;
  --queue->count;
}

static void commit_group(DmaQueue* queue) {
  if (queue->count == TBH_HEXAGON_DMA_SLOTS) finish_oldest_group(queue);
  queue->ends[(queue->oldest + queue->count++) % TBH_HEXAGON_DMA_SLOTS] = dma.started;
}

/* Takes the lock, unless it fails. */
static DmaQueue* enter_queue(int32_t queue) {
  if (check_session("DMA") != 0) return NULL;
  if (queue < 0 || queue >= TBH_HEXAGON_DMA_QUEUES) {
    tbh_hexagon_fail("ValueError", "there is no DMA queue %d: they are 0 to %d", (int)queue,
                     TBH_HEXAGON_DMA_QUEUES - 1);
    return NULL;
  }
  wait_for(dma.lock);
  return &dma.queues[queue];
}

TBH_PUBLIC int tbh_hexagon_dma_copy(int32_t queue, void* to, const void* from, size_t bytes,
                                    bool bypass_cache) {
  if (bytes && !(to && from)) return tbh_hexagon_fail("ValueError", "a DMA copy got a null address");
  DmaQueue* chosen = enter_queue(queue);
  if (!chosen) return -1;
  bool to_bypasses = bypass_cache && is_in_vtcm(from) && !is_in_vtcm(to);
  bool from_bypasses = bypass_cache && is_in_vtcm(to) && !is_in_vtcm(from);
  const size_t longest = TBH_HEXAGON_DMA_MAX_BYTES & ~(size_t)(TBH_HEXAGON_ALIGNMENT - 1);
  for (size_t at = 0, piece; at < bytes; at += piece) {
    piece = bytes - at < longest ? bytes - at : longest;
    if (dma.started - dma.done == TBH_HEXAGON_DMA_SLOTS) finish_transfers(dma.done + 1);
    TbhHexagonTransfer* transfer = transfer_at(dma.started++);
    uint32_t slot = (uint32_t)(transfer - dma.transfers);
    *transfer = (TbhHexagonTransfer){slot,        (char*)to + at, (const char*)from + at, (uint32_t)piece,
                                     to_bypasses, from_bypasses};
    session.port.dma_start(transfer);
  }
  if (!chosen->has_open_group) commit_group(chosen);
  post(dma.lock);
  return 0;
}

static int set_group(int32_t queue, bool is_open) {
  DmaQueue* chosen = enter_queue(queue);
  if (!chosen) return -1;
  bool was_open = chosen->has_open_group;
  chosen->has_open_group = is_open;
  if (was_open && !is_open) commit_group(chosen);
  post(dma.lock);
  if (was_open != is_open) return 0;
  return tbh_hexagon_fail("RuntimeError", "DMA queue %d has %s", (int)queue,
                          is_open ? "an open group already" : "no open group to end");
}

TBH_PUBLIC int tbh_hexagon_dma_start_group(int32_t queue) { return set_group(queue, true); }
TBH_PUBLIC int tbh_hexagon_dma_end_group(int32_t queue) { return set_group(queue, false); }

TBH_PUBLIC int tbh_hexagon_dma_wait(int32_t queue, int32_t in_flight) {
  if (in_flight < 0) return tbh_hexagon_fail("ValueError", "cannot wait for %d DMA groups", (int)in_flight);
  DmaQueue* chosen = enter_queue(queue);
  if (!chosen) return -1;
  bool is_open = chosen->has_open_group;
  while (!is_open && chosen->count > (uint32_t)in_flight) finish_oldest_group(chosen);
  post(dma.lock);
  return is_open ? tbh_hexagon_fail("RuntimeError", "end the group of DMA queue %d first", (int)queue) : 0;
}

TBH_PUBLIC int tbh_hexagon_dma_poll(int32_t queue) {
  DmaQueue* chosen = enter_queue(queue);
  if (!chosen) return -1;
  while (retire_transfer()) continue;
  while (chosen->count && chosen->ends[chosen->oldest] <= dma.done) finish_oldest_group(chosen);
  int count = (int)chosen->count;
  post(dma.lock);
  return count;
}

static bool overlaps(const void* first, size_t first_bytes, const void* second, size_t second_bytes) {
  return (uintptr_t)first - (uintptr_t)second < second_bytes ||
         (uintptr_t)second - (uintptr_t)first < first_bytes;
}

/* Memory must not change hands while the engine reads or writes it. */
static void finish_dma_on(const void* data, size_t bytes) {
  wait_for(dma.lock);
  for (uint64_t end = dma.started; end > dma.done; --end) {
    const TbhHexagonTransfer* transfer = transfer_at(end - 1);
    if (overlaps(transfer->to, transfer->bytes, data, bytes) ||
        overlaps(transfer->from, transfer->bytes, data, bytes)) {
      finish_transfers(end);
    }
  }
  post(dma.lock);
}

static void finish_all_dma(void) {
  wait_for(dma.lock);
  finish_transfers(dma.started);
  post(dma.lock);
}

static int open_dma(void) {
  if (create_semaphore(&dma.lock, 1) != 0) return -1;
  if (check_port(session.port.dma_open(), "open the DMA engine") == 0) return 0;
  destroy_semaphore(dma.lock);
  return -1;
}

static void close_dma(void) {
  finish_all_dma();
  session.port.dma_close();
  destroy_semaphore(dma.lock);
  memset(&dma, 0, sizeof dma);
}
