/* The thread manager: a thread and a pipe of jobs for each hardware unit. T.parallel runs on the HVX ones. */
#include "internal.h"

typedef struct {
  void (*run)(void*); /* NULL ends the thread */
  void* argument;
  void* done; /* a semaphore to post once the thread counts as idle again, or NULL */
} Job;

typedef struct {
  void* thread; /* NULL if the unit has none */
  Job* pipe;
  uint32_t oldest;
  uint32_t queued;
  uint32_t unfinished; /* the queued jobs and the running one */
  void* jobs;          /* semaphores, these three */
  void* room;
  void* resume;
  bool is_at_barrier;
} Worker;

static struct {
  void* lock;
  void* task_done;
  bool is_launching;
  Worker workers[TBH_HEXAGON_UNITS];
} manager;

static void serve(void* argument) {
  Worker* worker = argument;
  for (;;) {
    wait_for(worker->jobs);
    wait_for(manager.lock);
    Job job = worker->pipe[worker->oldest];
    worker->oldest = (worker->oldest + 1) % TBH_HEXAGON_PIPE_JOBS;
    --worker->queued;
    post(manager.lock);
    post(worker->room);
    if (!job.run) return;
    job.run(job.argument);
    wait_for(manager.lock);
    --worker->unfinished;
    post(manager.lock);
    if (job.done) post(job.done);
  }
}

/* The caller holds the lock, and has waited for room. */
static void push_job(Worker* worker, Job job) {
  worker->pipe[(worker->oldest + worker->queued++) % TBH_HEXAGON_PIPE_JOBS] = job;
  ++worker->unfinished;
  post(worker->jobs);
}

static void send_job(Worker* worker, Job job) {
  wait_for(worker->room);
  wait_for(manager.lock);
  push_job(worker, job);
  post(manager.lock);
}

static Worker* worker_of(int32_t unit) {
  if (check_session("the thread manager") != 0) return NULL;
  if (unit >= 0 && unit < TBH_HEXAGON_UNITS) return &manager.workers[unit];
  return tbh_hexagon_fail("ValueError", "there is no hardware unit %d", (int)unit), NULL;
}

TBH_PUBLIC int tbh_hexagon_submit(int32_t unit, void (*run)(void*), void* argument) {
  Worker* worker = worker_of(unit);
  if (!worker) return -1;
  if (!run) return tbh_hexagon_fail("ValueError", "a job needs a function");
  if (worker->thread) {
    send_job(worker, (Job){run, argument, NULL});
  } else {
    run(argument);
  }
  return 0;
}

static void do_nothing(void* argument) { (void)argument; }

TBH_PUBLIC int tbh_hexagon_finish(int32_t unit) {
  Worker* worker = worker_of(unit);
  if (!worker) return -1;
  if (!worker->thread) return 0;
  void* done;
  if (create_semaphore(&done, 0) != 0) return -1;
  send_job(worker, (Job){do_nothing, NULL, done});
  wait_for(done);
  destroy_semaphore(done);
  return 0;
}

/* The unit of some unfinished job, or -1. */
static int32_t busy_unit(void) {
  int32_t unit = TBH_HEXAGON_UNITS - 1;
  wait_for(manager.lock);
  while (unit >= 0 && !manager.workers[unit].unfinished) --unit;
  post(manager.lock);
  return unit;
}

/* TVM's TVMParallelGroupEnv. Kernels read `num_task` to find their share of a loop. */
typedef struct {
  void* launch;
  int32_t num_task;
} ParallelEnv;

typedef int (*Task)(int task_id, ParallelEnv* env, void* closure);

typedef struct {
  ParallelEnv env;
  Task task;
  void* closure;
  int32_t at_barrier;
  bool has_failed;
} Launch;

typedef struct {
  Launch* launch;
  Worker* worker;
  int id;
} Share;

/* The caller holds the lock. */
static void open_barrier(Launch* launch) {
  launch->at_barrier = 0;
  for (Worker* worker = manager.workers; worker < manager.workers + TBH_HEXAGON_UNITS; ++worker) {
    if (worker->is_at_barrier) post(worker->resume);
    worker->is_at_barrier = false;
  }
}

