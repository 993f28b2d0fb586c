/* A library for a model whose output is its input. The image's first byte picks a way to misbehave. */
#include <string.h>

#include "tinyseg.h"

enum { BEHAVE, WRONG_OUTPUT, WRONG_LOGITS, CHANGE_IMAGE, OVERRUN, TRUST_RAM, DEEP_STACK, WRITE_CODE, WRITE_NULL,
       REFUSE, HANG, COUNT };

tinyseg_status tinyseg_init(tinyseg_model *model, const tinyseg_block blocks[TINYSEG_BLOCK_COUNT]) {
    model->blocks[0] = blocks[0].start;
    return TINYSEG_OK;
}

__attribute__((noinline)) static void use_stack(void) {
    volatile char frame[8000];
    frame[0] = 1;
    (void)frame[0];
}

/* Two instructions a round. */
static void spin(uint32_t rounds) {
#ifdef __arm__
    __asm__ volatile(".syntax unified\n1:\tsubs %0, #1\n\tbne 1b" : "+l"(rounds) : : "cc");
#else
    (void)rounds;
#endif
}

tinyseg_status tinyseg_run_probed(tinyseg_model *model, const void *image, tinyseg_output *output,
                                  const tinyseg_probe *probe) {
    const uint8_t *bytes = image;
    volatile int8_t *block = model->blocks[0], *volatile null = NULL;
    const int trick = bytes[0];
    memcpy(output, image, TINYSEG_OUTPUT_BYTES);
    if (probe && probe->logits_checksum) {
        *probe->logits_checksum = tinyseg_checksum(trick == WRONG_LOGITS, output, TINYSEG_OUTPUT_BYTES);
    }
    output[1] ^= trick == WRONG_OUTPUT ? 1 : trick == TRUST_RAM ? block[0] : 0;
    if (trick == CHANGE_IMAGE) ((uint8_t *)image)[1] ^= 1;
    if (trick == OVERRUN) block[TINYSEG_BLOCK_0_BYTES] = 0;
    if (trick == DEEP_STACK) use_stack();
    if (trick == WRITE_CODE) *(volatile char *)(uintptr_t)tinyseg_init = 0;
    if (trick == WRITE_NULL) *null = 0;
    while (trick == HANG) spin(1);
    if (trick == COUNT) spin(bytes[1] * 4000000u);
    if (probe && probe->observer) probe->observer(probe->context, 0);
    return trick == REFUSE ? TINYSEG_RUNTIME_ERROR : TINYSEG_OK;
}

tinyseg_status tinyseg_run(tinyseg_model *model, const tinyseg_pixel *image, tinyseg_output *output) {
    return tinyseg_run_probed(model, image, output, NULL);
}
