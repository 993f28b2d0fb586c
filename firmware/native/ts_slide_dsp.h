/* The assembly form of ts_slide_3x3, which the model instantiates for each shape of span. With constant
 * steps, a channel's nine weights and its running sums all stay in registers. */
#include "ts_core.h"
/* clang-format off */
#if TS_DSP

/* r0 and r1 hold a column: its top two values as a pair, and its bottom one. r2 is the finished sum.
 * r3-r7 are the weights. r8 and r9 are the sums that wait for one and for two more columns.
 * r10-r12 read the rows and lr writes. */
.equ SLIDE_BIAS, 0
.equ SLIDE_SCALE, 4
.equ SLIDE_STOP, 12
.equ SLIDE_WEIGHTS, 16
.equ SLIDE_PADDING, 24
.equ SLIDE_FRAME, 28
.equ SLIDE_UNROLL, 4

.macro slide_access op, value, pointer, step
  .if \step < 256
    \op     \value, [\pointer], #\step
  .else
    \op     \value, [\pointer]
    slide_add \pointer, \step
  .endif
.endm

.macro slide_add pointer, amount
  .if (\amount) & 0xfff
    addw    \pointer, \pointer, #(\amount) & 0xfff
  .endif
  .if (\amount) & 0xff000
    add     \pointer, \pointer, #(\amount) & 0xff000
  .endif
  .if (\amount) >> 20
    add     \pointer, \pointer, #(\amount) & 0xff00000
  .endif
.endm

/* Only the low byte of `shift` counts. */
.macro slide_store sum, multiplier, addend, shift, spare, out, step, signed
  .if \signed
    smmlar  \spare, \sum, \multiplier, \addend
    add     \sum, \spare, \sum, asr #31
  .else
    smmlar  \sum, \sum, \multiplier, \addend
  .endif
    asr     \sum, \sum, \shift
    ssat    \sum, #8, \sum
    slide_access strb, \sum, \out, \step
.endm

.macro slide_column step, padding
  .if \padding
    ldr     r0, [sp, #SLIDE_PADDING]
    mov     r1, r0
  .else
    slide_access ldrsb, r0, r10, \step
    slide_access ldrsb, r2, r11, \step
    slide_access ldrsb, r1, r12, \step
    pkhbt   r0, r0, r2, lsl #16
  .endif
.endm

.macro slide_left to, from
    smlad   \to, r0, r3, \from
    smlabb  \to, r1, r6, \to
.endm

.macro slide_middle to, from
    smlad   \to, r0, r4, \from
    smlabt  \to, r1, r6, \to
.endm

/* With an advance of 2, r9 simply keeps the bias. */
.macro slide_pixel in_step, out_step, advance, signed, padding, last
  .if \advance == 2
    slide_column \in_step, 0
    slide_middle r8, r8
  .endif
    slide_column \in_step, \padding
    smlad   r2, r0, r5, r8
    smlabt  r2, r1, r7, r2
  .if \last
  .elseif \advance == 2
    slide_left r8, r9
  .else
    slide_middle r8, r9
    ldr     r9, [sp, #SLIDE_BIAS]
    slide_left r9, r9
  .endif
    ldrd    r0, r1, [sp, #SLIDE_SCALE]
    slide_store r2, r0, r1, r7, r0, lr, \out_step, \signed
.endm

.macro ts_slide_3x3 name, before, columns, after, in_step, advance, pixels, out_step, signed
  .set SLIDE_PASSES, (\pixels - 1) / SLIDE_UNROLL
ts_function \name
    push    {r4-r11, lr}
    sub     sp, #SLIDE_FRAME
    ldr     lr, [r0], #4
    ldm     r0!, {r8, r9}
    ldm     r0, {r0, r10-r12}
    strd    r9, r0, [sp, #SLIDE_WEIGHTS + 4]
1:  ldm     r8!, {r0-r7}
    str     r8, [sp, #SLIDE_WEIGHTS]
    stm     sp, {r0-r2}
    mov     r9, r0
    slide_column \in_step, \before
    slide_left r8, r9
  .if \advance == 1
    slide_column \in_step, 0
    slide_middle r8, r8
    slide_left r9, r9
  .endif
  .if SLIDE_PASSES > 1
    ldr     r0, =SLIDE_PASSES * SLIDE_UNROLL * \out_step
    add     r0, lr
    str     r0, [sp, #SLIDE_STOP]
  .endif
  .if SLIDE_PASSES
2:
    .rept SLIDE_UNROLL
    slide_pixel \in_step, \out_step, \advance, \signed, 0, 0
    .endr
  .endif
  .if SLIDE_PASSES > 1
    ldr     r0, [sp, #SLIDE_STOP]
    cmp     r0, lr
    bne     2b
  .endif
  .rept (\pixels - 1) % SLIDE_UNROLL
    slide_pixel \in_step, \out_step, \advance, \signed, 0, 0
  .endr
    slide_pixel \in_step, \out_step, \advance, \signed, \after, 1
    ldr     r0, =\columns * \in_step - 1    @ Back to the start of the rows, one channel on.
    ldr     r1, =\pixels * \out_step - 1
    sub     r10, r0
    sub     r11, r0
    sub     r12, r0
    sub     lr, r1
    ldrd    r8, r9, [sp, #SLIDE_WEIGHTS]
    cmp     r8, r9
    bne     1b
    add     sp, #SLIDE_FRAME
    pop     {r4-r11, pc}
ts_end \name
.endm

#endif
