/* Hands ts_detail_row the logits of each row of the mask. They are still in the workspace right after the step that
 * makes that row, as the last read of its layer. */
#include "ts_details.h"
#include "ts_program.h"

#if TINYSEG_HAS_MASK
static const int8_t *logits_row(const tinyseg_model *model, int row) {
    const ts_layer *layer = ts_model.layers + TS_OUTPUT_LAYER;
    const ts_slot slot = layer->reads[layer->read_count - 1].slots[row];
    return (const int8_t *)model->blocks[(slot >> TS_REGION_SHIFT) - TS_FIRST_BLOCK] + TS_SLOT_OFFSET(slot);
}

static void detail(const tinyseg_model *model, const tinyseg_details *details, int y, uint8_t *mask,
                   uint8_t *confidence) {
    const int8_t *upper = logits_row(model, ts_upper_row(y)), *lower = logits_row(model, ts_lower_row(y));
    ts_detail_row(details, y, upper, lower, mask, confidence);
}

tinyseg_status tinyseg_run_detailed(tinyseg_model *model, const tinyseg_pixel *image, tinyseg_output *mask,
                                    const tinyseg_details *details) {
    if (!ts_begin(model, NULL)) return TINYSEG_BAD_WORKSPACE;
    for (int y = 0, first = 0; y < TINYSEG_OUTPUT_HEIGHT; y++) {
        int last = first;
        while (ts_model.steps[2 * last] != TS_OUTPUT_LAYER) last++;
        ts_run(model, (uintptr_t)image, (uintptr_t)mask, NULL, first, last + 1);
        first = last + 1;
        const int at = y * TINYSEG_OUTPUT_WIDTH;
        detail(model, details, y, mask + at, details->confidence ? details->confidence + at : NULL);
    }
    return TINYSEG_OK;
}

#if TINYSEG_ROWS
tinyseg_status tinyseg_rows_detail(tinyseg_model *model, tinyseg_output *mask_row, const tinyseg_details *details) {
    if (!model->given_rows || ts_model.steps[2 * model->next_step - 2] != TS_OUTPUT_LAYER) return TINYSEG_OUT_OF_TURN;
    detail(model, details, model->given_rows - 1, mask_row, details->confidence);
    return TINYSEG_OK;
}
#endif
#endif
