/* The core's cycles, from SysTick. Its interrupt extends the count to 64 bits, so no inference outlasts it. */
#ifndef STOPWATCH_H
#define STOPWATCH_H

#include <stdbool.h>
#include <stdint.h>

void stopwatch_start(void);
uint64_t stopwatch_read(void);

/* While this is on, a sign of life (ASCII SYN) goes to the console every 2^24 cycles, by which the host tells a
 * long inference from a dead line. Nothing else may write to the console meanwhile. */
void stopwatch_show_life(bool on);

#endif
