/* Registers a static library with tvm-ffi, if the process has that. */
#include "core/system_lib.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "api/system_lib.h"
#include "os/os.h"

static TBH_PACKED(refuse_ambiguous_name) {
  (void)self, (void)args, (void)num_args, (void)result;
  return report(tbh_raise("RuntimeError", "this process has two different system-libs of one prefix, which both have a "
                                          "function of this name: give one of them another PREFIX"));
}

/* Marks a name in tvm-ffi's registry of functions, which every library sees. Says whether it is the first to. */
static bool is_first_to_claim(const Ffi* ffi, const char* name, const char* digest) {
  size_t room = strlen(name) + strlen(digest) + 32;
  char* text = malloc(room);
  if (!text) return true;
  TVMFFIByteArray key = {text, (size_t)snprintf(text, room, "tvm_buildhook.system_lib.%s.%s", digest, name)};
  TVMFFIObjectHandle mark = NULL;
  bool is_first = ffi->FunctionGetGlobal(&key, &mark) == 0 && !mark;
  if (is_first && ffi->FunctionCreate(NULL, refuse_ambiguous_name, NULL, &mark) == 0) ffi->FunctionSetGlobal(&key, mark, 1);
  release_object(mark);
  free(text);
  return is_first;
}

static const TbhSymbol* own_symbols;
static size_t own_symbol_count;

void tbh_register_symbols(const TbhSymbol* symbols, size_t count) {
  own_symbols = symbols, own_symbol_count = count;
  const Ffi* ffi = find_ffi();
  if (!ffi) return;
  tbh_pin_library(); /* tvm-ffi never forgets a symbol, so a plug-in that holds us must stay loaded */
  for (const TbhSymbol* each = symbols; each < symbols + count; ++each) {
    TbhSymbol symbol = *each;
    /* tvm-ffi would let the last of two shared libraries win. A second copy of one module changes nothing. */
    if (symbol.digest && !is_first_to_claim(ffi, symbol.name, symbol.digest)) continue;
    if (symbol.digest && !is_first_to_claim(ffi, symbol.name, "")) symbol.address.function = refuse_ambiguous_name;
    ffi->EnvModRegisterSystemLibSymbol(symbol.name, (void*)symbol.address.data);
  }
}

int TBH_API(runtime_register)(void) {
  if (!require_ffi("ffi.SystemLib")) return report(-1);
  return tbh_register_symbols(own_symbols, own_symbol_count), 0;
}
