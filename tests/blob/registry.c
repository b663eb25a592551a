/* Stands for TVM in a program linked with an embedded blob: prints what the constructor registered. */
#include <stdint.h>
#include <stdio.h>

extern const char BLOB[];

static const char* registered_name;
static const char* registered_bytes;

int REGISTER(const char* name, void* bytes) {
  registered_name = name;
  registered_bytes = bytes;
  return 0;
}

int main(void) {
  if (registered_bytes != BLOB || (uintptr_t)registered_bytes % 64 != 0) return 1;
  printf("%s\n", registered_name);
  fwrite(registered_bytes, 1, SIZE, stdout);
  return 0;
}
