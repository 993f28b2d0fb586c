/* For a board of which only the memory map is known. The clocks stay as reset left them, and the
 * console is the debugger's: without one attached, printing faults. */
#include "port.h"

#include "semihosting.h"

#define STOPPED_BY_EXIT 0x20026u
#define STOPPED_BY_ERROR 0x20023u

void port_start(void) {}

uint32_t port_clock_mhz(void) { return 0; }

bool port_is_serial(void) { return false; }

void port_write(uint8_t byte) { semihost(SYS_WRITEC, (uintptr_t)&byte); }

int port_read(void) { return -1; }

void port_stop(bool passed) {
    for (;;) {
        semihost(SYS_EXIT, passed ? STOPPED_BY_EXIT : STOPPED_BY_ERROR);
    }
}
