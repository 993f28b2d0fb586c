#include "stopwatch.h"

#include "cortex_m.h"
#include "port.h"

#define PERIOD (1u << 24)
#define ON_CORE_CLOCK_WITH_INTERRUPT 7u
#define SIGN_OF_LIFE 0x16

static volatile uint32_t periods;
static volatile bool shows_life;

void systick_handler(void) {
    periods++;
    if (shows_life) port_write(SIGN_OF_LIFE);
}

void stopwatch_start(void) {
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

void stopwatch_show_life(bool on) { shows_life = on && port_is_serial(); }
