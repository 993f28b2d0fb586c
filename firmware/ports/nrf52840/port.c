/* nRF52840, which always runs at 64 MHz. The console is UART0 on P0.06 and P0.08: the virtual serial
 * port of the nRF52840-DK. Register names are Nordic's. */
#include "port.h"

#include "cortex_m.h"

#define FICR_REVISION REGISTER(0x10000134)
#define UICR_APPROTECT REGISTER(0x10001208)
#define APPROTECT_DISABLE REGISTER(0x40000558)
#define CLOCK_TASKS_HFCLKSTART REGISTER(0x40000000)
#define CLOCK_EVENTS_HFCLKSTARTED REGISTER(0x40000100)
#define NVMC_ICACHECNF REGISTER(0x4001E540)
#define P0_OUTSET REGISTER(0x50000508)
#define P0_PIN_CNF(pin) REGISTER(0x50000700 + 4 * (pin))
#define UART0_TASKS_STARTRX REGISTER(0x40002000)
#define UART0_TASKS_STARTTX REGISTER(0x40002008)
#define UART0_EVENTS_RXDRDY REGISTER(0x40002108)
#define UART0_EVENTS_TXDRDY REGISTER(0x4000211C)
#define UART0_EVENTS_ERROR REGISTER(0x40002124)
#define UART0_ERRORSRC REGISTER(0x40002480)
#define UART0_ENABLE REGISTER(0x40002500)
#define UART0_PSEL_TXD REGISTER(0x4000250C)
#define UART0_PSEL_RXD REGISTER(0x40002514)
#define UART0_RXD REGISTER(0x40002518)
#define UART0_TXD REGISTER(0x4000251C)
#define UART0_BAUDRATE REGISTER(0x40002524)

#define CORE_MHZ 64u

/* Newer chips lock the debug port at each reset, unless the firmware repeats what the UICR says. */
static void keep_debug_port_open(void) {
    const uint32_t first_that_locks = 5;
    if (FICR_REVISION >= first_that_locks) {
        APPROTECT_DISABLE = UICR_APPROTECT;
    }
}

/* The internal oscillator is too inexact for a serial port. */
static void start_crystal(void) {
    CLOCK_EVENTS_HFCLKSTARTED = 0;
    CLOCK_TASKS_HFCLKSTART = 1;
    wait_for(&CLOCK_EVENTS_HFCLKSTARTED, 1, 1);
}

static void start_console(void) {
    const uint32_t tx_pin = 6, rx_pin = 8, output = 3, input_with_pull_up = 3u << 2;
    const uint32_t baud_115200 = 0x01D7E000, without_dma = 4;
    P0_OUTSET = 1u << tx_pin;
    P0_PIN_CNF(tx_pin) = output;
    P0_PIN_CNF(rx_pin) = input_with_pull_up;
    UART0_ENABLE = 0;
    UART0_PSEL_TXD = tx_pin;
    UART0_PSEL_RXD = rx_pin;
    UART0_BAUDRATE = baud_115200;
    UART0_ENABLE = without_dma;
    UART0_TASKS_STARTRX = 1;
    UART0_TASKS_STARTTX = 1;
}

void port_start(void) {
    keep_debug_port_open();
    start_crystal();
    NVMC_ICACHECNF = 1;
    start_console();
}

uint32_t port_clock_mhz(void) { return CORE_MHZ; }

bool port_is_serial(void) { return true; }

void port_write(uint8_t byte) {
    UART0_EVENTS_TXDRDY = 0;
    UART0_TXD = byte;
    wait_for(&UART0_EVENTS_TXDRDY, 1, 1);
}

/* The event is cleared before the byte is taken, since taking it raises the event for the next. */
int port_read(void) {
    if (UART0_EVENTS_ERROR) {
        UART0_EVENTS_ERROR = 0;
        UART0_ERRORSRC = 0xF;
    }
    if (!UART0_EVENTS_RXDRDY) {
        return -1;
    }
    UART0_EVENTS_RXDRDY = 0;
    return (int)(UART0_RXD & 0xFF);
}
