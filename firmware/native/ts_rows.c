/* Rows mode: the steps of the whole inference, one in each call. The plan reads each row of the image once and in
 * order, so a step of the input's layer is where the work waits for the caller. */
#include "ts_program.h"

#if TINYSEG_ROWS
#define IMAGE_ROW_BYTES (TINYSEG_IMAGE_WIDTH * TINYSEG_IMAGE_CHANNELS)

static bool is_raw(const tinyseg_model *model) { return model->probe && model->probe->raw_input; }

/* The row of the image that the next step reads, or -1. */
static int wanted_row(const tinyseg_model *model) {
    const uint16_t *step = ts_model.steps + 2 * model->next_step;
    return ts_model.layers[step[0]].kernel == ts_input ? step[1] : -1;
}

/* Strides and slices leave some rows unread. */
static void take_image_row(tinyseg_model *model, const void *row) {
    const int y = model->image_rows++, step = model->next_step;
    if (y != wanted_row(model)) return;
    model->next_step++;
    ts_run(model, (uintptr_t)row - (uintptr_t)y * IMAGE_ROW_BYTES, 0, model->probe, step, step + 1);
}

static bool has_every_row(const tinyseg_model *model) {
    return model->pushed_rows >= (is_raw(model) ? TINYSEG_IMAGE_HEIGHT : TINYSEG_INPUT_ROWS);
}

#if TINYSEG_HAS_CAMERA
static bool pull(tinyseg_model *model) {
    if (is_raw(model) || !tinyseg_camera_pull(&model->camera, model->image_row)) return false;
    take_image_row(model, model->image_row);
    return true;
}

static bool push(tinyseg_model *model, const void *row) {
    if (!is_raw(model)) return tinyseg_camera_push(&model->camera, row);
    take_image_row(model, row);
    return true;
}
#else
static bool pull(tinyseg_model *model) {
    (void)model;
    return false;
}

static bool push(tinyseg_model *model, const void *row) {
    take_image_row(model, row);
    return true;
}
#endif

tinyseg_status tinyseg_rows_start(tinyseg_model *model, const tinyseg_probe *probe) {
    if (!ts_begin(model, probe)) return TINYSEG_BAD_WORKSPACE;
    model->probe = probe;
    model->next_step = model->pushed_rows = model->image_rows = 0;
#if TINYSEG_HAS_CAMERA
    tinyseg_camera_begin(&model->camera);
#endif
    return TINYSEG_OK;
}

tinyseg_rows_event tinyseg_rows_work(tinyseg_model *model, tinyseg_output *output_row) {
    const int step = model->next_step;
    if (step == TS_STEP_COUNT) return has_every_row(model) ? TINYSEG_ROWS_DONE : TINYSEG_ROWS_WANTS_ROW;
    if (wanted_row(model) >= 0) return pull(model) ? TINYSEG_ROWS_WORKED : TINYSEG_ROWS_WANTS_ROW;
    const bool gives = ts_model.steps[2 * step] == TS_OUTPUT_LAYER;
    const uintptr_t output = (uintptr_t)output_row - (uintptr_t)model->given_rows * TINYSEG_OUTPUT_ROW_BYTES;
    model->next_step++, model->given_rows += gives;
    ts_run(model, 0, output, model->probe, step, step + 1);
    return gives ? TINYSEG_ROWS_GAVE_ROW : TINYSEG_ROWS_WORKED;
}

tinyseg_status tinyseg_rows_push(tinyseg_model *model, const void *row) {
    if (has_every_row(model)) return TINYSEG_OUT_OF_TURN;
    const bool is_read = model->next_step != TS_STEP_COUNT;
    if (is_read && (wanted_row(model) < 0 || !push(model, row))) return TINYSEG_OUT_OF_TURN;
    model->pushed_rows++;
    return TINYSEG_OK;
}
#endif
