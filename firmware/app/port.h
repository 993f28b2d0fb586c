/* What the demo needs from a board. Each folder of ports/ implements it. */
#ifndef PORT_H
#define PORT_H

#include <stdbool.h>
#include <stdint.h>

/* Brings up clocks, caches, RAM banks and the console. Runs before any variable has its value. */
void port_start(void);

/* The speed of the core, or 0 if the port does not know it. */
uint32_t port_clock_mhz(void);

void port_print(const char *text);

__attribute__((noreturn)) void port_stop(bool passed);

#endif
