/* Corstone-300 on the MPS3 (AN547), in the secure state. The FPGA fixes the clocks. The console is
 * the CMSDK UART0. */
#include "port.h"

#include "cortex_m.h"

#define UART0_DATA REGISTER(0x59303000)
#define UART0_STATE REGISTER(0x59303004)
#define UART0_CTRL REGISTER(0x59303008)
#define UART0_BAUDDIV REGISTER(0x59303010)

#define CORE_MHZ 32u
#define PERIPHERAL_HZ 25000000u

enum { TX_FULL = 1 << 0, RX_FULL = 1 << 1, RX_OVERRUN = 1 << 3 };

void port_start(void) {
    const uint32_t transmitter_and_receiver = 3;
    start_caches();
    UART0_BAUDDIV = PERIPHERAL_HZ / PORT_BAUD;
    UART0_CTRL = transmitter_and_receiver;
}

uint32_t port_clock_mhz(void) { return CORE_MHZ; }

bool port_is_serial(void) { return true; }

void port_write(uint8_t byte) {
    wait_for(&UART0_STATE, TX_FULL, 0);
    UART0_DATA = byte;
}

int port_read(void) {
    const uint32_t state = UART0_STATE;
    if (state & RX_OVERRUN) {
        UART0_STATE = RX_OVERRUN;
    }
    return state & RX_FULL ? (int)(UART0_DATA & 0xFF) : -1;
}
