/* Works the session from several threads at once, on this machine, where sanitizers can watch. */
#include "hexagon/device.c"

#define CHECK(condition) \
  if (!(condition)) __builtin_trap()

static const DLDevice device = {kDLHexagon, 0};
static const DLDataType byte = {kDLUInt, 8, 1};

typedef struct {
  int marks[4];
  int failing_task;
} Shared;

/* Each task stages a value through a workspace and VTCM, and then reads its neighbour's. */
static int task(int id, ParallelEnv* env, void* closure) {
  Shared* shared = closure;
  int* staged = allocate_buffer((BufferRequest){.row_bytes = 64, .in_vtcm = true, .is_kernels = true});
  int* workspace = tbh_hexagon_take_workspace(1, 0, 4000, 0, 0);
  CHECK(staged && workspace);
  *workspace = id + 1;
  CHECK(tbh_hexagon_dma_copy(0, staged, workspace, sizeof(int), false) == 0);
  CHECK(tbh_hexagon_dma_wait(0, 0) == 0);
  shared->marks[id] = *staged;
  if (id == shared->failing_task) return tbh_hexagon_fail("RuntimeError", "on purpose");
  if (tbh_hexagon_parallel_barrier(id, env) != 0) return -1;
  int neighbour = (id + 1) % env->num_task;
  CHECK(shared->marks[neighbour] == neighbour + 1);
  return give_workspace_back(1, 0, workspace) | free_buffer(staged, PLAIN);
}

static TBH_PACKED(kernel) {
  (void)self, (void)num_args, (void)result;
  return tbh_hexagon_parallel_launch(task, &(Shared){.failing_task = (int)args->v_int64}, 0);
}

static void use_everything(void* rounds) {
  for (int round = 0; round < *(int*)rounds; ++round) {
    int64_t shape[] = {3, 100 + round};
    void* rows = tbh_hexagon_allocate_nd(device, 2, shape, byte, "global.vtcm");
    void* flat = tbh_hexagon_allocate_workspace(device, (size_t)(shape[0] * shape[1]));
    CHECK(rows && flat);
    CHECK(tbh_hexagon_copy(&(DLTensor){rows, device, 2, byte, shape, NULL, 0},
                           &(DLTensor){flat, device, 2, byte, shape, NULL, 0}) == 0);
    CHECK(tbh_hexagon_dma_copy(1, *(void**)rows, flat, 100, true) == 0);
    TVMFFIAny failing_task = {.type_index = kTVMFFIInt, .v_int64 = round % 3 ? -1 : 0};
    CHECK(tbh_hexagon_call("kernel", kernel, &failing_task, 1, NULL) == (round % 3 ? 0 : -1));
    CHECK(tbh_hexagon_free(device, rows) == 0 && tbh_hexagon_free_workspace(device, flat) == 0);
  }
}

int main(void) {
  TbhHexagonPort port = tbh_hexagon_portable_port();
  port.stack_bytes = 4 << 20; /* sanitizers need more */
  for (int rounds = 1; rounds < 200; rounds *= 3) {
    CHECK(tbh_hexagon_acquire(&port) == 0);
    for (int32_t unit = 0; unit <= TBH_HEXAGON_HVX_0; ++unit)
      tbh_hexagon_submit(unit, use_everything, &rounds);
    use_everything(&rounds);
    for (int32_t unit = 0; unit < TBH_HEXAGON_UNITS; ++unit) CHECK(tbh_hexagon_finish(unit) == 0);
    TbhHexagonVtcmUsage usage;
    CHECK(tbh_hexagon_vtcm_usage(&usage) == 0 && usage.largest == usage.total);
    CHECK(tbh_hexagon_release() == 0);
  }
  return 0;
}
