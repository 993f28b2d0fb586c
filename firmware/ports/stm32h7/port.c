/* STM32H743 at 400 MHz, which suits every silicon revision. The console is USART3 on PD8, at
 * 115200 baud: the virtual serial port of the NUCLEO-H743ZI2. Register names are ST's.
 *
 * Not for the H745, H747 or other parts with a switched-mode supply: their PWR_CR3 differs. */
#include "port.h"

#include "cortex_m.h"

#define RCC_CR REGISTER(0x58024400)
#define RCC_CFGR REGISTER(0x58024410)
#define RCC_D1CFGR REGISTER(0x58024418)
#define RCC_D2CFGR REGISTER(0x5802441C)
#define RCC_D3CFGR REGISTER(0x58024420)
#define RCC_PLLCKSELR REGISTER(0x58024428)
#define RCC_PLLCFGR REGISTER(0x5802442C)
#define RCC_PLL1DIVR REGISTER(0x58024430)
#define RCC_AHB3ENR REGISTER(0x580244D4)
#define RCC_AHB2ENR REGISTER(0x580244DC)
#define RCC_AHB4ENR REGISTER(0x580244E0)
#define RCC_APB1LENR REGISTER(0x580244E8)
#define PWR_CSR1 REGISTER(0x58024804)
#define PWR_CR3 REGISTER(0x5802480C)
#define PWR_D3CR REGISTER(0x58024818)
#define FLASH_ACR REGISTER(0x52002000)
#define FMC_BCR1 REGISTER(0x52004000)
#define AXI_TARG7_FN_MOD REGISTER(0x51008108)
#define DBGMCU_IDCODE REGISTER(0x5C001000)
#define GPIOD_MODER REGISTER(0x58020C00)
#define GPIOD_AFRH REGISTER(0x58020C24)
#define USART3_CR1 REGISTER(0x40004800)
#define USART3_BRR REGISTER(0x4000480C)
#define USART3_ISR REGISTER(0x4000481C)
#define USART3_TDR REGISTER(0x40004828)
#define SCB_CCSIDR REGISTER(0xE000ED80)
#define SCB_CSSELR REGISTER(0xE000ED84)
#define SCB_ICIALLU REGISTER(0xE000EF50)
#define SCB_DCISW REGISTER(0xE000EF60)

#define CORE_MHZ 400u
#define APB1_HZ 100000000u
#define BAUD 115200u

static void wait_for(const volatile uint32_t *status, uint32_t mask, uint32_t value) {
    while ((*status & mask) != value) {
    }
}

/* Reading the register back covers the delay before the clock arrives. */
static void enable_clocks(volatile uint32_t *enable, uint32_t bits) {
    *enable |= bits;
    (void)*enable;
}

static void start_power(void) {
    const uint32_t bypass = 1u << 0, ldo = 1u << 1, supply_update = 1u << 2;
    const uint32_t ready = 1u << 13, voltage_scale_1 = 3u << 14;
    PWR_CR3 = (PWR_CR3 & ~(bypass | supply_update)) | ldo;
    wait_for(&PWR_CSR1, ready, ready);
    PWR_D3CR |= voltage_scale_1;
    wait_for(&PWR_D3CR, ready, ready);
}

/* The internal 64 MHz oscillator needs nothing of the board: 64 / 10 * 125 / 2 = 400. */
static void start_pll(void) {
    const uint32_t m = 10, n = 125, p = 2, unused_divider = 2;
    const uint32_t input_4_to_8_mhz = 2u << 2, p_output = 1u << 16, on = 1u << 24, locked = 1u << 25;
    RCC_PLLCKSELR = m << 4;
    RCC_PLLCFGR = input_4_to_8_mhz | p_output;
    RCC_PLL1DIVR = (n - 1) | (p - 1) << 9 | (unused_divider - 1) << 16 | (unused_divider - 1) << 24;
    RCC_CR |= on;
    wait_for(&RCC_CR, locked, locked);
}

/* AXI and AHB get 200 MHz and each APB 100. The flash must be slowed before they speed up. */
static void switch_to_pll(void) {
    const uint32_t wait_states = 2, programming_delay = 2u << 4;
    const uint32_t ahb_half = 8, apb_half = 4, pll1 = 3;
    FLASH_ACR = wait_states | programming_delay;
    wait_for(&FLASH_ACR, 0xF, wait_states);
    RCC_D1CFGR = ahb_half | apb_half << 4;
    RCC_D2CFGR = apb_half << 4 | apb_half << 8;
    RCC_D3CFGR = apb_half << 4;
    RCC_CFGR = pll1;
    wait_for(&RCC_CFGR, 7u << 3, pll1 << 3);
}

static void start_memories(void) {
    const uint32_t sram1_to_3 = 7u << 29, fmc = 1u << 12, fmc_bank_enable = 1;
    enable_clocks(&RCC_AHB2ENR, sram1_to_3);

    /* Before revision V, the AXI SRAM is safe with only one read outstanding. */
    if (DBGMCU_IDCODE >> 16 < 0x2000) {
        AXI_TARG7_FN_MOD = 1;
    }

    /* The first external memory bank is on at reset, and a speculative read of it stalls the bus. */
    enable_clocks(&RCC_AHB3ENR, fmc);
    FMC_BCR1 &= ~fmc_bank_enable;
    RCC_AHB3ENR &= ~fmc;
}

/* Both caches hold noise at power-up. */
static void start_caches(void) {
    const uint32_t data_cache = 1u << 16, instruction_cache = 1u << 17;
    SCB_CSSELR = 0;
    synchronize();
    const uint32_t last_set = SCB_CCSIDR >> 13 & 0x7FFF, last_way = SCB_CCSIDR >> 3 & 0x3FF;
    for (uint32_t set = 0; set <= last_set; set++) {
        for (uint32_t way = 0; way <= last_way; way++) {
            SCB_DCISW = set << 5 | way << 30;
        }
    }
    SCB_ICIALLU = 0;
    synchronize();
    SCB_CCR |= data_cache | instruction_cache;
    synchronize();
}

static void start_console(void) {
    const uint32_t port_d = 1u << 3, usart3 = 1u << 18, pin = 8, alternate = 2, usart_function = 7;
    const uint32_t enable = 1u << 0, transmitter = 1u << 3;
    enable_clocks(&RCC_AHB4ENR, port_d);
    enable_clocks(&RCC_APB1LENR, usart3);
    GPIOD_AFRH = (GPIOD_AFRH & ~0xFu) | usart_function;
    GPIOD_MODER = (GPIOD_MODER & ~(3u << 2 * pin)) | alternate << 2 * pin;
    USART3_BRR = (APB1_HZ + BAUD / 2) / BAUD;
    USART3_CR1 = enable | transmitter;
}

void port_start(void) {
    start_power();
    start_pll();
    switch_to_pll();
    start_memories();
    start_caches();
    start_console();
}

uint32_t port_clock_mhz(void) { return CORE_MHZ; }

static void send(char character) {
    const uint32_t has_room = 1u << 7;
    wait_for(&USART3_ISR, has_room, has_room);
    USART3_TDR = (uint8_t)character;
}

void port_print(const char *text) {
    for (; *text; text++) {
        if (*text == '\n') {
            send('\r');
        }
        send(*text);
    }
}

/* It spins rather than sleeps, so that a debug probe can still attach. */
void port_stop(bool passed) {
    (void)passed;
    for (;;) {
    }
}
