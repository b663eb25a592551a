/* One launch at a time owns the pool. It offers task i to worker i, runs task 0, and then takes back each
 * offer that is still open. So a slice of a loop tends to stay in one core's cache, yet no launch waits
 * for a worker that is asleep or has lost its CPU. Those tasks never outnumber threads, so a barrier is safe.
 *
 * A loop with no barrier has each task cut into pieces. A thread that has done its own takes the others',
 * which evens out slow cores and uneven rows.
 *
 * Workers never end, and the library is pinned, so dlclose and exit have nothing to wait for.
 */
#include "threads.h"

#include <stdlib.h>

#include "driver.h"

enum {
  TBH_POOL_MOST_THREADS = 1024,
  TBH_POOL_LINE = 128, /* what processors move between cores at once, at most */
  TBH_POOL_PIECES = 4,
  /* A wait spins for some microseconds, yields for under a millisecond, and then sleeps. One within a
   * launch yields for longer: its end is sure, and a virtual CPU can take milliseconds to wake. */
  TBH_POOL_SPINS = 256,
  TBH_POOL_YIELDS = 1000,
  TBH_POOL_LAUNCH_YIELDS = 20000,
  TBH_POOL_OPEN = 1,   /* the low bit of an offer; the rest counts offers */
  TBH_POOL_BROKEN = 1, /* the low bit of the barrier's phase; the rest counts crossings */
};

/* Where threads sleep until a word changes. */
typedef struct {
  _Alignas(TBH_POOL_LINE) uint32_t sleepers;
  int yields;
  TbhMutex mutex;
  TbhCondition changed;
} TbhGate;

typedef struct {
  _Alignas(TBH_POOL_LINE) TbhThread thread;
  struct TbhPool* pool;
  uint32_t offer;
  uint32_t taken; /* pieces of its task, or more */
} TbhWorker;

typedef struct TbhPool {
  uint32_t forks; /* the pool is of no use in a process with another count */
  uint32_t size;  /* threads wanted, or those that could be started */
  uint32_t busy;
  uint32_t started;   /* the highest task id that has a worker */
  uint32_t active;    /* the size at the last launch; workers beyond it are parked */
  TbhWorker* workers; /* by task id; the first has no thread */

  _Alignas(TBH_POOL_LINE) int (*task)(int task_id, TbhParallelEnv* env, void* closure);
  void* closure;
  TbhParallelEnv env;
  int pieces;          /* of each task; `env` counts pieces */
  uint32_t unfinished; /* of the tasks on offer */
  uint32_t status;

  _Alignas(TBH_POOL_LINE) uint32_t arrived;
  uint32_t phase;

  TbhGate work;     /* for offers */
  TbhGate parking;  /* for `active`, so that a launch wakes no worker that it does not use */
  TbhGate progress; /* for `unfinished` and `phase` */

  TbhError error; /* of the first task that failed */
} TbhPool;

/* Gives the word's value once that is not `old`. */
static uint32_t tbh_gate_await(TbhGate* gate, uint32_t* word, uint32_t old) {
  uint32_t value;
  for (int turn = 0; turn < TBH_POOL_SPINS + gate->yields; ++turn) {
    if ((value = tbh_load_word(word)) != old) return value;
    if (turn < TBH_POOL_SPINS) {
      tbh_pause();
    } else {
      tbh_yield();
    }
  }
  tbh_lock(&gate->mutex);
  tbh_add_word(&gate->sleepers, 1);
  while ((value = tbh_load_word(word)) == old) tbh_wait(&gate->changed, &gate->mutex);
  tbh_add_word(&gate->sleepers, -1);
  tbh_unlock(&gate->mutex);
  return value;
}

/* Call it after changing a word. Either this sees the sleeper, or the sleeper sees the change. */
static void tbh_gate_notify(TbhGate* gate) {
  if (!tbh_load_word(&gate->sleepers)) return;
  tbh_lock(&gate->mutex); /* by now the sleeper is inside tbh_wait */
  tbh_unlock(&gate->mutex);
  tbh_wake_all(&gate->changed);
}

