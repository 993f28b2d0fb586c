/* The clock tree that the STM32F4 and F7 share. Register names are ST's. */
#ifndef STM32_F4_F7_H
#define STM32_F4_F7_H

#include "stm32.h"

#define RCC_CR REGISTER(0x40023800)
#define RCC_PLLCFGR REGISTER(0x40023804)
#define RCC_CFGR REGISTER(0x40023808)
#define RCC_AHB1ENR REGISTER(0x40023830)
#define RCC_APB1ENR REGISTER(0x40023840)
#define RCC_APB2ENR REGISTER(0x40023844)
#define FLASH_ACR REGISTER(0x40023C00)
#define PWR_CR REGISTER(0x40007000)
#define GPIOA 0x40020000u

#define APB1_DIVIDER 4u
#define APB2_DIVIDER 2u

enum { RCC_PLLON = 1 << 24, RCC_PLLRDY = 1 << 25, RCC_SWS = 3 << 2 };

/* Neither the PLL nor the voltage can be changed while the PLL runs, as it may after a bootloader. */
static inline void stop_pll(void) {
    const uint32_t hsi_on = 1u << 0, hsi_ready = 1u << 1;
    RCC_CR |= hsi_on;
    wait_for(&RCC_CR, hsi_ready, hsi_ready);
    RCC_CFGR &= ~3u;
    wait_for(&RCC_CFGR, RCC_SWS, 0);
    RCC_CR &= ~(uint32_t)RCC_PLLON;
    wait_for(&RCC_CR, RCC_PLLRDY, 0);
}

/* The internal 16 MHz oscillator needs nothing of the board: 16 / 8 * mhz / 2. Output Q gets 48 MHz. */
static inline void start_pll(uint32_t mhz, uint32_t voltage_scale) {
    const uint32_t power = 1u << 28, m = 8, n = mhz, q = 2 * mhz / 48, reserved = 0xF0000000u;
    enable_clocks(&RCC_APB1ENR, power);
    PWR_CR |= voltage_scale;
    RCC_PLLCFGR = (RCC_PLLCFGR & reserved) | m | n << 6 | q << 24;
    RCC_CR |= RCC_PLLON;
    wait_for(&RCC_CR, RCC_PLLRDY, RCC_PLLRDY);
}

/* The flash and both APBs must be slowed first. From 2.7 V, the flash needs a cycle for each 30 MHz. */
static inline void switch_to_pll(uint32_t mhz, uint32_t flash_accelerators) {
    const uint32_t wait_states = (mhz - 1) / 30, apb1_quarter = 5u << 10, apb2_half = 4u << 13, pll = 2;
    FLASH_ACR = wait_states | flash_accelerators;
    (void)FLASH_ACR;
    RCC_CFGR = apb1_quarter | apb2_half;
    RCC_CFGR |= pll;
    wait_for(&RCC_CFGR, RCC_SWS, pll << 2);
}

#endif
