/* Convolution's inner loops for the DSP extension. ts_conv.c has the same functions in C, and
 * ts_kernels.h has the layouts and the two structs that these loops read by offset. */
#include "ts_core.h"
#if TS_DSP

/* ---- ts_gather_pairs2 and 3 ----
 * r0-r2 read the lanes, r3 writes, r4-r9 carry values, r10 counts fours, r11 counts columns,
 * r12 and lr skip to the next column. */

.macro widen_four lanes
    ldr     r7, [r0], #4
    ldr     r8, [r1], #4
  .if \lanes == 3
    ldr     r9, [r2], #4
    sxtb16  r6, r9
    sxtb16  r9, r9, ror #8
  .endif
    sxtb16  r4, r7
    sxtb16  r7, r7, ror #8
    sxtb16  r5, r8
    sxtb16  r8, r8, ror #8
  .if \lanes == 3
    stm     r3!, {r4-r9}
  .else
    stm     r3!, {r4, r5, r7, r8}
  .endif
.endm

.macro widen_two to, from
    ldrh    \to, [\from]
    orr     \to, \to, \to, lsl #8
    sxtb16  \to, \to
.endm

/* `fours` is 0, 1 or 2 for so many, and 3 for the count at [sp]. */
.macro gather_columns lanes, fours, two
1:
  .if \fours == 3
    ldr     r10, [sp]
    lsrs    r10, r10, #1
    bcc     2f
    widen_four \lanes
2:  widen_four \lanes
    widen_four \lanes
    subs    r10, #1
    bne     2b
  .else
    .rept \fours
    widen_four \lanes
    .endr
  .endif
  .if \two
    widen_two r4, r0
    widen_two r5, r1
    .if \lanes == 3
    widen_two r6, r2
    stm     r3!, {r4-r6}
    .else
    stm     r3!, {r4, r5}
    .endif
  .endif
    add     r0, r12
    add     r1, r12
  .if \lanes == 3
    add     r2, r12
  .endif
    add     r3, lr
    subs    r11, #1
    bne     1b
    pop     {r3-r11, pc}
.endm

.macro gather name, lanes
ts_function \name
    push    {r3-r11, lr}
    ldm     r0, {r0-r3, r10-r12, lr}
    adds    r4, r10, #1
    lsrs    r10, r4, #2                 @ Three channels left over count as four; carry means one or two.
    sub     r12, r12, r10, lsl #2
    mov     r5, #8 * \lanes
    mls     lr, r10, r5, lr
    str     r10, [sp]
    bcs     .L\name\()_two
    cmp     r10, #2
    bhi     4f
    beq     3f
    gather_columns \lanes, 1, 0
3:  gather_columns \lanes, 2, 0
4:  gather_columns \lanes, 3, 0
.L\name\()_two:
    sub     lr, #4 * \lanes
    cmp     r10, #1
    bhi     4f
    beq     3f
    gather_columns \lanes, 0, 1
3:  gather_columns \lanes, 1, 1
4:  gather_columns \lanes, 3, 1
ts_end \name
.endm

gather ts_gather_pairs2, 2
gather ts_gather_pairs3, 3

/* ---- ts_multiply_rectified, ts_multiply_signed and ts_sum_pairs ----
 * r0 reads the patch and r1 the weights. r2-r7 are the sums: first and second channel of each lane.
 * r8-r10 (with two lanes, r7-r10) hold inputs, r11 and r12 weights, and lr counts passes of the loop. */

.equ RECTIFIED, 0
.equ SIGNED, 1
.equ PLAIN, 2
.equ UNROLL, 12

/* The stack frame. The lanes' output pointers are at 0. */
.equ LAST, 12                           @ The first lane's pointer at the last two channels of a pixel.
.equ PATCH, 16
.equ PASSES, 20
.equ PATCH_STEP, 24
.equ OUT_SKIP, 28
.equ WEIGHTS, 32
.equ LAST_OFFSET, 36
.equ PATCHES_END, 40
.equ ENTRY, 44
.equ FRAME, 52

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
  .elseif \form != PLAIN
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

.macro multiply name, lanes, form
  .set FOUR_BYTES, 4 * (5 * \lanes + 2 + 3 * (\form / PLAIN))
  .if \form == PLAIN
    .set STORED, 8
  .else
    .set STORED, 2
  .endif
ts_function \name
    push    {r4-r11, lr}
    sub     sp, #FRAME
    ldm     r0, {r1-r10}                @ out[3], patches, weights, channels, pixels, patch_step, out_step, depth
    mla     r7, r7, r8, r4
    sub     r9, r6
    sub     r6, #STORED
    strd    r8, r9, [sp, #PATCH_STEP]
    strd    r5, r6, [sp, #WEIGHTS]
    add     r6, r1
    stm     sp, {r1-r3, r6}
    /* After the first four, the loop is entered so far in that its last pass ends with the patch. */
    mov     r0, #UNROLL
    add     r1, r10, #UNROLL - 2
    udiv    lr, r1, r0
    cmp     lr, #0
    it      eq
    moveq   lr, #1
    mul     r0, lr, r0
    sub     r0, r10
    ldr     r1, =.L\name\()_loop + FOUR_BYTES + 1
    mov     r2, #FOUR_BYTES
    mla     r1, r0, r2, r1
    strd    r7, r1, [sp, #PATCHES_END]
    strd    r4, lr, [sp, #PATCH]
    mov     r1, r5
.L\name\()_channels:
    ldrd    r0, lr, [sp, #PATCH]
    add_four \lanes, \form, 1
    ldr     pc, [sp, #ENTRY]
    .ltorg
.L\name\()_loop:
  .rept UNROLL
    add_four \lanes, \form, 0
  .endr
  .if . - .L\name\()_loop != UNROLL * FOUR_BYTES
    .error "FOUR_BYTES is not the size of add_four"
  .endif
    subs    lr, #1
    bne.w   .L\name\()_loop
    ldm     sp, {r8-r10, lr}
    cmp     r8, lr
  .if \form == PLAIN
    strd    r2, r3, [r8], #8
    strd    r4, r5, [r9], #8
    .if \lanes == 3
    strd    r6, r7, [r10], #8
    .endif
  .else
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
ts_end \name
.endm

multiply ts_multiply_rectified2, 2, RECTIFIED
multiply ts_multiply_rectified3, 3, RECTIFIED
multiply ts_multiply_signed2, 2, SIGNED
multiply ts_multiply_signed3, 3, SIGNED
multiply ts_sum_pairs2, 2, PLAIN
multiply ts_sum_pairs3, 3, PLAIN

#endif
