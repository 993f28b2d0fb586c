/* Multiplies patches by weights with the DSP extension. ts_multiply.c has the same functions in C, and
 * ts_kernels.h has the layouts and the struct that these loops read by offset. */
#include "ts_core.h"
#if TS_DSP

/* r0 reads the patch and r1 the weights. r2-r7 are the sums: first and second channel of each lane.
 * r8-r10 (with two lanes, r7-r10) hold inputs, r11 and r12 weights, and lr counts passes of the loop. */

.equ RECTIFIED, 0
.equ SIGNED, 1
.equ PLAIN, 2
.equ WIDE, 3

/* The stack frame. The lanes' output pointers are at 0. */
.equ LAST, 12                           @ The first lane's pointer at the last two channels of a pixel.
.equ PATCH, 16
.equ PASSES, 20
.equ PATCH_STEP, 24
.equ OUT_SKIP, 28
.equ WEIGHTS, 32
.equ LAST_OFFSET, 36
.equ PATCHES_END, 40
.equ ENTRIES, 44                        @ One for each loop.
.equ SECOND_PIXEL, 60
.equ SAVED, 64                          @ Six sums, and the place in the patch.
.equ FRAME, 92

/* Adds one pair of each lane to one channel. At the start, s0 holds the bias and the others nothing. */
.macro add_pair lanes, start, weights, a0, a1, a2, s0, s1, s2
  .if \start
    .if \lanes == 3
    smlad   \s2, \a2, \weights, \s0
    .endif
    smlad   \s1, \a1, \weights, \s0
  .else
    .if \lanes == 3
    smlad   \s2, \a2, \weights, \s2
    .endif
    smlad   \s1, \a1, \weights, \s1
  .endif
    smlad   \s0, \a0, \weights, \s0
.endm

.macro add_both lanes, form, start, weights, a0, a1, a2
  .if \form == PLAIN
    ldr     r11, [r1], #4
    sxtb16  r12, r11, ror #8
    add_pair \lanes, \start, r12, \a0, \a1, \a2, r3, r5, r7
    sxtb16  r11, r11
    add_pair \lanes, \start, r11, \a0, \a1, \a2, r2, r4, r6
  .elseif \form == WIDE
    ldrd    r11, r12, [r1], #8
    add_pair \lanes, 0, r11, \a0, \a1, \a2, r2, r4, r6
    add_pair \lanes, 0, r12, \a0, \a1, \a2, r3, r5, r7
  .else
    add_pair \lanes, \start, \weights, \a0, \a1, \a2, r3, r5, r7
    sxtb16  \weights, \weights
    add_pair \lanes, \start, \weights, \a0, \a1, \a2, r2, r4, r6
  .endif
.endm

.macro add_four lanes, form, start
  .if \start && \form == PLAIN
    ldm     r1!, {r2, r3}
  .elseif \start
    ldm     r1!, {r2, r3, r11, r12}
  .elseif \form < PLAIN
    ldrd    r11, r12, [r1], #8
  .endif
  .if \lanes == 3
    ldm     r0!, {r8-r10}
    add_both 3, \form, \start, r11, r8, r9, r10
    ldm     r0!, {r8-r10}
    add_both 3, \form, 0, r12, r8, r9, r10
  .else
    ldm     r0!, {r7-r10}
    add_both 2, \form, \start, r11, r7, r8, r8
    add_both 2, \form, 0, r12, r9, r10, r10
  .endif
.endm

/* With the scale in r0, r11 and r12. These leave the flags alone. */
.macro store_byte sum, out
    asr     \sum, \sum, r12
    ssat    \sum, #8, \sum
    strb    \sum, [\out], #1
.endm

.macro store_first form, first, second, out
    sub     \second, \second, \first
    add     \first, \first
  .if \form == SIGNED
    smmlar  lr, \first, r0, r11
    add     \first, lr, \first, asr #31
  .else
    smmlar  \first, \first, r0, r11
  .endif
    store_byte \first, \out
