/* Drives one driver through its table. `scenarios DRIVER SCENARIO [CODE]` exits with 0 if the scenario holds.
 *
 * CODE is a file with the driver's code for `increment(from, to)`, which adds 1 to one word for each block.
 * CUDA's GPU is the emulated one.
 */
#define _GNU_SOURCE
#include <stdarg.h>

/* clang-format off */
#include "os/posix.c"
#include "core/blob.c"
#include "drivers/cpu/threads.c"
#include "drivers/cpu/driver.c"
#include "drivers/cuda/driver.c"
#include "drivers/opencl/driver.c"
#include "drivers/vulkan/driver.c"
/* clang-format on */

extern int emulator_has_pools, emulator_live_allocations, emulator_refusals, emulator_device_waits;
int cuInit(unsigned int), cuDevicePrimaryCtxRetain(void**, int), cuCtxPushCurrent_v2(void*),
    cuCtxPopCurrent_v2(void**);
int cuStreamCreate(CUstream*, unsigned int), cuStreamBeginCapture_v2(CUstream, int),
    cuStreamEndCapture(CUstream, void**);
int cuGraphLaunch(void*, CUstream), cuGraphDestroy(void*), cuCtxSynchronize(void);

#define CHECK(condition)                                                          \
  do {                                                                            \
    if (!(condition)) {                                                           \
      fprintf(stderr, "line %d: failed: %s\n%s\n", __LINE__, #condition, raised); \
      _exit(1);                                                                   \
    }                                                                             \
  } while (0)
#define OK(call) CHECK((call) == 0)

enum { BYTES = 8192, PART = 1024, THREADS = 4 };

static _Thread_local char raised[1024];
static const TbhDriver* driver;
static void *module, *increment;
static const TbhFunctionInfo increment_info = {
    .name = "increment",
    .num_args = 2,
    .arg_types = (DLDataType[]){{kDLOpaqueHandle, 64, 1}, {kDLOpaqueHandle, 64, 1}},
    .is_tensor_map = (bool[]){false, false}};

TBH_INTERNAL int tbh_raise(const char* kind, const char* format, ...) {
  (void)kind;
  va_list values;
  va_start(values, format);
  vsnprintf(raised, sizeof raised, format, values);
  va_end(values);
  return -1;
}

static _Thread_local void* chosen_stream;

TBH_INTERNAL void tbh_take_error(TbhError* error) { (void)error; }
TBH_INTERNAL void* tbh_stream(DLDevice device) { return (void)device, chosen_stream; }
TBH_INTERNAL int tbh_read_dtype(const TVMFFIAny* value, DLDataType* dtype) { return *dtype = value->v_dtype, 0; }

static void load_increment(const char* path) {
  static uint8_t code[1 << 16];
  FILE* file = fopen(path, "rb");
  TbhReader reader = {code, fread(code, 1, sizeof code, file), false};
  fclose(file);
  OK(driver->load_module(0, reader, &module));
  OK(driver->load_function(0, module, &increment_info, &increment));
}

/* Device memory, and what it should hold. */
typedef struct {
  void* data;
  void (*release)(int32_t device, void* data);
  uint8_t expected[BYTES];
} Memory;

static void obtain(Memory* memory, int kind) {
  int (*allocate)(int32_t, size_t, void**) = driver->allocate;
  memory->release = driver->release;
  if (kind == 1 && driver->allocate_result)
    allocate = driver->allocate_result, memory->release = driver->release_result;
  if (kind == 2 && driver->allocate_workspace)
    allocate = driver->allocate_workspace, memory->release = driver->release_workspace;
  OK(allocate(0, BYTES, &memory->data));
  for (int i = 0; i < BYTES; ++i) memory->expected[i] = (uint8_t)(i * 7 + i / 256 + kind);
  OK(driver->upload(0, memory->data, memory->expected, BYTES));
}

static void expect(const void* data, const uint8_t* expected, size_t bytes) {
  uint8_t found[BYTES];
  OK(driver->download(0, found, data, bytes));
  CHECK(memcmp(found, expected, bytes) == 0);
}

static void* part_of(void* data, size_t offset, size_t bytes) {
  if (driver->has_addresses) return (char*)data + offset;
  void* view;
  OK(driver->view(0, data, offset, bytes, &view));
  CHECK(view && !driver->refuse_tensor(0, view, bytes) && driver->refuse_tensor(0, view, bytes + 1));
  return view;
}

static void drop_part(void* part) {
  if (!driver->has_addresses) driver->release(0, part);
}

/* From a part of the first half of one, to a part of the second half of another or the same. */
static void launch_on_parts(Memory* to, Memory* from, unsigned* seed) {
  size_t source = 256 * (size_t)(rand_r(seed) % 8), target = BYTES / 2 + 256 * (size_t)(rand_r(seed) % 8);
  TbhArgument arguments[] = {{part_of(from->data, source, PART)}, {part_of(to->data, target, PART)}};
  TbhLaunch launch = {&increment_info, arguments, {PART / 4, 1, 1}, {1, 1, 1}, 0, NULL};
  OK(driver->launch(0, increment, &launch));
  drop_part(arguments[0].pointer);
  drop_part(arguments[1].pointer);
  for (size_t i = 0; i < PART; i += 4) {
    uint32_t word;
    memcpy(&word, from->expected + source + i, 4);
    ++word;
    memcpy(to->expected + target + i, &word, 4);
  }
}

/* Copies, fills and launches in a random order, each of which may read what any before it wrote. */
static void* random_work(void* number) {
  unsigned seed = (unsigned)(uintptr_t)number;
  for (int round = 0; round < 6; ++round) {
    Memory memories[3];
    for (int i = 0; i < 3; ++i) obtain(&memories[i], i);
    for (int step = 0; step < 60; ++step) {
      Memory *to = &memories[rand_r(&seed) % 3], *from = &memories[rand_r(&seed) % 3];
      size_t bytes = 1 + (size_t)rand_r(&seed) % (step % 2 ? 9 : BYTES / 4);
      size_t low = (size_t)rand_r(&seed) % (BYTES / 4),
             high = BYTES / 2 + (size_t)rand_r(&seed) % (BYTES / 4);
      size_t target = step % 3 ? low : high, source = step % 3 ? high : low;
      int action = rand_r(&seed) % 16;
      if (action == 0) {
        OK(driver->synchronize(0));
      } else if (action < 6 && increment) {
        launch_on_parts(to, from, &seed);
      } else if (action < 11) {
        OK(driver->copy(0, to->data, target, from->data, source, bytes));
        memcpy(to->expected + target, from->expected + source, bytes);
      } else {
        OK(driver->fill(0, to->data, target, (uint8_t)(200 + step), bytes));
        memset(to->expected + target, (uint8_t)(200 + step), bytes);
      }
    }
    for (int i = 0; i < 3; ++i) {
      expect(memories[i].data, memories[i].expected, BYTES);
      memories[i].release(0, memories[i].data);
    }
  }
  return NULL;
}

static void threads(void) {
  pthread_t workers[THREADS];
  for (size_t i = 0; i < THREADS; ++i) OK(pthread_create(&workers[i], NULL, random_work, (void*)i));
  for (size_t i = 0; i < THREADS; ++i) OK(pthread_join(workers[i], NULL));
}

static void views(void) {
  Memory memory;
  obtain(&memory, 0);
  void *outer = part_of(memory.data, 512, 2048), *inner = part_of(outer, 256, 101), *odd = &odd;
  OK(driver->view(0, memory.data, 1, 16, &odd));
  CHECK(odd == NULL);
  expect(inner, memory.expected + 768, 101);

  OK(driver->upload(0, inner, "some text", 9));
  OK(driver->fill(0, inner, 9, '!', 2));
  OK(driver->copy(0, outer, 1, inner, 0, 11));
  memcpy(memory.expected + 768, "some text!!", 11);
  memcpy(memory.expected + 513, "some text!!", 11);
  drop_part(inner);
  drop_part(outer);
  CHECK(driver->refuse_tensor(0, inner, 1));

  Memory other; /* would get the same memory, if dropping a view had freed it */
  obtain(&other, 1);
  expect(memory.data, memory.expected, BYTES);
  driver->release(0, other.data);
  driver->release(0, memory.data);
}

/* The rest is about CUDA's results. The emulator fails a stream that uses one after it is freed. */

/* Calls the driver as another library would. */
#define FOREIGN(call)                          \
  do {                                         \
    void* context;                             \
    OK(cuDevicePrimaryCtxRetain(&context, 0)); \
    OK(cuCtxPushCurrent_v2(context));          \
    OK(call);                                  \
    OK(cuCtxPopCurrent_v2(&context));          \
  } while (0)

static CUstream new_stream(bool is_blocking) {
  CUstream stream;
  FOREIGN(cuStreamCreate(&stream, !is_blocking));
  return stream;
}

static void use_stream(CUstream stream) { chosen_stream = stream; }

static void* written_result(void) {
  void* data;
  OK(driver->allocate_result(0, BYTES, &data));
  OK(driver->fill(0, data, 0, 1, BYTES));
  return data;
}

static void default_stream(void) {
  for (int i = 0; i < 10; ++i) driver->release_result(0, written_result());
  CHECK(emulator_device_waits == 0);
  void* handed_over = written_result();
  OK(driver->synchronize(0));
  driver->release_result(0, handed_over);
  CHECK(emulator_device_waits == 2);
}

static void* release_result(void* data) { return driver->release_result(0, data), NULL; }

static void other_stream(void) {
  void* early = written_result();
  OK(driver->synchronize(0));
  use_stream(new_stream(false));
  OK(driver->fill(0, early, 0, 2, BYTES));
  pthread_t thread;
  OK(pthread_create(&thread, NULL, release_result, early));
  OK(pthread_join(thread, NULL));
  driver->release_result(0, written_result());
}

static void without_pools(void) { other_stream(); }

static void foreign_capture(void) {
  void* early = written_result();
  void* graph;
  CUstream stream = new_stream(true);
  FOREIGN(cuStreamBeginCapture_v2(stream, 0));
  driver->release_result(0, early);
  FOREIGN(cuStreamEndCapture(stream, &graph));
  FOREIGN(cuGraphDestroy(graph));
}

static void own_capture(void) {
  void* early = written_result();
  void* graph;
  CUstream stream = new_stream(false);
  use_stream(stream);
  FOREIGN(cuStreamBeginCapture_v2(stream, 0));
  driver->release_result(0, early);
  void *first = written_result(), *second = written_result();
  OK(driver->copy(0, second, 0, first, 0, BYTES));
  CHECK(driver->synchronize(0) != 0);
  driver->release_result(0, first);
  FOREIGN(cuStreamEndCapture(stream, &graph));
  driver->release_result(0, written_result());
  CHECK(emulator_live_allocations == 2); /* a replay writes both */
  FOREIGN(cuGraphLaunch(graph, stream));
  FOREIGN(cuCtxSynchronize());
  FOREIGN(cuGraphDestroy(graph));
  driver->release_result(0, written_result());
  CHECK(emulator_live_allocations == 1); /* which still has its tensor */
  driver->release_result(0, second);
}

int main(int count, char** words) {
  const TbhDriver* drivers[] = {&tbh_cpu_driver, &tbh_cuda_driver, &tbh_opencl_driver, &tbh_vulkan_driver};
  for (size_t i = 0; i < sizeof drivers / sizeof *drivers; ++i) {
    if (strcmp(words[1], drivers[i]->name) == 0) driver = drivers[i];
  }
  OK(cuInit(0));
  emulator_has_pools = strcmp(words[2], "without_pools") != 0;
  int32_t devices;
  OK(driver->open(&devices));
  if (count > 3) load_increment(words[3]);

  void (*scenario)(void) = NULL;
#define OFFER(name) \
  if (strcmp(words[2], #name) == 0) scenario = name;
  OFFER(threads)
  OFFER(views)
  OFFER(default_stream)
  OFFER(other_stream)
  OFFER(without_pools)
  OFFER(foreign_capture)
  OFFER(own_capture)
  scenario();
  FOREIGN(cuCtxSynchronize());
  CHECK(emulator_live_allocations == 0 && emulator_refusals == 0);
  return 0;
}
