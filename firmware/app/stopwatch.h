/* The core's cycles, from SysTick. Its interrupt extends the count to 64 bits, so no inference outlasts it. */
#ifndef STOPWATCH_H
#define STOPWATCH_H

#include <stdint.h>

/* Counts from 0. Until it is stopped, a sign of life (ASCII SYN) goes to the console every 2^24 cycles,
 * by which the host tells a long inference from a dead line. */
void stopwatch_start(void);

uint64_t stopwatch_read(void);

/* Gives the final count. */
uint64_t stopwatch_stop(void);

#endif
