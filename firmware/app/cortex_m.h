/* The system registers that every Cortex-M has at the same addresses. */
#ifndef CORTEX_M_H
#define CORTEX_M_H

#include <stdint.h>

#define REGISTER(address) (*(volatile uint32_t *)(address))

#define SYST_CSR REGISTER(0xE000E010)
#define SYST_RVR REGISTER(0xE000E014)
#define SYST_CVR REGISTER(0xE000E018)
#define SCB_ICSR REGISTER(0xE000ED04)
#define SCB_VTOR REGISTER(0xE000ED08)
#define SCB_CCR REGISTER(0xE000ED14)
#define SCB_CPACR REGISTER(0xE000ED88)

/* Makes a change to a system register hold from the next instruction on. */
static inline void synchronize(void) { __asm__ volatile("dsb\n\tisb" ::: "memory"); }

void systick_handler(void);

#endif
