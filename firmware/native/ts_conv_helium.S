/* The inner loops of both convolutions for Helium. ts_conv.c, ts_multiply.c and ts_depthwise.c have
 * the same functions in C. Only q0-q3 may be used without saving them. */
#include "ts_core.h"
#if TS_HELIUM

/* ---- Gathering ---- */

.macro copy_columns masked
    mov     r1, r0
    mov     r2, r3
    dls     lr, r5
9:  vldrb.8 q0, [r1]
    add     r1, r6
  .if \masked
    vpst
    vstrbt.8 q0, [r2]
  .else
    vstrb.8 q0, [r2]
  .endif
    add     r2, r7
    le      lr, 9b
.endm

ts_function ts_gather_bytes
    push    {r4-r7, lr}
    ldm     r0, {r0-r7}                 @ from[3], to, channels, columns, from_step, to_step
    subs    r12, r4, #16
    blt     2f
1:  copy_columns 0
    cmp     r12, #16                    @ The last vector overlaps the one before it.
    ite     lt
    movlt   r4, r12
    movge   r4, #16
    add     r0, r4
    add     r3, r4
    sub     r12, r4
    cmp     r4, #0
    bne     1b
    pop     {r4-r7, pc}
2:  vctp.8  r4
    copy_columns 1
    pop     {r4-r7, pc}
ts_end ts_gather_bytes

ts_function ts_scatter_bytes
    push    {r4-r7, lr}
    ldm     r0, {r0-r7}
    movs    r2, #0
    vidup.u8 q1, r2, #1
    add     r1, r4, #127
    udiv    r1, r1, r4
    vdup.8  q2, r1
    vshl.i8 q0, q1, #1
    vmulh.u8 q0, q0, q2                 @ Each byte's column,
    subs    r2, r7, r4
    vmla.u8 q1, q0, r2                  @ and its place.
    lsrs    r1, #3                      @ The whole columns in a vector.
    muls    r6, r1, r6
    muls    r7, r1, r7
    muls    r5, r4, r5
1:  vldrb.8 q0, [r0]
    add     r0, r6
    vctp.8  r5
    vpst
    vstrbt.8 q0, [r3, q1]
    add     r3, r7
    subs    r5, r6
    bgt     1b
    pop     {r4-r7, pc}
ts_end ts_scatter_bytes

/* ---- Requantising four channels, whose multipliers, addends and shifts wait in q5, q6 and q7 ---- */

.equ RECTIFIED, 0
.equ SIGNED, 1
.equ ANY, 2