static int tbh_pool_run_pieces(TbhPool* pool, int task_id) {
  if (pool->pieces == 1) return pool->task(task_id, &pool->env, pool->closure);
  for (int turn = 0, count = pool->env.num_task / pool->pieces; turn < count; ++turn) {
    int owner = (task_id + turn) % count, piece;
    uint32_t* taken = &pool->workers[owner].taken;
    while ((int)tbh_load_word(taken) < pool->pieces && (piece = (int)tbh_add_word(taken, 1)) <= pool->pieces) {
      int status = pool->task(owner * pool->pieces + piece - 1, &pool->env, pool->closure);
      if (status != 0) return status;
    }
  }
  return 0;
}

static void tbh_pool_run_task(TbhPool* pool, int task_id) {
  int status = tbh_pool_run_pieces(pool, task_id);
  if (status == 0) return;
  bool is_first = tbh_replace_word(&pool->status, 0, (uint32_t)status);
  tbh_take_error(is_first ? &pool->error : NULL); /* from this thread, where the caller would not find it */
  if (!is_first) return;
  tbh_add_word(&pool->phase, TBH_POOL_BROKEN);
  tbh_gate_notify(&pool->progress);
}

/* Runs a worker's task, unless another thread has taken the offer. */
static void tbh_pool_take(TbhPool* pool, TbhWorker* worker, uint32_t offer) {
  if (!(offer & TBH_POOL_OPEN) || !tbh_replace_word(&worker->offer, offer, offer + 1)) return;
  tbh_pool_run_task(pool, (int)(worker - pool->workers));
  if (tbh_add_word(&pool->unfinished, -1) == 0) tbh_gate_notify(&pool->progress);
}

static void tbh_pool_work(TbhThread* thread) {
  TbhWorker* worker = (TbhWorker*)thread;
  TbhPool* pool = worker->pool;
  for (uint32_t seen = 0;;) {
    for (uint32_t active = tbh_load_word(&pool->active); worker >= pool->workers + active;) {
      active = tbh_gate_await(&pool->parking, &pool->active, active);
    }
    uint32_t offer = tbh_gate_await(&pool->work, &worker->offer, seen);
    tbh_pool_take(pool, worker, offer);
    seen = offer + (offer & TBH_POOL_OPEN);
  }
}

/* Starts as many more workers as are wanted and the system allows, or parks some. Gives the size. */
static uint32_t tbh_pool_resize(TbhPool* pool) {
  uint32_t wanted = tbh_load_word(&pool->size), before = tbh_load_word(&pool->active);
  if (wanted == before) return wanted;
  tbh_pin_library();
  if (!pool->workers) {
    pool->workers = (TbhWorker*)tbh_aligned_alloc(TBH_POOL_LINE, TBH_POOL_MOST_THREADS * sizeof(TbhWorker));
  }
  for (; pool->workers && pool->started + 1 < wanted; ++pool->started) {
    TbhWorker* worker = &pool->workers[pool->started + 1];
    *worker = (TbhWorker){.thread = {tbh_pool_work}, .pool = pool};
    if (!tbh_start_thread(&worker->thread)) break;
  }
  uint32_t count = pool->started < wanted ? pool->started + 1 : wanted;
  tbh_replace_word(&pool->size, wanted, count);
  tbh_store_word(&pool->active, count);
  tbh_gate_notify(&pool->parking);
  /* An offer that is already closed makes a worker look at `active` again. */
  for (uint32_t i = count; i < before; ++i) tbh_add_word(&pool->workers[i].offer, 2 * TBH_POOL_OPEN);
  return count;
}

static uint32_t tbh_pool_chosen_size; /* by tbh_set_thread_count, or 0 */

static uint32_t tbh_pool_wanted_size(void) {
  const char* setting = getenv("TVM_NUM_THREADS");
  uint64_t size = tbh_load_word(&tbh_pool_chosen_size);
  if (size == 0 && setting) size = tbh_leading_number(setting);
  if (size == 0) size = (uint64_t)tbh_usable_cpus();
  return size < TBH_POOL_MOST_THREADS ? (uint32_t)size : TBH_POOL_MOST_THREADS;
}

/* This process's pool, or NULL without memory. A forked child inherits no workers, and perhaps locks that
 * are held, so it leaves its parent's pool untouched. For the same reason no lock guards this. */
