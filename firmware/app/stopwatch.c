#include "stopwatch.h"

#include "cortex_m.h"
#include "port.h"

#define PERIOD (1u << 24)
#define ON_CORE_CLOCK_WITH_INTERRUPT 7u
#define SIGN_OF_LIFE 0x16

static volatile uint32_t periods;

void systick_handler(void) {
    periods++;
    if (port_is_serial()) port_write(SIGN_OF_LIFE);
}

void stopwatch_start(void) {
    periods = 0;
    SYST_RVR = PERIOD - 1;
    SYST_CVR = 0;
    SYST_CSR = ON_CORE_CLOCK_WITH_INTERRUPT;
}

uint64_t stopwatch_read(void) {
    uint32_t whole, remaining;
    do {
        whole = periods;
        remaining = SYST_CVR;
        synchronize();
    } while (whole != periods);
    return (uint64_t)whole * PERIOD + (PERIOD - remaining) % PERIOD;
}

uint64_t stopwatch_stop(void) {
    const uint64_t cycles = stopwatch_read();
    SYST_CSR = 0;
    synchronize(); /* An interrupt that is pending is taken here, and not within the next frame. */
    return cycles;
}
