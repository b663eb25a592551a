/* Lets Python read, write and call within an emulated DSP. It also has a port that records its calls. */
#include "tbh_hexagon_port.h"

long system_call(long number, long a, long b, long c, long d, long e);

static bool transfer(long call, int file, void* data, size_t bytes) {
  for (long moved; bytes; bytes -= (size_t)moved, data = (char*)data + moved) {
    if ((moved = system_call(call, file, (long)data, (long)bytes, 0, 0)) <= 0) return false;
  }
  return true;
}

static bool receive(void* data, size_t bytes) { return transfer(63, 0, data, bytes); }
static void send(void* data, size_t bytes) { transfer(64, 1, data, bytes); }

int main(void) {
  for (uint32_t w[8]; receive(w, sizeof w);) {
    if (w[0] == 'r') send((void*)w[1], w[2]);
    if (w[0] == 'w') receive((void*)w[1], w[2]);
    if (w[0] == 'c') {
      typedef uint32_t Function(uint32_t, uint32_t, uint32_t, uint32_t, uint32_t, uint32_t);
      uint32_t result = ((Function*)w[1])(w[2], w[3], w[4], w[5], w[6], w[7]);
      send(&result, sizeof result);
    }
  }
  return 0;
}

uint32_t stack_address(void) { return (uint32_t)__builtin_frame_address(0); }

/* Jobs. */
uint32_t job_log[4096], job_count;
void log_job(void* number) { job_log[job_count++] = (uint32_t)number; }
void log_stack(void* place) { *(uint32_t*)place = stack_address(); }
void call_job(uint32_t* w) {
  w[5] = ((uint32_t (*)(uint32_t, uint32_t, uint32_t, uint32_t))w[0])(w[1], w[2], w[3], w[4]);
}

/* A capital letter opens a resource, and a small one closes it. */
char events[64];
uint32_t event_count, failing_event, vtcm_offset, vtcm_bytes, missing_units, stack_bytes_seen, transfer_count;
TbhHexagonTransfer last_transfer;
static TbhHexagonPort portable;

static int note(char event) {
  events[event_count++] = event;
  return event_count == failing_event ? 77 : 0;
}

static int power_on(void) { return note('P'); }
static void power_off(void) { note('p'); }
static int dma_open(void) { return note('D'); }
static void dma_close(void) { note('d'); }
static void dma_start(const TbhHexagonTransfer* started) { last_transfer = *started, ++transfer_count; }
static void thread_join(void* thread) { note('t'), portable.thread_join(thread); }
static void vtcm_release(void* base) { note('v'), portable.vtcm_release((char*)base - vtcm_offset); }

static int vtcm_acquire(void** base, size_t* bytes) {
  int code = note('V');
  if (code || (code = portable.vtcm_acquire(base, bytes))) return code;
  *base = (char*)*base + vtcm_offset;
  if (vtcm_bytes) *bytes = vtcm_bytes;
  return 0;
}

static int thread_start(int32_t unit, size_t stack_bytes, void (*run)(void*), void* argument, void** thread) {
  if (missing_units >> unit & 1) return 0;
  stack_bytes_seen = stack_bytes;
  int code = note((char)('0' + unit));
  return code ? code : portable.thread_start(unit, stack_bytes, run, argument, thread);
}

TbhHexagonPort* recording_port(TbhHexagonPort (*portable_port)(void)) {
  static TbhHexagonPort port;
  port = portable = portable_port();
  port.power_on = power_on, port.power_off = power_off;
  port.vtcm_acquire = vtcm_acquire, port.vtcm_release = vtcm_release;
  port.thread_start = thread_start, port.thread_join = thread_join;
  port.dma_open = dma_open, port.dma_close = dma_close, port.dma_start = dma_start;
  return &port;
}
