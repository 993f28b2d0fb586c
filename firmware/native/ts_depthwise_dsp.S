/* The inner loop of ts_depthwise_pairs for the DSP extension. ts_depthwise.c has it in C. */
#include "ts_core.h"
#if TS_DSP

/* r0 reads the patch and r1 the weights. r2-r5 are the sums, r6-r9 inputs, r10 and r11 weights.
 * r12 counts passes of the loop, and lr writes. */
.equ UNROLL, 14
.equ FOUR_BYTES, 7 * 4

ts_function ts_sum_paired_strip
    push    {r4-r11, lr}
    ldm     r0, {r0-r5}                 @ strip, weights, sums, pixels, depth, patch_step
    mov     lr, r2
    add     r9, r2, r3, lsl #4          @ The end of the sums.
    sub     r5, r4
    lsl     r2, r5, #4                  @ From the end of a patch to the start of the next.
    /* After the first four, the loop is entered so far in that its last pass ends with the patch. */
    mov     r6, #UNROLL
    add     r7, r4, #UNROLL - 2
    udiv    r12, r7, r6
    cmp     r12, #0
    it      eq
    moveq   r12, #1
    mul     r6, r12, r6
    sub     r6, r4
    ldr     r7, =.Lloop + FOUR_BYTES + 1
    mov     r8, #FOUR_BYTES
    mla     r7, r6, r8, r7
    push    {r7}
    push    {r1, r2, r9, r12}
1:  ldm     r0!, {r6-r9}
    ldm     r1!, {r2-r5}
    smuad   r2, r6, r2
    smuad   r3, r7, r3
    smuad   r4, r8, r4
    smuad   r5, r9, r5
    ldr     pc, [sp, #16]
    .ltorg
.Lloop:
  .rept UNROLL
    ldm     r0!, {r6-r9}
    ldrd    r10, r11, [r1], #8
    smlad   r2, r6, r10, r2
    smlad   r3, r7, r11, r3
    ldrd    r10, r11, [r1], #8
    smlad   r4, r8, r10, r4
    smlad   r5, r9, r11, r5
  .endr
    subs    r12, #1
    bne.w   .Lloop
    stm     lr!, {r2-r5}
    ldm     sp, {r1, r2, r9, r12}
    add     r0, r2
    cmp     lr, r9
    bne.w   1b
    add     sp, #20
    pop     {r4-r11, pc}
ts_end ts_sum_paired_strip

#endif
