/* Drives the thread pool. `scenarios NAME` exits with 0 if NAME holds. */
#define _GNU_SOURCE
#include <dirent.h>
#include <sys/wait.h>
#include <time.h>

#include "os/posix.c"
#include "core/blob.c"
#include "core/objects.c"
#include "core/ffi.c"
#include "core/errors.c"
#include "drivers/cpu/threads.c"

static ThreadState* thread_state(void) { return own_thread_state(); }

#define CHECK(condition)                                             \
  do {                                                               \
    if (!(condition)) {                                              \
      fprintf(stderr, "line %d: failed: %s\n", __LINE__, #condition); \
      _exit(1);                                                      \
    }                                                                \
  } while (0)

enum { MOST = 64 };

/* Plain fields, so that ThreadSanitizer sees any ordering that the pool fails to give. */
typedef struct {
  int input, tasks, slots[MOST];
  pthread_t threads[MOST];
} Work;

static int mark(int id, TbhParallelEnv* env, void* closure) {
  Work* work = closure;
  if (id == 0) work->tasks = env->num_task;
  work->slots[id] += work->input + id;
  return 0;
}

/* Gives the number of tasks, each of which ran exactly once. */
static int launch_marks(int input, int most) {
  Work work = {.input = input};
  CHECK(tbh_parallel_launch(mark, &work, most) == 0);
  for (int id = 0; id < MOST; ++id) CHECK(work.slots[id] == (id < work.tasks ? input + id : 0));
  return work.tasks;
}

static int exchange(int id, TbhParallelEnv* env, void* closure) {
  Work* work = closure;
  if (id == 0) work->tasks = env->num_task;
  work->threads[id] = pthread_self();
  for (int round = 1; round <= 3; ++round) {
    work->slots[id] = round;
    CHECK(tbh_parallel_barrier(id, env) == 0);
    for (int other = 0; other < env->num_task; ++other) CHECK(work->slots[other] == round);
    CHECK(tbh_parallel_barrier(id, env) == 0);
  }
  return 0;
}

/* Gives the number of tasks, which ran together, each on a thread of its own. */
static int launch_exchange(void) {
  Work work = {0};
  CHECK(tbh_parallel_launch(exchange, &work, 0) == 0);
  for (int id = 0; id < work.tasks; ++id) {
    for (int other = 0; other < id; ++other) CHECK(!pthread_equal(work.threads[id], work.threads[other]));
  }
  return work.tasks;
}

/* Whether every thread but this one is blocked, as the kernel tells it. */
static bool others_sleep(void) {
  DIR* threads = opendir("/proc/self/task");
  int running = 0;
  for (struct dirent* entry; (entry = readdir(threads));) {
    char path[300], state = 0;
    snprintf(path, sizeof path, "/proc/self/task/%s/stat", entry->d_name);
    FILE* file = entry->d_name[0] == '.' ? NULL : fopen(path, "r");
    if (!file) continue;
    CHECK(fscanf(file, "%*d %*s %c", &state) == 1);
    running += state == 'R';
    fclose(file);
  }
  closedir(threads);
  return running == 1;
}

static void await_sleep(void) {
  while (!others_sleep()) usleep(1000);
}

static void launches(void) {
  for (int i = 1; i < 2000; ++i) CHECK(launch_marks(i, 0) == 4);
  CHECK(launch_marks(1, 1) == 1 && launch_marks(1, 3) == 3 && launch_marks(1, 100) == 4);
}

static void barriers(void) {
  for (int i = 0; i < 20; ++i) CHECK(launch_exchange() == 4);
}

static void idle(void) {
  for (int i = 0; i < 3; ++i) {
    CHECK(launch_exchange() == 4);
    await_sleep();
  }
}

static int linger(int id, TbhParallelEnv* env, void* closure) {
  CHECK(tbh_parallel_barrier(id, env) == 0);
  if (id == 1) await_sleep();
  CHECK(tbh_parallel_barrier(id, env) == 0);
  if (id == 2) await_sleep();
  return mark(id, env, closure);
}

static void slow_task(void) {
  Work work = {.input = 1};
  CHECK(tbh_parallel_launch(linger, &work, 0) == 0 && work.slots[2] == 3);
}

static int nest(int id, TbhParallelEnv* env, void* closure) {
  CHECK(launch_marks(id + 1, 0) == 1 && launch_exchange() == 1);
  return mark(id, env, closure);
}

static void nested(void) {
  Work work = {0};
  CHECK(tbh_parallel_launch(nest, &work, 0) == 0 && work.tasks == 4);
}

static void expect_error(const char* message) {
  CHECK(thread_state()->is_raised == !!message);
  if (message) CHECK(strcmp(take_error()->message, message) == 0);
}

/* The task whose id is in the closure fails while the others wait for it. They fail in turn. */
static int fail(int id, TbhParallelEnv* env, void* closure) {
  bool first = id == *(int*)closure % env->num_task;
  if (!first) CHECK(tbh_parallel_barrier(id, env) == -1 && tbh_parallel_barrier(id, env) == -1);
  tbh_raise("ValueError", first ? "the cause" : "a consequence");
  return first ? -2 : -1;
}

static void launch_failure(int failing) {
  CHECK(tbh_parallel_launch(fail, &failing, 0) == -2);
  expect_error("the cause");
  expect_error(NULL);
}

static void errors(void) {
  for (int failing = 0; failing < 12; ++failing) {
    launch_failure(failing);
    CHECK(launch_exchange() == 4);
    expect_error(NULL);
  }
}

static void* call_often(void* unused) {
  for (int i = 1; i < 200; ++i) {
    launch_marks(i, 0);
    if (i % 20 == 0) launch_exchange();
    if (i % 50 == 0) launch_failure(i / 50);
  }
  return unused;
}

static void many_callers(void) {
  pthread_t callers[6];
  for (int i = 0; i < 6; ++i) CHECK(pthread_create(&callers[i], NULL, call_often, NULL) == 0);
  for (int i = 0; i < 6; ++i) pthread_join(callers[i], NULL);
  CHECK(launch_exchange() == 4);
}

static void fork_and_launch(int generations) {
  pid_t child = fork();
  if (child == 0) {
    alarm(60);
    CHECK(launch_exchange() == 4);
    if (generations > 1) fork_and_launch(generations - 1);
    exit(0);
  }
  int status;
  CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void forks(void) {
  CHECK(launch_exchange() == 4);
  fork_and_launch(2);
  CHECK(launch_exchange() == 4);
}

static uint32_t entered;

static int hang(int id, TbhParallelEnv* env, void* closure) {
  (void)closure;
  tbh_add_word(&entered, 1);
  while (id == 1) pause();
  return tbh_parallel_barrier(id, env);
}

static void* launch_for_ever(void* unused) {
  tbh_parallel_launch(hang, NULL, 0);
  return unused;
}

/* Also ends the process in the middle of that launch. */
static void fork_in_launch(void) {
  pthread_t caller;
  CHECK(pthread_create(&caller, NULL, launch_for_ever, NULL) == 0);
  while (tbh_load_word(&entered) < 4) usleep(1000);
  fork_and_launch(1);
  CHECK(launch_marks(1, 0) == 1);
}

/* Leaves address space for that many more stacks, and no more. */
static void allow_stacks(int count) {
  unsigned long pages;
  FILE* file = fopen("/proc/self/statm", "r");
  CHECK(fscanf(file, "%lu", &pages) == 1);
  fclose(file);
  rlim_t bytes = pages * (rlim_t)getpagesize() + (rlim_t)count * tbh_os_stack_bytes() + (4 << 20);
  CHECK(setrlimit(RLIMIT_AS, &(struct rlimit){bytes, bytes}) == 0);
}

static void no_threads(void) {
  allow_stacks(0);
  CHECK(launch_exchange() == 1 && launch_exchange() == 1 && tbh_thread_count() == 1);
}

static void few_threads(void) {
  allow_stacks(2);
  CHECK(launch_exchange() == 3 && tbh_thread_count() == 3);
}

static int go_deep(int id, TbhParallelEnv* env, void* closure) {
  if (id) {
    volatile char tile[24 << 20];
    for (size_t at = sizeof tile; at; at -= 4096) tile[at - 1] = 1;
  }
  return exchange(id, env, closure);
}

static void large_stacks(void) {
  struct rlimit limit;
  getrlimit(RLIMIT_STACK, &limit);
  limit.rlim_cur = 32 << 20;
  CHECK(setrlimit(RLIMIT_STACK, &limit) == 0);
  Work work = {0};
  CHECK(tbh_parallel_launch(go_deep, &work, 0) == 0 && work.tasks == 4);
}

static int check_mask(int id, TbhParallelEnv* env, void* closure) {
  sigset_t mask;
  pthread_sigmask(SIG_BLOCK, NULL, &mask);
  CHECK(sigismember(&mask, SIGINT) == (id != 0) && !sigismember(&mask, SIGSEGV));
  return exchange(id, env, closure);
}

static void signals(void) {
  Work work = {0};
  CHECK(tbh_parallel_launch(check_mask, &work, 0) == 0 && work.tasks == 4);
}

/* The first piece lasts until all the others are done, so other threads must take the rest of its task. */
static int hold_up(int id, TbhParallelEnv* env, void* closure) {
  tbh_add_word(closure, 1);
  while (id == 0 && tbh_load_word(closure) < (uint32_t)env->num_task) usleep(100);
  return 0;
}

static int fail_late(int id, TbhParallelEnv* env, void* closure) {
  (void)closure;
  if (id != env->num_task - 2) return 0;
  tbh_raise("ValueError", "the cause");
  return -2;
}

static void pieces(void) {
  for (int turn = 0; turn < 300; ++turn) {
    uint32_t started = 0;
    CHECK(launch_marks(turn, TBH_ANY_TASKS) == 16 && launch_exchange() == 4);
    CHECK(tbh_parallel_launch(hold_up, &started, TBH_ANY_TASKS) == 0 && started == 16);
    CHECK(tbh_parallel_launch(fail_late, NULL, TBH_ANY_TASKS) == -2);
    expect_error("the cause");
  }
}

static void resizing(void) {
  static const int sizes[] = {4, 2, 6, 1, 3, 3, 8, 2};
  for (int turn = 0; turn < 80; ++turn) {
    int size = sizes[turn % 8];
    CHECK(tbh_set_thread_count(size) && tbh_thread_count() == size && launch_exchange() == size);
    if (turn < 8) usleep(20000); /* so that the workers are asleep at the next change */
  }
  CHECK(!tbh_set_thread_count(0) && !tbh_set_thread_count(1025) && tbh_thread_count() == 2);
}

int main(int argc, char** argv) {
  CHECK(argc > 1);
  if (!strcmp(argv[1], "count")) return printf("%d\n", tbh_thread_count()) < 0;
  if (!strcmp(argv[1], "quota")) return printf("%d\n", tbh_os_apply_quota(64, argv[2], argv[3])) < 0;
#define SCENARIO(name) \
  if (!strcmp(argv[1], #name)) return name(), 0
  SCENARIO(launches);
  SCENARIO(barriers);
  SCENARIO(idle);
  SCENARIO(slow_task);
  SCENARIO(nested);
  SCENARIO(errors);
  SCENARIO(many_callers);
  SCENARIO(pieces);
  SCENARIO(resizing);
  SCENARIO(forks);
  SCENARIO(fork_in_launch);
  SCENARIO(no_threads);
  SCENARIO(few_threads);
  SCENARIO(large_stacks);
  SCENARIO(signals);
  return 2;
}
