/* Which of the levels in backends/cpu.py this machine can run. */
#ifndef TBH_CPU_H_
#define TBH_CPU_H_

#include "os/os.h"

/* Whether the processor has every instruction of the level, and the system saves its registers. False for
 * a level of another architecture. */
TBH_INTERNAL bool tbh_cpu_supports(const char* level);

#endif
