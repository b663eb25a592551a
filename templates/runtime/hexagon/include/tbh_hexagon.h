/* The device API of the Hexagon runtime: a session, and its memory, DMA queues and threads.
 *
 * A function fails by giving -1 or NULL, and tbh_hexagon_error() then says why. Within a session any thread
 * may call any of them. All system-libs in one program share one session.
 */
#ifndef TBH_HEXAGON_H_
#define TBH_HEXAGON_H_

#include <dlpack/dlpack.h>

#include "tbh_hexagon_port.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The newest failure in any thread, kernels' included, as "<kind>: <message>". */
const char* tbh_hexagon_error(void);

/* Starts the session: power, VTCM, buffers, threads, DMA. If one fails, the earlier ones are released.
 * The port is copied; NULL stands for the portable one. */
int tbh_hexagon_acquire(const TbhHexagonPort* port);
/* Ends it, in the reverse order. Transfers and jobs are finished, and all buffers are freed. No other
 * thread of yours may be using the runtime during either call. */
int tbh_hexagon_release(void);

/* kDLHexagon, or kDLCPU: on the DSP they are the same memory. */
bool tbh_hexagon_is_valid_device(DLDevice device);

#define TBH_HEXAGON_ALIGNMENT 2048 /* of every buffer and row, at least */

/* Flat DDR. `alignment` is a power of two. */
void* tbh_hexagon_allocate(DLDevice device, size_t bytes, size_t alignment);
/* With the scope NULL, "" or "global", flat DDR for a tensor of any rank. With "global.ddr" or
 * "global.vtcm" the shape is physical: rank 0 or 1 is flat, and rank 2 gives a table of shape[0] pointers
 * to rows of shape[1] elements. */
void* tbh_hexagon_allocate_nd(DLDevice device, int32_t ndim, const int64_t* shape, DLDataType dtype,
                              const char* scope);
int tbh_hexagon_free(DLDevice device, void* data);

/* Flat DDR that is kept for reuse when it is freed. */
void* tbh_hexagon_allocate_workspace(DLDevice device, size_t bytes);
int tbh_hexagon_free_workspace(DLDevice device, void* data);

/* Between contiguous tensors of the same size in bytes. Either may be a table of rows, or your own memory. */
int tbh_hexagon_copy(const DLTensor* from, const DLTensor* to);

typedef struct {
  size_t total;
  size_t free;
  size_t largest; /* the largest buffer that would fit now */
} TbhHexagonVtcmUsage;

int tbh_hexagon_vtcm_usage(TbhHexagonVtcmUsage* usage);

#define TBH_HEXAGON_DMA_QUEUES 10

/* Starts a copy. It is a group by itself, unless it stands between a group's start and end. */
int tbh_hexagon_dma_copy(int32_t queue, void* to, const void* from, size_t bytes, bool bypass_cache);
int tbh_hexagon_dma_start_group(int32_t queue);
int tbh_hexagon_dma_end_group(int32_t queue);
/* Waits until at most the newest `in_flight` groups of the queue are unfinished. */
int tbh_hexagon_dma_wait(int32_t queue, int32_t in_flight);
/* Gives the number of the queue's unfinished groups. */
int tbh_hexagon_dma_poll(int32_t queue);

#define TBH_HEXAGON_PIPE_JOBS 1000

/* Queues a job for the thread of a unit, waiting while its pipe is full. Jobs run in order. A unit that has
 * no thread runs the job here and now. */
int tbh_hexagon_submit(int32_t unit, void (*run)(void*), void* argument);
/* Waits for the unit's jobs so far. A job must not wait for its own unit. */
int tbh_hexagon_finish(int32_t unit);

#ifdef __cplusplus
}
#endif

#endif
