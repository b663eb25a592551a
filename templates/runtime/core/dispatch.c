/* Sends a call to the variant that fits its device, this processor, and its arguments. */
#include "call.h"
#include "drivers/cpu/levels.h"

static int count_results(Call* call) {
  const Binding* binding = &call->binding;
  bool is_complete = binding->num_args <= binding->num_parameters;
  for (int32_t i = 0; i < binding->num_parameters; ++i) {
    if (!is_left_out(binding, i) || binding->parameters[i].has_default) continue;
    call->num_results += TBH_IS_WRITTEN(&binding->parameters[i]);
    is_complete &= i < binding->num_args || TBH_IS_WRITTEN(&binding->parameters[i]);
  }
  if (call->num_results && call->mode == PLAIN_CALL) call->mode = COPYING_CALL;
  if (is_complete) return 0;
  return tbh_raise("TypeError", "%s() takes %d arguments, but got %d", call->entry->name,
                   (int)binding->num_parameters, (int)binding->num_args);
}

/* The first route with code that runs here, or NULL. */
static const TbhRoute* first_route(const TbhEntry* entry) {
  for (int32_t i = 0; i < entry->num_routes; ++i) {
    if (entry->routes[i].num_levels) return &entry->routes[i];
  }
  tbh_raise("RuntimeError",
            "%s() was built only for %s, which this library carries but cannot run: extract the code with "
            "runtime.device_code(\"%s\") or `tvm-buildhook inspect --extract`, and deploy it to the device",
            entry->name, entry->targets, entry->routes->target);
  return NULL;
}

/* The route for the device that all the tensors are on. A call with no tensor takes `route`. */
static const TbhRoute* find_route(Call* call, const TbhRoute* route) {
  const TbhEntry* entry = call->entry;
  const Binding* binding = &call->binding;
  int32_t first = -1;
  call->device = (DLDevice){(DLDeviceType)route->device_type, 0};
  for (int32_t i = 0; i < entry->num_parameters; ++i) {
    if (!TBH_IS_TENSOR(&entry->parameters[i]) || is_result(binding, i)) continue;
    if (entry->parameters[i].has_default && is_left_out(binding, i)) continue;
    const DLTensor* tensor = tensor_at(binding, i);
    if (!tensor) return refuse_kind(call, i), NULL;
    DLDevice device = device_of(tensor);
    if (first < 0) {
      first = i;
      call->device = device;
    } else if (device.device_type != call->device.device_type || device.device_id != call->device.device_id) {
      refuse(call, i, "ValueError", "is on %s, but '%s' is on %s: all must be on one device",
             device_phrase(device).text, entry->parameters[first].name, device_phrase(call->device).text);
      return NULL;
    }
  }
  for (; route < entry->routes + entry->num_routes; ++route) {
    if (route->device_type == (int32_t)call->device.device_type && route->num_levels) return route;
  }
  refuse(call, first, "ValueError", "is on %s, but the kernel was built only for %s",
         device_phrase(call->device).text, entry->targets);
  return NULL;
}

/* Picks the best of the route's first `count` levels that the call's device has. */
static int choose_level(Call* call, const TbhRoute* route, int32_t count, int32_t* chosen) {
  if (route->device_type != kDLCPU) return choose_device_level(call, route, count, chosen);
  call->driver = host_driver();
  const TbhLevel* best = tbh_load_pointer(route->best_level);
  for (int32_t i = route->num_levels - 1; !best && i >= 0; --i) {
    if (tbh_cpu_supports(route->level_names[i])) tbh_store_pointer(route->best_level, (void*)(best = &route->levels[i]));
  }
  if (!best) {
    return tbh_raise("RuntimeError", "the kernel was built for %s or better, which this processor is not",
                     route->level_names[0]);
  }
  *chosen = best < route->levels + count ? (int32_t)(best - route->levels) : count - 1;
  /* A processor may have a level, and lack a further one that follows an earlier level. */
  while (&route->levels[*chosen] != best && *chosen > 0 && !tbh_cpu_supports(route->level_names[*chosen])) --*chosen;
  return 0;
}

/* Takes the first variant that fits, at the best level that has one. */
static int choose_variant(Call* call, const TbhRoute* route) {
  int32_t chosen = 0;
  if (choose_level(call, route, route->num_levels, &chosen) != 0) return blame(call->entry->name);
  const TbhParameter* nearest_parameters = NULL;
  Match nearest = {WRONG_KIND, -1, 0};
  for (;;) {
    const TbhLevel* level = &route->levels[chosen];
    for (call->variant = level->variants; call->variant < level->variants + level->num_variants; ++call->variant) {
      call->binding.parameters = call->variant->parameters;
      Match found = match(&call->binding);
      if (found.verdict == FITS) return call->num_results ? refuse_ambiguity(call, level) : 0;
      if (is_nearer(found, nearest)) nearest = found, nearest_parameters = call->variant->parameters;
    }
    if (chosen == 0) break;
    if (choose_level(call, route, chosen, &chosen) != 0) {
      drop_raised_error();
      break;
    }
  }
  call->binding.parameters = nearest_parameters;
  return refuse_call(call, nearest);
}

/* Gives how many outputs were left out, which are then in `results`, or else -1 or HELD_BY_PYTHON. With none, the first
 * of `results` is what the kernel returned. It has room for every parameter, and at least for one. */
static int dispatch(const TbhEntry* entry, CallMode mode, Caller* caller, const TVMFFIAny* args, int32_t num_args,
                    TVMFFIAny* results) {
  Call call = {entry, mode, caller, {entry->parameters, entry->num_parameters, args, num_args}, {kDLCPU, 0}, NULL, NULL, 0, false, false};
  const TbhRoute* route = first_route(entry);
  if (!route || count_results(&call) != 0 || !(route = find_route(&call, route))) return -1;
  if (choose_variant(&call, route) != 0 || check_arguments(&call) != 0) return -1;
  *results = (TVMFFIAny){0};
  if (call.num_results) return run_with_results(&call, results);
  return mode == DESCRIBE_ONLY ? 0 : run_call(&call, results);
}

/* Raises if it gives NULL. */
static const TbhEntry* find_entry(const TVMFFIAny* name) {
  for (size_t i = 0; i < tbh_module.num_entries; ++i) {
    if (is_string(name, tbh_module.entries[i]->name)) return tbh_module.entries[i];
  }
  return tbh_raise("KeyError", "there is no kernel \"%s\"", string_phrase(name).text), NULL;
}