.endm

.macro store_second form, second, out   @ The sum arrives times 256.
  .if \form == SIGNED
    asr     \second, \second, #7
    smmlar  lr, \second, r0, r11
    add     \second, lr, \second, asr #31
  .else
    smmla   \second, \second, r0, r11
  .endif
    store_byte \second, \out
.endm

.macro store_pixel lanes, form
    ldm     r1!, {r0, r11, r12}
    store_first \form, r2, r3, r8
    store_first \form, r4, r5, r9
  .if \lanes == 3
    store_first \form, r6, r7, r10
  .endif
    ldm     r1!, {r0, r11, r12}
    store_second \form, r3, r8
    store_second \form, r5, r9
  .if \lanes == 3
    store_second \form, r7, r10
  .endif
.endm

/* ---- What all the functions share ---- */

.macro set_four_bytes lanes, form
  .if \form == PLAIN
    .set FOUR_BYTES, 4 * (5 * \lanes + 5)
  .elseif \form == WIDE
    .set FOUR_BYTES, 4 * (5 * \lanes + 1)
  .else
    .set FOUR_BYTES, 4 * (5 * \lanes + 2)
  .endif
.endm

/* Fills the frame for loops of `unroll` over all but `peeled` of the depth. Leaves in r0 how much of a
 * loop its first pass skips, and in r9 the output step. */
