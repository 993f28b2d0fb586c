/* What the demo needs from a board. Each folder of ports/ implements it. */
#ifndef PORT_H
#define PORT_H

#include <stdbool.h>
#include <stdint.h>

/* Brings up clocks, caches, RAM banks and the console. Runs before any variable has its value. */
void port_start(void);

/* The speed of the core, or 0 if the port does not know it. */
uint32_t port_clock_mhz(void);

/* The speed of a serial console. It has 8 data bits, no parity, 1 stop bit and no flow control. */
#define PORT_BAUD 115200u

/* False where the console is a debugger's, from which nothing ever comes. */
bool port_is_serial(void);

/* Waits until the console can take the byte, and sends it as it is. */
void port_write(uint8_t byte);

/* The next byte, or -1 if none has come. Clears any error, so a byte may have been lost or damaged.
 * Most ports hold one byte only: call it at least every 80 us while a message comes in. */
int port_read(void);

/* Sends text, with CR LF for each newline. This one is in startup.c, for all ports. */
void port_print(const char *text);

/* Unless the port has its own, that of startup.c spins. */
__attribute__((noreturn)) void port_stop(bool passed);

#endif
