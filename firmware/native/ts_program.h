/* A compiled model: its layers, where each of their rows lies, and the order in which rows are made. */
#ifndef TS_PROGRAM_H
#define TS_PROGRAM_H

#include "tinyseg.h"
#include "ts_kernels.h"

/* Where a row lies: a region in the top five bits, and an offset into it. */
typedef uint32_t ts_slot;
#define TS_REGION_SHIFT 27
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
    const ts_layer *logits;               /* The layer whose rows are checksummed. */
    int32_t step_count, logits_row_bytes;
} ts_program;

/* Scratch is the start of block 0. `in` has room for the reads of any layer. */
void ts_run(const ts_program *program, const tinyseg_model *model, const int8_t **in, const void *image, void *output,
            const tinyseg_probe *probe);

#endif
