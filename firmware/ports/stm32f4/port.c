/* STM32F407 at 168 MHz. The console is USART2 on PA2 and PA3. The Discovery board does not wire them
 * to its ST-LINK, so they need a 3.3 V serial adapter. Register names are ST's. */
#include "port.h"

#include "stm32_f4_f7.h"

#define USART2_SR REGISTER(0x40004400)
#define USART2_DR REGISTER(0x40004404)
#define USART2_BRR REGISTER(0x40004408)
#define USART2_CR1 REGISTER(0x4000440C)

#define CORE_MHZ 168u

static void start_console(void) {
    const uint32_t port_a = 1u << 0, usart2 = 1u << 17, enable = 1u << 13;
    enable_clocks(&RCC_AHB1ENR, port_a);
    enable_clocks(&RCC_APB1ENR, usart2);
    give_pin_to_usart(GPIOA, 2);
    give_pin_to_usart(GPIOA, 3);
    USART2_BRR = baud_divider(CORE_MHZ / APB1_DIVIDER);
    USART2_CR1 = enable | USART_RE | USART_TE;
}

void port_start(void) {
    const uint32_t voltage_scale_1 = 1u << 14, prefetch_and_both_caches = 7u << 8;
    stop_pll();
    start_pll(CORE_MHZ, voltage_scale_1);
    switch_to_pll(CORE_MHZ, prefetch_and_both_caches);
    start_console();
}

uint32_t port_clock_mhz(void) { return CORE_MHZ; }

bool port_is_serial(void) { return true; }

void port_write(uint8_t byte) {
    wait_for(&USART2_SR, USART_TXE, USART_TXE);
    USART2_DR = byte;
}

/* Reading the status and then the data is what clears an error. */
int port_read(void) {
    const uint32_t status = USART2_SR;
    const uint32_t data = status & (USART_RXNE | USART_ERRORS) ? USART2_DR : 0;
    return status & USART_RXNE ? (int)(data & 0xFF) : -1;
}
