#include "tinyseg.h"

/* Patches of random brightness, which outlast any shrinking, under a fine grain. emit/expected.py has the same. */
static void draw_row(tinyseg_pixel *row, uint32_t y) {
    for (uint32_t x = 0; x < TINYSEG_SELF_TEST_ROW_BYTES; x++) {
        const uint32_t patch = (y / 8 * 977u + x / 16 + 1) * 2654435761u, grain = (y * 7919u + x) * 2246822519u;
        ((uint8_t *)row)[x] = (uint8_t)(patch >> 24 ^ grain >> 27);
    }
}

#if TINYSEG_ROWS
static tinyseg_status run_pattern(tinyseg_model *model, tinyseg_pixel *input, tinyseg_output *output,
                                  const tinyseg_probe *probe, uint32_t *checksum) {
    tinyseg_status status = tinyseg_rows_start(model, probe);
    for (uint32_t y = 0; status == TINYSEG_OK;) {
        const tinyseg_rows_event event = tinyseg_rows_work(model, output);
        if (event == TINYSEG_ROWS_DONE) break;
        if (event == TINYSEG_ROWS_GAVE_ROW) *checksum = tinyseg_checksum(*checksum, output, TINYSEG_OUTPUT_ROW_BYTES);
        if (event == TINYSEG_ROWS_WANTS_ROW) {
            draw_row(input, y++);
            status = tinyseg_rows_push(model, input);
        }
    }
    return status;
}
#else
static tinyseg_status run_pattern(tinyseg_model *model, tinyseg_pixel *input, tinyseg_output *output,
                                  const tinyseg_probe *probe, uint32_t *checksum) {
    for (uint32_t y = 0; y < TINYSEG_IMAGE_HEIGHT; y++) draw_row(input + y * TINYSEG_SELF_TEST_ROW_BYTES, y);
    const tinyseg_status status = tinyseg_run_probed(model, input, output, probe);
    *checksum = tinyseg_checksum(0, output, TINYSEG_OUTPUT_BYTES);
    return status;
}
#endif

tinyseg_status tinyseg_self_test(tinyseg_model *model, tinyseg_pixel input[TINYSEG_INPUT_BUFFER_BYTES],
                                 tinyseg_output output[TINYSEG_OUTPUT_BUFFER_BYTES]) {
    uint32_t of_output = 0, of_logits = 0;
    const tinyseg_probe probe = {false, &of_logits, NULL, NULL};
    const tinyseg_status status = run_pattern(model, input, output, &probe, &of_output);
    if (status != TINYSEG_OK) return status;
    const bool is_right = of_output == TINYSEG_SELF_TEST_OUTPUT && of_logits == TINYSEG_SELF_TEST_LOGITS;
    return is_right ? TINYSEG_OK : TINYSEG_WRONG_RESULT;
}
