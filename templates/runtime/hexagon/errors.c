/* The newest error. There is one for all threads, since a DSP's loader need not have thread-local storage. */
#include <stdarg.h>

#include "internal.h"

typedef struct {
  char text[512];
  size_t size;
} Message;

static Message last_error;
static bool error_is_being_written;

static void append(Message* message, const char* text) {
  while (*text && message->size + 1 < sizeof message->text) message->text[message->size++] = *text++;
}

static void append_number(Message* message, long long number) {
  char digits[24] = "";
  char* first = &digits[sizeof digits - 1];
  unsigned long long rest = number < 0 ? 0 - (unsigned long long)number : (unsigned long long)number;
  do *--first = (char)('0' + rest % 10);
  while (rest /= 10);
  if (number < 0) *--first = '-';
  append(message, first);
}

/* Of failures at the same moment, one is enough. */
static void publish(const Message* message) {
  if (__atomic_test_and_set(&error_is_being_written, __ATOMIC_ACQUIRE)) return;
  last_error = *message;
  __atomic_clear(&error_is_being_written, __ATOMIC_RELEASE);
}

/* Not vsnprintf: QuRT and Linux pass variable arguments differently, and one library serves both. */
TBH_SHARED int tbh_hexagon_fail(const char* kind, const char* format, ...) {
  Message message = {0};
  append(&message, kind);
  append(&message, ": ");
  va_list values;
  va_start(values, format);
  for (; *format; ++format) {
    if (*format != '%') {
      append(&message, (char[]){*format, 0});
    } else if (*++format == 's') {
      append(&message, va_arg(values, const char*));
    } else if (*format == 'd') {
      append_number(&message, va_arg(values, int));
    } else if (*format == 'z') {
      append_number(&message, (long long)va_arg(values, size_t));
      format += 1;
    } else {
      append_number(&message, va_arg(values, long long));
      format += 2;
    }
  }
  va_end(values);
  publish(&message);
  return -1;
}

/* Puts the kernel's name after the error's kind. */
static void blame_kernel(const char* name) {
  Message kind = last_error;
  char* rest = kind.text;
  while (*rest && *rest != ':') ++rest;
  if (*rest) *rest++ = 0;
  tbh_hexagon_fail(kind.text, "%s():%s", name, rest);
}

TBH_PUBLIC const char* tbh_hexagon_error(void) { return last_error.text; }

/* As in core/faults.c. */
TBH_SHARED int tbh_hexagon_tbh_raise_index(const char* kind, const char* before, const char* between, int64_t index,
                                           int64_t size) {
  return tbh_hexagon_fail(kind, "%s%lld%s%lld", before, (long long)index, between, (long long)size);
}

/* What kernels call in place of tvm-ffi's functions. codegen/host_object.py renames the calls. */
TBH_SHARED void tbh_hexagon_tbh_raise_text(const char* kind, const char* text) {
  tbh_hexagon_fail(kind, "%s", text);
}

TBH_SHARED void tbh_hexagon_tbh_raise_parts(const char* kind, const char** parts, int32_t count) {
  Message message = {0};
  append(&message, kind);
  append(&message, ": ");
  for (int32_t i = 0; i < count; ++i) append(&message, parts[i] ? parts[i] : "");
  publish(&message);
}