/* From a ts_quad_scales. Uses q4, in which the general form keeps its shifts to the left. */
.macro load_scales form, scales
    vldrw.32 q5, [\scales, #16]
    vldrw.32 q6, [\scales, #32]
    vldrw.32 q7, [\scales, #48]
  .if \form == ANY
    vneg.s32 q7, q7
    vmov.i32 q4, #0
    vmax.s32 q4, q4, q7
    vsub.i32 q7, q7, q4
  .else
    vmov.i32 q4, #24
    vsub.i32 q7, q4, q7
  .endif
.endm

/* Stores the sums' bytes at r7, and moves it on. The register `one` holds 1. The general form uses q2. */
.macro store_quad form, masked, sums, one, step
  .if \form == ANY
    vshl.s32 \sums, \sums, q4
    vqrdmulh.s32 \sums, \sums, q5
    vand    q2, \sums, q7
    vshr.s32 q2, q2, #31
    vqadd.s32 \sums, \sums, q2
    vrshl.s32 \sums, \sums, q7
    vadd.i32 \sums, \sums, q6
    vqshl.s32 \sums, \sums, #24
  .else
    vqrdmulh.s32 \sums, \sums, q5
    .if \form == SIGNED
    vqdmlah.s32 \sums, \sums, \one      @ Takes 1 from the negative ones.
    .endif
    vadd.i32 \sums, \sums, q6
    vqshl.s32 \sums, \sums, q7
  .endif
    vshr.s32 \sums, \sums, #24
  .if \masked
    vpst
    vstrbt.32 \sums, [r7]
  .else
    vstrb.32 \sums, [r7]
  .endif
    add     r7, \step
.endm

/* ---- Multiplying: four channels of two pixels at a time ----
 * Only even registers can be sums. r1 and r3 read the patches, and r5 the weights. r7 writes, in steps of r9.
 * r11 is one less than the pixels to come. A patch ends in a straight run, entered so far in that it fits. */

.equ RUN, 9
.equ LOOP, 4

/* The frame. One load of its first nine words starts two pixels: seven biases, the weights, and a jump. */
.equ ENTRY, 32
.equ SKIP, 36                           @ From the end of a patch to the next but one.
.equ LAST_BIAS, 40
.equ LOOPS, 44
.equ RUN_ENTRY, 48
.equ OUT_STEP, 52
.equ PATCH_STEP, 56
.equ PATCHES, 60
.equ PIXELS, 64
.equ OUT, 68
.equ CHANNELS, 72
.equ WEIGHT_BYTES, 76
.equ FRAME, 80

/* Loads alternate with products, as the core overlaps the two. */
.macro add_sixteen channels
    vldrb.8 q0, [r1], #16
    vldrb.8 q2, [r5], #16
    vmladava.s8 r0, q0, q2
    vldrb.8 q1, [r3], #16
    vmladava.s8 r8, q1, q2
  .if \channels > 1
    vldrb.8 q3, [r5], #16
    vmladava.s8 r2, q0, q3
    .if \channels > 2
    vldrb.8 q2, [r5], #16
    .endif
    vmladava.s8 r10, q1, q3
  .endif
  .if \channels > 3
    vldrb.8 q3, [r5], #16
  .endif
  .if \channels > 2
    vmladava.s8 r4, q0, q2
    vmladava.s8 r12, q1, q2
  .endif
  .if \channels > 3
    vmladava.s8 r6, q0, q3
    vmladava.s8 lr, q1, q3
  .endif
.endm

.macro multiply_bytes name, form, channels, masked
ts_function \name
    push    {r4-r11, lr}
    vpush   {d8-d15}
    sub     sp, #FRAME
    ldm     r0, {r0-r9}                 @ out[3], patches, weights, channels, pixels, patch_step, out_step, depth
    subs    r6, #1
    ittt    eq                          @ A lone pixel is done twice.
    moveq   r6, #1
    moveq   r7, #0
    moveq   r8, #0
    strd    r8, r7, [sp, #OUT_STEP]
    strd    r3, r6, [sp, #PATCHES]
    mov     r1, #16 * \channels
    mul     r1, r1, r9
    strd    r5, r1, [sp, #CHANNELS]
    lsls    r7, #1
    sub     r7, r7, r9, lsl #4
    subs    r2, r9, #RUN - LOOP + 1
    bic     r2, r2, r2, asr #31
    lsrs    r2, #2                      @ Passes of the loop.
    sub     r9, r9, r2, lsl #2
    ldr     r3, =3f + 1
    mov     r1, #4 * (2 + 3 * \channels) @ The size of add_sixteen.
    mls     r3, r9, r1, r3
    strd    r2, r3, [sp, #LOOPS]
    it      ne
    ldrne   r3, =2f + 1
    strd    r3, r7, [sp, #ENTRY]
    mov     r9, r8
    mov     r7, r0
    mov     r5, r4
1:  ldrd    r0, r1, [sp, #CHANNELS]
  .if \masked
    vctp.32 r0
  .endif
    add     r1, r5
    load_scales \form, r1
    ldm     r1, {r0, r2, r4, r6}
    ldm     r1, {r8, r10, r12, lr}
    stm     sp, {r0, r2, r4, r5, r6, r8, r10, r12}
    str     lr, [sp, #LAST_BIAS]
    str     r7, [sp, #OUT]
    ldrd    r3, r1, [sp, #PATCH_STEP]
    ldr     r11, [sp, #PIXELS]
    add     r3, r1
4:  ldm     sp, {r0, r2, r4, r5, r6, r8, r10, r12, pc}
    .ltorg
2:  ldr     r9, [sp, #LOOPS]
5:
  .rept LOOP
    add_sixteen \channels
  .endr
    subs    r9, #1
    bne.w   5b
    ldr     r9, [sp, #OUT_STEP]
    ldr     pc, [sp, #RUN_ENTRY]
  .rept RUN
    add_sixteen \channels
  .endr
3:  push    {r0, r2, r4, r6, r8, r10, r12, lr}
    vpop    {d0-d3}
  .if \form == SIGNED
    movs    r2, #1
  .endif
    store_quad \form, \masked, q0, r2, r9
    ldrd    r0, lr, [sp, #SKIP]
    store_quad \form, \masked, q1, r2, r9
    add     r1, r0
    add     r3, r0
    subs    r11, #2
    bgt.w   4b
    bmi     6f
    ldr     r0, [sp, #PATCH_STEP]       @ An odd last pixel goes with the one before it.
    subs    r1, r0
    subs    r3, r0
    sub     r7, r9
    b.w     4b
6:  ldrd    r7, r0, [sp, #OUT]
    adds    r7, #4
    adds    r5, #64
    subs    r0, #4
    str     r0, [sp, #CHANNELS]
    bgt.w   1b
    add     sp, #FRAME
    vpop    {d8-d15}
    pop     {r4-r11, pc}
ts_end \name
.endm

multiply_bytes ts_multiply_bytes_rectified, RECTIFIED, 4, 0
multiply_bytes ts_multiply_bytes_signed, SIGNED, 4, 0
multiply_bytes ts_multiply_bytes_any, ANY, 4, 1
multiply_bytes ts_multiply_bytes_last1, SIGNED, 1, 1
multiply_bytes ts_multiply_bytes_last2, SIGNED, 2, 1
multiply_bytes ts_multiply_bytes_last3, SIGNED, 3, 1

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

/* The same for three rows at once. */
ts_function ts_deal_three
    push    {r4-r7, lr}
    ldm     r1, {r4-r6}
    add     r4, r3
    add     r5, r3
    add     r6, r3
    ldr     r3, [r0]                    @ strip_bytes
    ldrd    r7, r12, [r0, #8]           @ columns, in_step
    movs    r0, #0
    vidup.u16 q1, r0, #1
    vmul.i16 q1, q1, r3
    movs    r0, #1
    vadd.i16 q2, q1, r0
    vadd.i16 q3, q2, r0
    dls     lr, r7
1:  vldrb.u16 q0, [r4]
    add     r4, r12
    vstrb.16 q0, [r2, q1]
    vldrb.u16 q0, [r5]
    add     r5, r12
    vstrb.16 q0, [r2, q2]
    vldrb.u16 q0, [r6]
    add     r6, r12
    vstrb.16 q0, [r2, q3]
    adds    r2, #3
    le      lr, 1b
    pop     {r4-r7, pc}
ts_end ts_deal_three

.macro finish_pixels form, masked, patch_step
9:  ldm     r8, {r0, r2, r4, r6}
    vldrb.8 q4, [r1], #\patch_step
    vmladava.s8 r0, q4, q0
    vldrb.8 q4, [r3], #\patch_step
    vmladava.s8 r2, q4, q1
    vldrb.8 q4, [r5], #\patch_step
    vmladava.s8 r4, q4, q2
    vldrb.8 q4, [r9], #\patch_step
    vmladava.s8 r6, q4, q3
    vmov    q4[2], q4[0], r0, r4
    vmov    q4[3], q4[1], r2, r6
    store_quad \form, \masked, q4, r11, r10
    le      lr, 9b
    vpop    {d8-d15}
    pop     {r4-r11, pc}
.endm

/* r6 is the channels left, and r12 the form. */
.macro finish_by_form patch_step
    cmp     r6, #4
    blt     8f
    cmp     r12, #RECTIFIED
    bne     7f
    finish_pixels RECTIFIED, 0, \patch_step
7:  finish_pixels SIGNED, 0, \patch_step
8:  vctp.32 r6
    finish_pixels SIGNED, 1, \patch_step
.endm

ts_function ts_finish_strips
    push    {r4-r11, lr}
    vpush   {d8-d15}
    mov     r7, r3
    vldrb.8 q0, [r2]
    vldrb.8 q1, [r2, #16]
    vldrb.8 q2, [r2, #32]
    vldrb.8 q3, [r2, #48]
    add     r8, r2, #64
    load_scales SIGNED, r8
    ldr     r2, [r0]                    @ strip_bytes
    adds    r0, #16
    ldm     r0, {r0, r4, r5, r6, r10, r12} @ pixels, patch_step, sums, channels, out_step, form
    adds    r3, r1, r2
    adds    r5, r3, r2
    add     r9, r5, r2
    mov     r11, #1
    dls     lr, r0
    cmp     r4, #3
    bne.w   1f
    finish_by_form 3
1:  finish_by_form 6
ts_end ts_finish_strips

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
