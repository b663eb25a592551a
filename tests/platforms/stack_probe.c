/* Calls __chkstk for a frame of three and a half pages, on a stack that has none yet. Prints each page that it touches. */
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>

#include "probe.inc"

enum { PAGE = 4096 };
static char *top, signal_stack[1 << 16];

static void on_fault(int number, siginfo_t* fault, void* context) {
  long page = (top - (char*)fault->si_addr + PAGE - 1) / PAGE;
  printf("%ld\n", page);
  mprotect(top - page * PAGE, PAGE, PROT_READ | PROT_WRITE);
}

int main(void) {
  top = (char*)mmap(NULL, 8 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + 8 * PAGE;
  sigaltstack(&(stack_t){.ss_sp = signal_stack, .ss_size = sizeof signal_stack}, NULL);
  sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK}, NULL);
  register long sixteenths __asm__("x15") = 7 * PAGE / 2 / 16;
  __asm__ volatile("mov x19, sp\n mov sp, %1\n bl __chkstk\n mov sp, x19" : "+r"(sixteenths) : "r"(top) : "x16", "x17", "x19", "x30", "cc");
  return sixteenths != 7 * PAGE / 2 / 16;
}
