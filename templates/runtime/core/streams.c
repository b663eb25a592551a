/* The stream that a thread's work on each device goes to. */
#include <string.h>

#include "driver.h"

/* The place of the device's stream, or else a free one, or else -1. */
static int stream_place(const ThreadState* state, DLDevice device) {
  int place = -1;
  for (int i = MOST_STREAMS; i-- > 0;) {
    if (!state->streams[i].stream) {
      place = i;
    } else if (memcmp(&state->streams[i].device, &device, sizeof device) == 0) {
      return i;
    }
  }
  return place;
}

TBH_INTERNAL void* tbh_stream(DLDevice device) {
  const ThreadState* state = thread_state();
  int place = stream_place(state, device);
  if (place >= 0 && state->streams[place].stream) return state->streams[place].stream;
  const Ffi* ffi = find_ffi();
  return ffi ? ffi->EnvGetStream(device.device_type, device.device_id) : NULL;
}

/* With tvm-ffi in the process the stream is kept there, so that both ways to set it act on one value. */
static int set_stream(DLDevice device, void* stream) {
  if (device.device_id < 0) return tbh_raise("ValueError", "a device's number cannot be negative");
  ThreadState* state = thread_state();
  const Ffi* ffi = find_ffi();
  int place = stream_place(state, device);
  if (place >= 0) state->streams[place].device = device, state->streams[place].stream = ffi ? NULL : stream;
  if (ffi) return ffi->EnvSetStream(device.device_type, device.device_id, stream, NULL);
  if (place >= 0 || !stream) return 0;
  return tbh_raise("ValueError", "a thread can have streams on at most %d devices", MOST_STREAMS);
}
