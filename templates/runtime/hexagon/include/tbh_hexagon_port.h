/* All that the Hexagon runtime needs of Qualcomm's SDK and of the silicon.
 *
 * Take tbh_hexagon_portable_port(), replace the parts that your system has, and give the result to
 * tbh_hexagon_acquire(). A function that returns int gives 0, or a code that the error will show.
 */
#ifndef TBH_HEXAGON_PORT_H_
#define TBH_HEXAGON_PORT_H_

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The hardware units. The runtime starts one thread for each. */
enum {
  TBH_HEXAGON_DMA_0,
  TBH_HEXAGON_HTP_0,
  TBH_HEXAGON_HVX_0,
  TBH_HEXAGON_HVX_1,
  TBH_HEXAGON_HVX_2,
  TBH_HEXAGON_HVX_3,
  TBH_HEXAGON_UNITS
};

#define TBH_HEXAGON_DMA_SLOTS 100          /* the most transfers in flight */
#define TBH_HEXAGON_DMA_MAX_BYTES 0xFFFFFF /* a descriptor's length has 24 bits */

typedef struct {
  uint32_t slot; /* below TBH_HEXAGON_DMA_SLOTS, and this transfer's alone until it is done */
  void* to;
  const void* from;
  uint32_t bytes;
  bool to_bypasses_cache; /* asked for only on the DDR side of a transfer to or from VTCM */
  bool from_bypasses_cache;
} TbhHexagonTransfer;

typedef struct {
  /* Votes for clocks, and for the vector and matrix units. */
  int (*power_on)(void);
  void (*power_off)(void);

  /* One contiguous region. */
  int (*vtcm_acquire)(void** base, size_t* bytes);
  void (*vtcm_release)(void* base);

  /* Starts a thread that holds `unit` while it runs. To do without it, leave `*thread` NULL and give 0. */
  int (*thread_start)(int32_t unit, size_t stack_bytes, void (*run)(void*), void* argument, void** thread);
  void (*thread_join)(void* thread);
  size_t stack_bytes;

  /* Counting semaphores, which are also the runtime's locks. Creating gives NULL if it fails. */
  void* (*semaphore_create)(uint32_t count);
  void (*semaphore_destroy)(void* semaphore);
  void (*semaphore_wait)(void* semaphore);
  void (*semaphore_post)(void* semaphore);

  /* Transfers must take effect in the order of their starts. Only the oldest is ever asked about, until it
   * is done. Calls never overlap, but they come from whichever thread copies or waits. */
  int (*dma_open)(void);
  void (*dma_close)(void);
  void (*dma_start)(const TbhHexagonTransfer* transfer);
  bool (*dma_is_done)(const TbhHexagonTransfer* transfer);
} TbhHexagonPort;

/* No power votes, 8 MiB from malloc as VTCM, POSIX threads with 16 KiB stacks where the system has them,
 * and memcpy as the DMA engine. */
TbhHexagonPort tbh_hexagon_portable_port(void);

#ifdef __cplusplus
}
#endif

#endif
