/* Makes convolution's patches with the DSP extension. ts_conv.c and ts_multiply.c have the same functions
 * in C, and ts_kernels.h has the layouts and the two structs that these loops read by offset. */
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

/* ---- ts_winograd_transform ----
 * r0-r3 point into the four columns of a patch, which starts out with a and b; r4 and r5 read c and d. */

ts_function ts_winograd_transform
    push    {r4-r11, lr}
    ldrd    r1, r2, [r0, #24]           @ pixels, patch_step
    ldr     r0, [r0, #12]               @ patches
    push    {r1, r2}
1:  lsr     lr, r2, #2
    add     r1, r0, lr
    add     r2, r1, lr
    add     r3, r2, lr
    add     r4, r3, lr
    add     r5, r4, lr
2:  ldrd    r6, r7, [r1]
    ldrd    r8, r9, [r4], #8
    ssub16  r10, r6, r8
    ssub16  r11, r7, r9
    strd    r10, r11, [r1], #8
    ldrd    r10, r11, [r0]
    ssub16  r10, r10, r8
    ssub16  r11, r11, r9
    strd    r10, r11, [r3], #8
    sadd16  r8, r6, r8
    sadd16  r9, r7, r9
    stm     r0!, {r8, r9}
    ldrd    r10, r11, [r5], #8
    ssub16  r6, r10, r6
    ssub16  r7, r11, r7
    stm     r2!, {r6, r7}
    subs    lr, #8
    bne     2b
    mov     r0, r3
    ldm     sp, {r1, r2}
    subs    r1, #1
    str     r1, [sp]
    bne     1b
    add     sp, #8
    pop     {r4-r11, pc}
ts_end ts_winograd_transform

#endif