.macro enter stored, unroll, peeled
    push    {r4-r11, lr}
    sub     sp, #FRAME
    ldm     r0, {r1-r10}                @ out[3], patches, weights, channels, pixels, patch_step, out_step, depth
    mla     r7, r7, r8, r4
    sub     r11, r9, r6
    sub     r6, #\stored
    strd    r8, r11, [sp, #PATCH_STEP]
    strd    r5, r6, [sp, #WEIGHTS]
    str     r7, [sp, #PATCHES_END]
    add     r6, r1
    stm     sp, {r1-r3, r6}
    mov     r0, #\unroll
    add     r1, r10, #\unroll - 1 - \peeled
    udiv    lr, r1, r0
    cmp     lr, #0
    it      eq
    moveq   lr, #1
    mul     r0, lr, r0
    sub     r10, #\peeled
    sub     r0, r10
    strd    r4, lr, [sp, #PATCH]
    mov     r1, r5
.endm

.macro set_entry name, number, lanes, form
    set_four_bytes \lanes, \form
    ldr     r2, =.L\name\()_loop\number + 1
    mov     r3, #FOUR_BYTES
    mla     r2, r0, r3, r2
    str     r2, [sp, #ENTRIES + 4 * \number]
.endm

/* It is entered so far in that its last pass ends with the patch. */
.macro loop name, number, lanes, form, unroll
    ldr     pc, [sp, #ENTRIES + 4 * \number]
    .ltorg
.L\name\()_loop\number:
  .rept \unroll
    add_four \lanes, \form, 0
  .endr
    set_four_bytes \lanes, \form
  .if . - .L\name\()_loop\number != \unroll * FOUR_BYTES
    .error "FOUR_BYTES is not the size of add_four"
  .endif
    subs    lr, #1
    bne.w   .L\name\()_loop\number
.endm

/* Stores two channels, and goes on to the next two, the next patch or the caller. */
.macro finish name, lanes, form
    ldm     sp, {r8-r10, lr}
    cmp     r8, lr
  .if \form == PLAIN
    strd    r2, r3, [r8], #8
    strd    r4, r5, [r9], #8
    .if \lanes == 3
    strd    r6, r7, [r10], #8
    .endif
  .else
    store_pixel \lanes, \form
  .endif
  .if \lanes == 3
    stm     sp, {r8-r10}
  .else
    stm     sp, {r8, r9}
  .endif
    bne.w   .L\name\()_channels
    add     r0, sp, #PATCH
    ldm     r0, {r0, r2-r7}             @ PATCH to PATCHES_END
    add     r0, r3
    str     r0, [sp, #PATCH]
    add     r8, r4
    add     r9, r4
  .if \lanes == 3
    add     r10, r4
  .endif
    add     lr, r8, r6
    stm     sp, {r8-r10, lr}
    mov     r1, r5
    cmp     r0, r7
    bne.w   .L\name\()_channels
    add     sp, #FRAME
    pop     {r4-r11, pc}
.endm

/* ---- Direct convolution ---- */

.macro multiply name, lanes, form, stored
ts_function \name
    enter   \stored, 12, 1
    set_entry \name, 0, \lanes, \form
.L\name\()_channels:
    ldrd    r0, lr, [sp, #PATCH]
    add_four \lanes, \form, 1
    loop    \name, 0, \lanes, \form, 12
    finish  \name, \lanes, \form
ts_end \name
.endm

multiply ts_multiply_rectified2, 2, RECTIFIED, 2
multiply ts_multiply_rectified3, 3, RECTIFIED, 2
multiply ts_multiply_signed2, 2, SIGNED, 2
multiply ts_multiply_signed3, 3, SIGNED, 2
multiply ts_sum_pairs2, 2, PLAIN, 8
multiply ts_sum_pairs3, 3, PLAIN, 8

/* ---- Winograd ---- */

/* From plus + minus in the sums and plus in the saved ones, to where each pixel's mixed sums start. */
.macro part_pixels first, second, saved_first, saved_second
    asr     \first, \first, #1
    add     \second, \first, \second, lsl #7
    add     \saved_second, \saved_first, \saved_second, lsl #8
    sub     \saved_first, \first
    sub     \saved_second, \second
.endm

.macro saved op, lanes, two, three
    add     lr, sp, #SAVED
  .if \lanes == 3
    \op     lr, {\three}
  .else
    \op     lr, {\two}
  .endif
.endm

.macro winograd name, lanes, form
ts_function \name
    enter   2, 6, 0
    lsr     r9, r9, #1
    str     r9, [sp, #SECOND_PIXEL]
    set_entry \name, 0, \lanes, WIDE
    set_entry \name, 1, \lanes, WIDE
    set_entry \name, 2, \lanes, \form
    set_entry \name, 3, \lanes, \form
.L\name\()_channels:
    ldrd    r0, lr, [sp, #PATCH]
    ldm     r1!, {r2, r3}
    mov     r4, r2
    mov     r5, r3
  .if \lanes == 3
    mov     r6, r2
    mov     r7, r3
  .endif
    loop    \name, 0, \lanes, WIDE, 6
    saved   stm, \lanes, r2-r5, r2-r7
    ldr     lr, [sp, #PASSES]
    loop    \name, 1, \lanes, WIDE, 6
    add     lr, sp, #SAVED
    ldm     lr, {r8-r11}
    part_pixels r2, r3, r8, r9
    part_pixels r4, r5, r10, r11
    stm     lr!, {r8-r11}
  .if \lanes == 3
    ldm     lr, {r8, r9}
    part_pixels r6, r7, r8, r9
    stm     lr, {r8, r9}
  .endif
    ldr     lr, [sp, #PASSES]
    loop    \name, 2, \lanes, \form, 6
    str     r0, [sp, #SAVED + 24]
    ldm     sp, {r8-r10}
    ldr     lr, [sp, #SECOND_PIXEL]
    add     r8, lr
    add     r9, lr
  .if \lanes == 3
    add     r10, lr
  .endif
    store_pixel \lanes, \form
    saved   ldm, \lanes, r2-r5, r2-r7
    ldr     r0, [sp, #SAVED + 24]
    ldr     lr, [sp, #PASSES]
    loop    \name, 3, \lanes, \form, 6
    finish  \name, \lanes, \form
ts_end \name
.endm

winograd ts_winograd_rectified2, 2, RECTIFIED
winograd ts_winograd_rectified3, 3, RECTIFIED
winograd ts_winograd_signed2, 2, SIGNED
winograd ts_winograd_signed3, 3, SIGNED

#endif
