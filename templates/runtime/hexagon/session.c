/* Acquires the session's resources in order, and releases them in reverse. */
#include "internal.h"

static int open_power(void) { return check_port(session.port.power_on(), "power the DSP"); }
static void close_power(void) { session.port.power_off(); }
static int open_calls(void) { return create_semaphore(&running.turn, 1); }
static void close_calls(void) { destroy_semaphore(running.turn); }

static const struct {
  int (*open)(void); /* leaves nothing behind if it fails */
  void (*close)(void);
} resources[] = {
    {open_power, close_power},     {open_vtcm, close_vtcm}, {open_buffers, close_buffers},
    {open_threads, close_threads}, {open_dma, close_dma},   {open_calls, close_calls},
};

#define NUM_RESOURCES (sizeof resources / sizeof *resources)

static void close_resources(size_t count) {
  while (count > 0) resources[--count].close();
}

static bool is_whole(const TbhHexagonPort* port) {
  return port->power_on && port->power_off && port->vtcm_acquire && port->vtcm_release &&
         port->thread_start && port->thread_join && port->stack_bytes && port->semaphore_create &&
         port->semaphore_destroy && port->semaphore_wait && port->semaphore_post && port->dma_open &&
         port->dma_close && port->dma_start && port->dma_is_done;
}

TBH_PUBLIC int tbh_hexagon_acquire(const TbhHexagonPort* port) {
  if (session.is_open) return tbh_hexagon_fail("RuntimeError", "a session is open already");
  session.port = port ? *port : tbh_hexagon_portable_port();
  if (!is_whole(&session.port)) {
    return tbh_hexagon_fail("ValueError", "the port lacks a member: start from tbh_hexagon_portable_port()");
  }
  for (size_t i = 0; i < NUM_RESOURCES; ++i) {
    if (resources[i].open() != 0) return close_resources(i), -1;
  }
  session.is_open = true;
  return 0;
}

TBH_PUBLIC int tbh_hexagon_release(void) {
  if (!session.is_open) return tbh_hexagon_fail("RuntimeError", "there is no session to release");
  /* Jobs may use everything, DMA included, and may queue more jobs. */
  for (int32_t unit; (unit = busy_unit()) >= 0;) {
    if (tbh_hexagon_finish(unit) != 0) return -1;
  }
  session.is_open = false;
  close_resources(NUM_RESOURCES);
  return 0;
}
