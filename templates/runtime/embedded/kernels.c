/* What the embedded runtime does round a kernel, and what it gives to one. */
#include <stdio.h>
#include <string.h>

#include "core/call.h"
#include "drivers/cpu/threads.h"

static const TbhDriver* host_driver(void) { return &tbh_cpu_driver; }

/* Adds what was built to a driver's account of what it found, for a target that has levels. */
static int mention_levels(const TbhRoute* route) {
  if (strcmp(route->level_names[0], route->target) == 0) return -1;
  char levels[256] = "";
  for (int32_t i = 0; i < route->num_levels; ++i) {
    size_t used = strlen(levels);
    snprintf(levels + used, sizeof levels - used, i ? ", %s" : "%s", route->level_names[i]);
  }
  return amend_error("", "", (const char*[]){" (built for ", levels, ")"}, 3);
}

static int choose_device_level(Call* call, const TbhRoute* route, int32_t count, int32_t* chosen) {
  const Devices* devices = open_device(call->device);
  if (!devices) return mention_levels(route);
  call->driver = devices->driver;
  *chosen = 0;
  if (!call->driver->choose_level) return 0;
  return call->driver->choose_level(call->device.device_id, route->level_names, count, chosen);
}

static int begin_call(const Call* call, const void** mark) {
  release_stale_workspaces();
  *mark = newest_workspace;
  if (call->device.device_type == kDLCPU) return 0;
  device_call = call;
  return look_for_faults(call->driver, call->device, false);
}

static void abandon_call(const void* mark) { unwind_workspaces(mark); }

typedef int (*Task)(int task_id, TbhParallelEnv* env, void* closure);

typedef struct {
  Task task;
  void* closure;
} TaskCall;

static int run_task_and_unwind(int task_id, TbhParallelEnv* env, void* closure) {
  const TaskCall* call = closure;
  const Workspace* mark = newest_workspace;
  int status = call->task(task_id, env, call->closure);
  if (status != 0) unwind_workspaces(mark);
  return status;
}

static int launch_tasks(Task task, void* closure, int num_tasks) {
  TaskCall call = {task, closure};
  return tbh_parallel_launch(run_task_and_unwind, &call, num_tasks);
}

static int launch_loop(Task task, void* closure, int num_tasks) {
  return launch_tasks(task, closure, num_tasks ? num_tasks : TBH_ANY_TASKS);
}

static int wait_for_tasks(int task_id, TbhParallelEnv* env) { return tbh_parallel_barrier(task_id, env); }

/* Host code keeps what it gets for good. `context` is NULL for a unit with no device module. */
static int look_up_function(void* context, const char* name, TVMFFIObjectHandle* out) {
  *out = NULL;
  if (context && find_device_function(context, name, out) != 0) return -1;
  if (*out) return 0;
  TVMFFISafeCallType own = find_sort(name);
  if (!own) own = find_reporter(name);
  return own ? new_function(NULL, own, out) : find_global(name, out);
}
