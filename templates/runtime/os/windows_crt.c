/* What a DLL needs of a C runtime's static part, beside ucrtbase.dll. Only for links with zig:
 * MSVC and MinGW bring their own. Such a DLL has no entry point, so constructors do not run.
 */
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

/* An object that uses floating point refers to this. */
int _fltused;

/* A function with a large frame calls this first. Windows grows a stack by one guard page at a time, so each page
 * is touched in order. */
#ifdef __aarch64__
/* The frame has 16 times x15 bytes. Only x16 and x17 may change. */
__asm__(
    ".text\n"
    ".globl __chkstk\n"
    ".p2align 2\n"
    "__chkstk:\n"
    "  lsl x16, x15, #4\n"
    "  mov x17, sp\n"
    "1:\n"
    "  cmp x16, #4096\n"
    "  b.lo 2f\n"
    "  sub x17, x17, #4096\n"
    "  sub x16, x16, #4096\n"
    "  ldrb wzr, [x17]\n"
    "  b 1b\n"
    "2:\n"
    "  sub x17, x17, x16\n"
    "  ldrb wzr, [x17]\n"
    "  ret\n");
#else
/* The frame has %rax bytes. No register may change. */
__asm__(
    ".text\n"
    ".globl __chkstk, ___chkstk_ms\n"
    "__chkstk:\n"
    "___chkstk_ms:\n"
    "  push %rax\n"
    "  push %rcx\n"
    "  lea 24(%rsp), %rcx\n"
    "1:\n"
    "  cmp $4096, %rax\n"
    "  jb 2f\n"
    "  sub $4096, %rcx\n"
    "  sub $4096, %rax\n"
    "  testb $0, (%rcx)\n"
    "  jmp 1b\n"
    "2:\n"
    "  sub %rax, %rcx\n"
    "  testb $0, (%rcx)\n"
    "  pop %rcx\n"
    "  pop %rax\n"
    "  ret\n");
#endif

/* The linker sorts thread-local data between these marks, and points the image's header at _tls_used. */
__attribute__((section(".tls"))) char _tls_start = 0;
__attribute__((section(".tls$ZZZ"))) char _tls_end = 0;
uint32_t _tls_index;
static void* const tbh_no_tls_callbacks[1];
const struct {
  const void *start, *end, *index, *callbacks;
  uint32_t zero_fill, alignment;
} _tls_used = {&_tls_start, &_tls_end, &_tls_index, tbh_no_tls_callbacks, 0, 0};

/* Microsoft's headers and static library define these, so ucrtbase.dll lacks them. */
int __stdio_common_vsprintf(uint64_t options, char* text, size_t size, const char* format, void* locale,
                            va_list arguments);
int __stdio_common_vfprintf(uint64_t options, void* file, const char* format, void* locale,
                            va_list arguments);
int __stdio_common_vsscanf(uint64_t options, const char* text, size_t size, const char* format, void* locale,
                           va_list arguments);
void* __acrt_iob_func(unsigned number);
double ldexp(double value, int exponent);
double frexp(double value, int* exponent);
float _hypotf(float x, float y);
int _crt_atexit(void (*function)(void));

/* The process's list, since this DLL has no list of its own: the caller must have pinned the library. */
int atexit(void (*function)(void)) { return _crt_atexit(function); }

float hypotf(float x, float y) { return _hypotf(x, y); }
float fabsf(float value) { return __builtin_fabsf(value); }

int vsnprintf(char* text, size_t size, const char* format, va_list arguments) {
  const uint64_t standard_truncation = 2;
  return __stdio_common_vsprintf(standard_truncation, text, size, format, NULL, arguments);
}

int vsprintf(char* text, const char* format, va_list arguments) {
  return vsnprintf(text, INT32_MAX, format, arguments);
}

int vfprintf(void* file, const char* format, va_list arguments) {
  return __stdio_common_vfprintf(0, file, format, NULL, arguments);
}

int vprintf(const char* format, va_list arguments) { return vfprintf(__acrt_iob_func(1), format, arguments); }

int vsscanf(const char* text, const char* format, va_list arguments) {
  return __stdio_common_vsscanf(0, text, SIZE_MAX, format, NULL, arguments);
}

#define TBH_WITH_ARGUMENTS(call) \
  va_list arguments;             \
  va_start(arguments, format);   \
  int result = call;             \
  va_end(arguments);             \
  return result

int snprintf(char* text, size_t size, const char* format, ...) {
  TBH_WITH_ARGUMENTS(vsnprintf(text, size, format, arguments));
}
int sprintf(char* text, const char* format, ...) { TBH_WITH_ARGUMENTS(vsprintf(text, format, arguments)); }
int fprintf(void* file, const char* format, ...) { TBH_WITH_ARGUMENTS(vfprintf(file, format, arguments)); }
int printf(const char* format, ...) { TBH_WITH_ARGUMENTS(vprintf(format, arguments)); }
int sscanf(const char* text, const char* format, ...) {
  TBH_WITH_ARGUMENTS(vsscanf(text, format, arguments));
}

/* MinGW's list of ucrtbase.dll gives only the addresses of these. */
extern double (*__imp_lgamma)(double);
extern float (*__imp_lgammaf)(float);
double lgamma(double value) { return __imp_lgamma(value); }
float lgammaf(float value) { return __imp_lgammaf(value); }

/* volatile, or the compiler makes each of these a call to itself. */
float ldexpf(float value, int exponent) {
  volatile double wide = value;
  return (float)ldexp(wide, exponent);
}

float frexpf(float value, int* exponent) {
  volatile double wide = value;
  return (float)frexp(wide, exponent);
}