static void run_share(void* argument) {
  const Share* share = argument;
  Launch* launch = share->launch;
  if (launch->task(share->id, &launch->env, launch->closure) == 0) return;
  wait_for(manager.lock);
  launch->has_failed = true;
  open_barrier(launch); /* the others would wait for this task for ever */
  post(manager.lock);
}

/* Only idle threads get a task. So all tasks run at once, as a barrier needs, and a kernel may itself be a
 * job. With none idle, or within another launch, the caller runs the only task. */
TBH_SHARED int tbh_hexagon_parallel_launch(Task task, void* closure, int most_tasks) {
  if (check_session("T.parallel") != 0) return -1;
  Share shares[TBH_HEXAGON_UNITS];
  Launch launch = {{shares, 1}, task, closure, 0, false};
  int count = 0;
  wait_for(manager.lock);
  for (int unit = TBH_HEXAGON_HVX_0; unit <= TBH_HEXAGON_HVX_3 && !manager.is_launching; ++unit) {
    Worker* worker = &manager.workers[unit];
    if (!worker->thread || worker->unfinished || (most_tasks > 0 && count == most_tasks)) continue;
    shares[count] = (Share){&launch, worker, count};
    launch.env.num_task = ++count;
  }
  if (count) manager.is_launching = true;
  for (int id = 0; id < count; ++id) {
    wait_for(shares[id].worker->room);
    push_job(shares[id].worker, (Job){run_share, &shares[id], manager.task_done});
  }
  post(manager.lock);
  if (count == 0) return task(0, &launch.env, closure) == 0 ? 0 : -1;
  for (int id = 0; id < count; ++id) wait_for(manager.task_done);
  manager.is_launching = false;
  return launch.has_failed ? -1 : 0;
}

TBH_SHARED int tbh_hexagon_parallel_barrier(int task_id, ParallelEnv* env) {
  if (env->num_task == 1) return 0;
  const Share* share = (const Share*)env->launch + task_id;
  Launch* launch = share->launch;
  wait_for(manager.lock);
  share->worker->is_at_barrier = true;
  if (++launch->at_barrier == env->num_task || launch->has_failed) open_barrier(launch);
  post(manager.lock);
  wait_for(share->worker->resume);
  wait_for(manager.lock);
  bool has_failed = launch->has_failed;
  post(manager.lock);
  return has_failed ? -1 : 0;
}

static int start_worker(int32_t unit) {
  Worker* worker = &manager.workers[unit];
  worker->pipe = malloc(TBH_HEXAGON_PIPE_JOBS * sizeof(Job));
  if (!worker->pipe) return tbh_hexagon_fail("MemoryError", "cannot allocate a thread's pipe");
  if (create_semaphore(&worker->jobs, 0) != 0 || create_semaphore(&worker->resume, 0) != 0 ||
      create_semaphore(&worker->room, TBH_HEXAGON_PIPE_JOBS) != 0) {
    return -1;
  }
  void* thread = NULL;
  int code = session.port.thread_start(unit, session.port.stack_bytes, serve, worker, &thread);
  if (code == 0) worker->thread = thread;
  return check_port(code, "start a thread");
}

static void close_threads(void) {
  for (int unit = TBH_HEXAGON_UNITS - 1; unit >= 0; --unit) {
    Worker* worker = &manager.workers[unit];
    if (worker->thread) {
      send_job(worker, (Job){0});
      session.port.thread_join(worker->thread);
    }
    destroy_semaphore(worker->room);
    destroy_semaphore(worker->resume);
    destroy_semaphore(worker->jobs);
    free(worker->pipe);
  }
  destroy_semaphore(manager.task_done);
  destroy_semaphore(manager.lock);
  memset(&manager, 0, sizeof manager);
}

static int open_threads(void) {
  bool is_well = create_semaphore(&manager.lock, 1) == 0 && create_semaphore(&manager.task_done, 0) == 0;
  for (int32_t unit = 0; is_well && unit < TBH_HEXAGON_UNITS; ++unit) is_well = start_worker(unit) == 0;
  if (!is_well) close_threads();
  return is_well ? 0 : -1;
}
