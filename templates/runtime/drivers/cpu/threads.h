/* The threads behind T.parallel, with the ABI of TVMBackendParallelLaunch and TVMBackendParallelBarrier. */
#ifndef TBH_THREADS_H_
#define TBH_THREADS_H_

#include "os/os.h"

/* Kernels read `num_task` to find their share of a loop. */
typedef struct {
  void* sync_handle;
  int32_t num_task;
} TbhParallelEnv;

enum { TBH_ANY_TASKS = -1 };

/* Runs `task` once for each id below env->num_task, and gives 0 or the first failure, whose error is then
 * raised in the calling thread.
 *
 * `num_tasks` is the most tasks to make, or 0 for one for each thread. TBH_ANY_TASKS makes several for each
 * thread, which evens out the load; those do not all run at once, so they must not use the barrier. A launch
 * that finds the pool at work, for another thread or round this very call, makes a single task. */
TBH_INTERNAL int tbh_parallel_launch(int (*task)(int task_id, TbhParallelEnv* env, void* closure),
                                     void* closure, int num_tasks);

/* Waits for all tasks of the launch. Once one has failed it waits no more, and gives -1. */
TBH_INTERNAL int tbh_parallel_barrier(int task_id, TbhParallelEnv* env);

/* The threads that a launch uses, its caller included. Asking starts none. */
TBH_INTERNAL int tbh_thread_count(void);

/* Sets that for later launches, also in forked children. Gives false for a count that is out of range. */
TBH_INTERNAL bool tbh_set_thread_count(int64_t count);

#endif
