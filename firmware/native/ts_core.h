/* Which inner loops this compiler and core can use. Safe to include from assembly. */
#ifndef TS_CORE_H
#define TS_CORE_H

#if defined(__GNUC__) && defined(__ARM_FEATURE_DSP) && defined(__thumb2__) && defined(__ARM_ARCH_PROFILE) && \
    __ARM_ARCH_PROFILE == 'M'
#define TS_DSP 1
#else
#define TS_DSP 0
#endif

#if TS_DSP && defined(__ARM_FEATURE_MVE)
#define TS_HELIUM 1
#else
#define TS_HELIUM 0
#endif

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "tinyseg's kernels need a little-endian core"
#endif

#ifdef __ASSEMBLER__
/* clang-format off */
#if TS_DSP
    .syntax unified
    .thumb

/* Each function has a section of its own, so that the linker keeps only those that the model uses. */
.macro ts_function name
    .section .text.\name, "ax", %progbits
    .global \name
    .type \name, %function
    .balign 4
    .thumb_func
\name:
.endm

.macro ts_end name
    .ltorg
    .size \name, . - \name
.endm
#endif
#if defined(__linux__) && defined(__ELF__)
    .section .note.GNU-stack, "", %progbits
#endif
/* clang-format on */
#endif

#endif
