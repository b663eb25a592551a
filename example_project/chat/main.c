/* Continues a prompt. It takes the numbers of the prompt's tokens, and prints those of the reply. After download.py:
 *
 *   tvm-buildhook build --library static -o out
 *   cc main.c -Iout/include -Lout/lib -lnets -lm -ldl -pthread -o generate
 *   ./generate 504 3575 282 4649 314     # "The capital of France is"
 */
#include <stdio.h>
#include <stdlib.h>

#include "nets.h"

enum { MOST_TOKENS = 8192, MOST_NEW = 32, VOCABULARY = 49152, END = 2 };

static int64_t ids[MOST_TOKENS], ones[MOST_TOKENS];
static float logits[VOCABULARY];

int main(int argc, char** argv) {
  int64_t count = argc - 1, total = count;
  if (count < 1 || count + MOST_NEW > MOST_TOKENS) return fputs("usage: generate TOKEN...\n", stderr), 2;
  for (int i = 0; i < count; ++i) ids[i] = atoll(argv[i + 1]);
  for (int i = 0; i < MOST_TOKENS; ++i) ones[i] = 1;

  TbhState* state;
  int status = nets_runtime_new_state("chat", &state);
  for (int made = 0; status == 0 && made < MOST_NEW; ++made, count = 1, ++total) {
    DLTensor input = {ids, {kDLCPU, 0}, 2, {kDLInt, 64, 1}, (int64_t[]){1, count}, NULL, 0};
    DLTensor mask = {ones, {kDLCPU, 0}, 2, {kDLInt, 64, 1}, (int64_t[]){1, total}, NULL, 0};
    DLTensor output = {logits, {kDLCPU, 0}, 3, {kDLFloat, 32, 1}, (int64_t[]){1, 1, VOCABULARY}, NULL, 0};
    if ((status = nets_chat(&input, &mask, state, &output)) != 0) break;
    ids[0] = 0;
    for (int token = 1; token < VOCABULARY; ++token) {
      if (logits[token] > logits[ids[0]]) ids[0] = token;
    }
    if (ids[0] == END) break;
    printf("%lld\n", (long long)ids[0]);
  }
  if (status != 0) fprintf(stderr, "%s\n", nets_last_error());
  nets_release(state);
  return status != 0;
}
