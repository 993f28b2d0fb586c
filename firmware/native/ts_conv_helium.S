/* The inner loops of both convolutions for Helium. ts_conv.c, ts_multiply.c and ts_depthwise.c have
 * the same functions in C. Only q0-q3 may be used without saving them. */
#include "ts_core.h"
#if TS_HELIUM

ts_function ts_gather_bytes
    push    {r4-r7, lr}
    ldm     r0, {r0-r7}                 @ from[3], to, channels, columns, from_step, to_step
1:  vctp.8  r4
    mov     r1, r0
    mov     r2, r3
    dls     lr, r5
2:  vldrb.8 q0, [r1]
    add     r1, r6
    vpst
    vstrbt.8 q0, [r2]
    add     r2, r7
    le      lr, 2b
    adds    r0, #16
    adds    r3, #16
    subs    r4, #16
    bgt     1b
    pop     {r4-r7, pc}
ts_end ts_gather_bytes

/* ---- ts_sum_bytes: four channels of two pixels at a time ----
 * Only even registers can be sums. r1 and r3 read the patches, r5 the weights; r7 writes. */

.equ UNROLL, 6
.equ BLOCK_BYTES, 14 * 4

.macro add_sixteen op
    vldrb.8 q0, [r1], #16
    vldrb.8 q2, [r5], #16
    \op     r0, q0, q2
    vldrb.8 q1, [r3], #16
    \op     r8, q1, q2
    vldrb.8 q3, [r5], #16
    \op     r2, q0, q3
    vldrb.8 q2, [r5], #16
    \op     r10, q1, q3
    vldrb.8 q3, [r5], #16
    \op     r4, q0, q2
    \op     r12, q1, q2
    \op     r6, q0, q3
    \op     lr, q1, q3
.endm

/* With a shallow patch, all the weights stay in registers. r3 reads, r4 is the step, r7 writes. */
.macro sum_shallow
    vpush   {d8, d9}
    vldrb.8 q0, [r1]
    vldrb.8 q1, [r1, #16]
    vldrb.8 q2, [r1, #32]
    vldrb.8 q3, [r1, #48]
    dls     lr, r11
1:  vldrb.8 q4, [r3]
    vmladav.s8 r0, q4, q0
    add     r3, r4
    vmladav.s8 r2, q4, q1
    vmladav.s8 r6, q4, q2
    vmladav.s8 r8, q4, q3
    stm     r7!, {r0, r2, r6, r8}
    le      lr, 1b
    vpop    {d8, d9}
.endm

ts_function ts_sum_bytes
    push    {r4-r11, lr}
    ldr     r3, [r0, #12]               @ patches
    ldrd    r11, r4, [r0, #24]          @ pixels, patch_step
    ldr     r6, [r0, #36]               @ depth
    ldr     r7, [r0, #48]               @ sums
    cmp     r6, #1
    bne     2f
    sum_shallow
    pop     {r4-r11, pc}
    /* After the first sixteen, the loop is entered so far in that its last pass ends with the patch. */
2:  mov     r0, #UNROLL
    add     r2, r6, #UNROLL - 2
    udiv    r9, r2, r0
    mul     r0, r9, r0
    sub     r0, r6
    ldr     r2, =.Lsum_loop + BLOCK_BYTES + 1
    mov     r8, #BLOCK_BYTES
    mla     r10, r0, r8, r2
    mov     r5, r1
    sub     r0, r4, r6, lsl #4          @ From the end of a patch to the start of the next.
    mov     r2, r4
    push    {r0, r2, r5, r9, r10}
    sub     r3, r0
.Lsum_pixels:
    ldm     sp, {r0, r2, r5, r9}
    add     r1, r3, r0
    subs    r11, #2
    add     r3, r1, r2
    it      mi                          @ An odd last pixel is done twice, so as not to read past the row.
    movmi   r3, r1
    add_sixteen vmladav.s8
    ldr     pc, [sp, #16]
    .ltorg
.Lsum_loop:
  .rept UNROLL
    add_sixteen vmladava.s8
  .endr
    subs    r9, #1
    bne.w   .Lsum_loop
    stm     r7!, {r0, r2, r4, r6, r8, r10, r12, lr}
    cmp     r11, #0
    bgt.w   .Lsum_pixels
    add     sp, #20
    pop     {r4-r11, pc}
ts_end ts_sum_bytes

/* ---- Depthwise: r0 points to a ts_strips ---- */

/* Deals eight channels of one input row out to their strips. */
ts_function ts_deal_bytes
    push    {r4-r5, lr}
    ldrd    r3, r4, [r0]                @ strip_bytes, kernel_height
    ldrd    r5, r12, [r0, #8]           @ columns, in_step
    movs    r0, #0
    vidup.u16 q1, r0, #1
    vmul.i16 q1, q1, r3
    dls     lr, r5
1:  vldrb.u16 q0, [r1]
    add     r1, r12
    vstrb.16 q0, [r2, q1]
    add     r2, r4
    le      lr, 1b
    pop     {r4-r5, pc}
ts_end ts_deal_bytes

.macro add_strips op
    vldrb.8 q4, [r1]
    \op     r0, q4, q0
    vldrb.8 q4, [r3]
    \op     r2, q4, q1
    vldrb.8 q4, [r5]
    \op     r4, q4, q2
    vldrb.8 q4, [r9]
    \op     r6, q4, q3
    add     r1, r8
    add     r3, r8
    add     r5, r8
    add     r9, r8
.endm

/* Adds sixteen taps of four channels to sums[pixels][4]; r3 is 0 to start the sums. */
ts_function ts_sum_strips
    push    {r4-r9, lr}
    vpush   {d8, d9}
    vldrb.8 q0, [r2]
    vldrb.8 q1, [r2, #16]
    vldrb.8 q2, [r2, #32]
    vldrb.8 q3, [r2, #48]
    cmp     r3, #0
    ldr     r2, [r0]                    @ strip_bytes
    ldrd    r4, r8, [r0, #16]           @ pixels, patch_step
    ldr     r7, [r0, #24]               @ sums
    add     r3, r1, r2
    add     r5, r3, r2
    add     r9, r5, r2
    dls     lr, r4
    bne     2f
1:  add_strips vmladav.s8
    stm     r7!, {r0, r2, r4, r6}
    le      lr, 1b
    b       3f
2:  ldm     r7, {r0, r2, r4, r6}
    add_strips vmladava.s8
    stm     r7!, {r0, r2, r4, r6}
    le      lr, 2b
3:  vpop    {d8, d9}
    pop     {r4-r9, pc}
ts_end ts_sum_strips

#endif