static TbhPool* tbh_pool_get(void) {
  static void* current;
  uint32_t forks = tbh_fork_count();
  for (;;) {
    TbhPool* pool = (TbhPool*)tbh_load_pointer(&current);
    if (pool && pool->forks == forks) return pool;
    TbhPool* fresh = (TbhPool*)tbh_aligned_alloc(TBH_POOL_LINE, sizeof(TbhPool));
    if (!fresh) return NULL;
    static const TbhGate gate = {0, TBH_POOL_YIELDS, TBH_MUTEX_INIT, TBH_CONDITION_INIT};
    *fresh = (TbhPool){.forks = forks, .size = tbh_pool_wanted_size(), .work = gate, .parking = gate,
                       .progress = gate};
    fresh->progress.yields = TBH_POOL_LAUNCH_YIELDS;
    if (!tbh_replace_pointer(&current, pool, fresh)) tbh_aligned_free(fresh);
  }
}

TBH_INTERNAL int tbh_parallel_launch(int (*task)(int task_id, TbhParallelEnv* env, void* closure),
                                     void* closure, int num_tasks) {
  TbhPool* pool = num_tasks == 1 ? NULL : tbh_pool_get();
  if (!pool || tbh_load_word(&pool->size) == 1 || !tbh_replace_word(&pool->busy, 0, 1)) {
    TbhParallelEnv alone = {NULL, 1};
    return task(0, &alone, closure);
  }
  int count = (int)tbh_pool_resize(pool);
  if (num_tasks > 0 && num_tasks < count) count = num_tasks;

  /* Workers read these only after taking an offer, which orders the accesses. */
  pool->task = task;
  pool->closure = closure;
  pool->pieces = num_tasks == TBH_ANY_TASKS && count > 1 ? TBH_POOL_PIECES : 1;
  pool->env = (TbhParallelEnv){pool, count * pool->pieces};
  for (int i = 0; i < count && pool->pieces > 1; ++i) pool->workers[i].taken = 0;
  pool->unfinished = (uint32_t)count - 1;
  for (int i = 1; i < count; ++i) tbh_add_word(&pool->workers[i].offer, TBH_POOL_OPEN);
  tbh_gate_notify(&pool->work);

  tbh_pool_run_task(pool, 0);
  for (int i = count - 1; i > 0; --i) {
    tbh_pool_take(pool, &pool->workers[i], tbh_load_word(&pool->workers[i].offer));
  }
  for (uint32_t left = tbh_load_word(&pool->unfinished); left;) {
    left = tbh_gate_await(&pool->progress, &pool->unfinished, left);
  }

  int status = (int)pool->status;
  if (status) {
    pool->status = pool->arrived = pool->phase = 0;
    tbh_raise(pool->error.kind, "%s", pool->error.message);
  }
  tbh_store_word(&pool->busy, 0);
  return status;
}

TBH_INTERNAL int tbh_parallel_barrier(int task_id, TbhParallelEnv* env) {
  (void)task_id;
  if (env->num_task == 1) return 0;
  TbhPool* pool = (TbhPool*)env->sync_handle;
  uint32_t phase = tbh_load_word(&pool->phase);
  if (phase & TBH_POOL_BROKEN) return -1;
  if (tbh_add_word(&pool->arrived, 1) < (uint32_t)env->num_task) {
    return tbh_gate_await(&pool->progress, &pool->phase, phase) & TBH_POOL_BROKEN ? -1 : 0;
  }
  tbh_store_word(&pool->arrived, 0);
  tbh_add_word(&pool->phase, 2 * TBH_POOL_BROKEN);
  tbh_gate_notify(&pool->progress);
  return 0;
}

TBH_INTERNAL bool tbh_set_thread_count(int64_t count) {
  if (count < 1 || count > TBH_POOL_MOST_THREADS) return false;
  tbh_store_word(&tbh_pool_chosen_size, (uint32_t)count);
  TbhPool* pool = tbh_pool_get();
  if (pool) tbh_store_word(&pool->size, (uint32_t)count);
  return true;
}

TBH_INTERNAL int tbh_thread_count(void) {
  TbhPool* pool = tbh_pool_get();
  return pool ? (int)tbh_load_word(&pool->size) : 1;
}
