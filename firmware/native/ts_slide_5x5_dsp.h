/* The assembly form of ts_slide_5x5. Twenty-five weights do not fit the registers, so a channel takes three
 * passes along the row: two rows, two more, and the last. Between passes its sums wait in the scratch. */
#include "ts_slide_dsp.h"
/* clang-format off */
#if TS_DSP

/* r0 holds a column and r1 a finished sum. r2-r5 are the sums that have had one to four columns.
 * r6-r10 are the weights; in the last pass, r6 and r7 are the scale. r11 and r12 read the rows; in the last
 * pass, r12 writes. lr points into the waiting sums. */
.equ FIVE_CHANNEL, 4                    @ The place in the weights is at 0, and the waiting sums at 8.
.equ FIVE_BIAS, 12
.equ FIVE_STOPS, 16
.equ FIVE_WEIGHTS_END, 24
.equ FIVE_PADDING, 28
.equ FIVE_ROWS, 32                      @ Five rows, then the output.
.equ FIVE_FRAME, 56

/* Sets FIVE_IS_USED: whether some output pixel, FIVE_PIXEL, meets the current column with this tap. */
.macro five_find tap
  .set FIVE_PIXEL, (FIVE_COLUMN - \tap) / FIVE_ADVANCE
  .set FIVE_IS_USED, (FIVE_COLUMN >= \tap) && ((FIVE_COLUMN - \tap) % FIVE_ADVANCE == 0) && (FIVE_PIXEL < FIVE_PIXELS)
.endm

.macro five_tap pass, tap, to, from, pair, half, single
    five_find \tap
  .if FIVE_IS_USED
    .if \tap
    .elseif \pass == 0
    ldr     r2, [sp, #FIVE_BIAS]
    .elseif \pass == 1
    ldr     r2, [lr, #4 * (FIVE_PIXEL - FIVE_DONE)]
    .else
    ldr     r2, [lr], #4
    .endif
    .if \pass < 2
    smlad   \to, r0, \pair, \from
    .else
    smlab\half \to, r0, \single, \from
    .endif
  .endif
.endm

.macro five_column pass
  .if (FIVE_COLUMN < FIVE_BEFORE) || (FIVE_COLUMN >= FIVE_END)
    ldr     r0, [sp, #FIVE_PADDING]
  .else
    slide_access ldrsb, r0, r11, FIVE_IN_STEP
    .if \pass < 2
    slide_access ldrsb, r1, r12, FIVE_IN_STEP
    pkhbt   r0, r0, r1, lsl #16
    .endif
  .endif
    five_tap \pass, 4, r1, r5, r10, t, r10
    five_tap \pass, 3, r5, r4, r9, t, r9
    five_tap \pass, 2, r4, r3, r8, b, r9
    five_tap \pass, 1, r3, r2, r7, t, r8
    five_tap \pass, 0, r2, r2, r6, b, r8
    five_find 4
  .if FIVE_IS_USED
    .set FIVE_DONE, FIVE_DONE + 1
    .if \pass < 2
    str     r1, [lr], #4
    .else
    slide_store r1, r6, r7, r10, r0, r12, FIVE_OUT_STEP, FIVE_SIGNED
    .endif
  .endif
  .set FIVE_COLUMN, FIVE_COLUMN + 1
.endm

/* The first and the last four columns miss some taps, and may be padding. Those between are a loop. */
.macro five_pass pass
  .set FIVE_COLUMN, 0
  .set FIVE_DONE, 0
    ldm     sp, {r0, r1, lr}
    ldrd    r11, r12, [sp, #FIVE_ROWS + 8 * \pass]
    add     r11, r1
    add     r12, r1
  .if \pass == 0
    ldm     r0!, {r5-r10}
    str     r5, [sp, #FIVE_BIAS]
  .else
    ldm     r0!, {r6-r10}
  .endif
    str     r0, [sp]
  .rept 4
    five_column \pass
  .endr
  .if FIVE_LOOPS > 1
2:
    .rept SLIDE_UNROLL * FIVE_ADVANCE
    five_column \pass
    .endr
    ldr     r0, [sp, #FIVE_STOPS + 4 * (\pass / 2)]
    cmp     r0, lr
    bne     2b
    .set FIVE_DONE, FIVE_LOOPS * SLIDE_UNROLL
    .set FIVE_COLUMN, 4 + FIVE_DONE * FIVE_ADVANCE
  .endif
  .rept (FIVE_PIXELS - 1) * FIVE_ADVANCE + 5 - FIVE_COLUMN
    five_column \pass
  .endr
.endm

.macro ts_slide_5x5 name, before, columns, after, in_step, advance, pixels, out_step, signed
  .set FIVE_BEFORE, \before
  .set FIVE_END, \before + \columns
  .set FIVE_IN_STEP, \in_step
  .set FIVE_ADVANCE, \advance
  .set FIVE_PIXELS, \pixels
  .set FIVE_OUT_STEP, \out_step
  .set FIVE_SIGNED, \signed
  .set FIVE_LOOPS, ((\pixels - 1) * \advance - 3) / (SLIDE_UNROLL * \advance)
ts_function \name
    push    {r4-r11, lr}
    ldm     r0, {r1-r10}                @ out, weights, weights_end, padding, in[5], sums
    mov     r11, r1
    push    {r3-r9, r11}
  .if FIVE_LOOPS > 1
    mov     r5, r10
    slide_add r5, 4*FIVE_LOOPS*SLIDE_UNROLL
    add     r6, r5, #16 / \advance      @ The last pass moves lr as it starts a sum, four columns sooner.
  .endif
    strd    r5, r6, [sp, #-8]!
    movs    r3, #0
    push    {r2, r3, r10, r11}
1:  five_pass 0
    five_pass 1
    five_pass 2
    ldm     sp, {r0, r1}
    ldr     r2, [sp, #FIVE_WEIGHTS_END]
    adds    r1, #1
    str     r1, [sp, #FIVE_CHANNEL]
    cmp     r0, r2
    bne     1b
    add     sp, #FIVE_FRAME
    pop     {r4-r11, pc}
ts_end \name
.endm

#endif
