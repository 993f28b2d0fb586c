/* A compiled model: its layers, where each of their rows lies, and the order in which rows are made. */
#ifndef TS_PROGRAM_H
#define TS_PROGRAM_H

#include "tinyseg.h"
#include "ts_kernels.h"
#include "ts_model.h"

/* Where a row lies: a region in the top five bits, and an offset into it. */
typedef uint32_t ts_slot;
#define TS_REGION_SHIFT 27
#define TS_SLOT_OFFSET(slot) ((slot) & ((1u << TS_REGION_SHIFT) - 1))
enum { TS_IMAGE, TS_OUTPUT, TS_CONSTANTS, TS_FIRST_BLOCK };

/* One input row of each step of a layer. */
typedef struct {
    const ts_slot *slots; /* Of the tensor that is read. */
    const int16_t *rows;  /* By step. -1 is the row of padding. */
    ts_slot padding;
    int32_t offset; /* Of the first channel that is wanted. */
} ts_read;

typedef struct {
    ts_kernel *kernel;
    const void *parameters;
    const ts_read *reads;
    const ts_slot *slots;
    const int16_t *rows; /* The output row of each step. */
    int32_t read_count;
} ts_layer;

typedef struct {
    const ts_layer *layers;
    const uint16_t *steps; /* Pairs of a layer and one of its steps. */
    const int8_t *constants;
    const ts_input_parameters *raw_input; /* Stands in for the input layer's own, on request. */
} ts_program;

extern const ts_program ts_model;

/* Takes the steps from `first` up to `end`. Scratch is the start of block 0. `image` and `output` are the addresses
 * of their row 0, which need not exist where these steps use another. */
void ts_run(const tinyseg_model *model, uintptr_t image, uintptr_t output, const tinyseg_probe *probe, int first,
            int end);

#if TINYSEG_ROWS
/* Leaves nothing for the calls of rows mode to do, until the next frame is started. */
static inline void ts_abandon_frame(tinyseg_model *model) {
    model->probe = NULL, model->next_step = TS_STEP_COUNT, model->pushed_rows = INT32_MAX, model->given_rows = 0;
}
#endif

/* What every inference starts with. False if the model has no workspace. */
static inline bool ts_begin(tinyseg_model *model, const tinyseg_probe *probe) {
#if TINYSEG_ROWS
    ts_abandon_frame(model);
#endif
    if (probe && probe->logits_checksum) *probe->logits_checksum = 0;
    return model->blocks[0] != NULL;
}

#endif
