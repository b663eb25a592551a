/* Threads go on from copies of one state, and must all find the same. The sanitizers look for leaks and races. */
#include <assert.h>
#include <pthread.h>
#include <string.h>

#include "ops.h"

enum { THREADS = 3, TOKENS = 40, LOGITS = 20 };

static int attend(TbhState* state, int64_t token, int64_t pick, float* logits) {
  DLTensor ids = {&token, {kDLCPU, 0}, 2, {kDLInt, 64, 1}, (int64_t[]){1, 1}, NULL, 0};
  DLTensor picks = {&pick, {kDLCPU, 0}, 1, {kDLInt, 64, 1}, (int64_t[]){1}, NULL, 0};
  DLTensor out = {logits, {kDLCPU, 0}, 3, {kDLFloat, 32, 1}, (int64_t[]){1, 1, LOGITS}, NULL, 0};
  return ops_attend(&ids, &picks, state, &out);
}

static TbhState* prompt;

static void* go_on(void* logits) {
  TbhState* state;
  int64_t length;
  assert(!ops_state_copy(prompt, &state));
  for (int64_t at = 1; at <= TOKENS; ++at) {
    assert(attend(state, 0, 7, logits) && !strcmp(ops_runtime_error_kind(), "IndexError"));
    assert(!attend(state, 0, 0, logits) && !ops_state_truncate(state, at));
    assert(!attend(state, at % LOGITS, 0, logits));
  }
  assert(!ops_state_length(state, &length) && length == TOKENS + 1);
  ops_release(state);
  return NULL;
}

int main(void) {
  float logits[THREADS + 1][LOGITS];
  TbhState* other;
  assert(ops_runtime_new_state("none", &other) && !other && attend(NULL, 0, 0, *logits) && ops_state_reset(NULL));
  assert(!ops_runtime_new_state("count", &other) && attend(other, 0, 0, *logits));
  assert(strstr(ops_last_error(), "is a state of count"));
  ops_release(other);

  assert(!ops_runtime_new_state("attend", &prompt) && attend(prompt, 1, 7, *logits) && !attend(prompt, 1, 0, *logits));
  assert(!ops_state_reset(prompt) && !attend(prompt, 5, 0, *logits));
  pthread_t threads[THREADS];
  for (int i = 0; i < THREADS; ++i) pthread_create(&threads[i], NULL, go_on, logits[i]);
  for (int i = 0; i < THREADS; ++i) pthread_join(threads[i], NULL);
  for (int64_t at = 1; at <= TOKENS; ++at) assert(!attend(prompt, at % LOGITS, 0, logits[THREADS]));
  for (int i = 0; i < THREADS; ++i) assert(!memcmp(logits[i], logits[THREADS], sizeof *logits));
  ops_release(prompt);
  prompt = NULL;
}
