/* Runs the segmentation model. Both runtimes, native and tflm, stand behind this header.
 *
 * The library has no mutable globals, and touches no clock, cache or interrupt. Calls on one instance must not
 * overlap. Calls on different instances may, from any task or interrupt. */
#ifndef TINYSEG_H
#define TINYSEG_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* This model's sizes, types, classes, memory and hash. */
#include "tinyseg_config.h"
#if TINYSEG_HAS_CAMERA
#include "tinyseg_camera.h"
#endif

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    TINYSEG_OK = 0,
    TINYSEG_BAD_WORKSPACE, /* A block is missing, too small, not aligned, or overlaps another. */
    TINYSEG_RUNTIME_ERROR, /* TFLite Micro refused the model or failed to run it. */
    TINYSEG_WRONG_RESULT,  /* The self-test failed. */
    TINYSEG_OUT_OF_TURN    /* In rows mode, it is not the time for this call. Nothing was done. */
} tinyseg_status;

/* One piece of workspace, aligned to TINYSEG_BLOCK_ALIGNMENT. Block n needs TINYSEG_BLOCK_n_BYTES. */
typedef struct {
    void *start;
    size_t size;
} tinyseg_block;

/* What tests and profilers need beyond tinyseg_run. Leave unused fields zero. */
typedef struct {
    /* The image is the model's int8 input tensor, to be taken as it is. */
    bool raw_input;
    /* Receives the checksum of the logits, before any resize that is fused with the arg-max. */
    uint32_t *logits_checksum;
    /* Called after each piece of work, with the index of its layer in the report. */
    void (*observer)(void *context, unsigned layer);
    void *context;
} tinyseg_probe;

/* One instance of the model. Its fields are private. */
typedef struct {
    void *blocks[TINYSEG_BLOCK_COUNT];
#if TINYSEG_ROWS
    const tinyseg_probe *probe;
    int32_t next_step, pushed_rows, image_rows, given_rows;
#if TINYSEG_HAS_CAMERA
    tinyseg_camera camera;
    uint8_t image_row[TINYSEG_IMAGE_WIDTH * TINYSEG_IMAGE_CHANNELS];
#endif
#endif
} tinyseg_model;

/* The blocks belong to the model from here on. They need no particular contents. */
tinyseg_status tinyseg_init(tinyseg_model *model, const tinyseg_block blocks[TINYSEG_BLOCK_COUNT]);

/* One inference. Both buffers are height x width x channels, without padding, at any alignment.
 * The image is left as it is. */
tinyseg_status tinyseg_run(tinyseg_model *model, const tinyseg_pixel *image, tinyseg_output *output);

tinyseg_status tinyseg_run_probed(tinyseg_model *model, const void *image, tinyseg_output *output,
                                  const tinyseg_probe *probe);

/* Runs a computed pattern, and compares the output and the logits with what TFLite made of it. It overwrites
 * both buffers, which are the ones that you hold anyway: whole, or in rows mode one row each. */
tinyseg_status tinyseg_self_test(tinyseg_model *model, tinyseg_pixel input[TINYSEG_INPUT_BUFFER_BYTES],
                                 tinyseg_output output[TINYSEG_OUTPUT_BUFFER_BYTES]);

/* CRC-32 as zlib computes it. Start from 0, or continue from an earlier result. */
uint32_t tinyseg_checksum(uint32_t checksum, const void *bytes, size_t size);

/* ---- From the output to the frame, or to the image where no camera is described ----
 *
 * These map the edges between pixels, to the nearest. Column x of the output covers the frame's columns from
 * TINYSEG_TO_FRAME_X(x) up to TINYSEG_TO_FRAME_X(x + 1). */
#define TINYSEG_TO_FRAME_X(x)                                                                                          \
    (TINYSEG_VIEW_X + ((int32_t)(x)*TINYSEG_VIEW_WIDTH + TINYSEG_OUTPUT_WIDTH / 2) / TINYSEG_OUTPUT_WIDTH)
#define TINYSEG_TO_FRAME_Y(y)                                                                                          \
    (TINYSEG_VIEW_Y + ((int32_t)(y)*TINYSEG_VIEW_HEIGHT + TINYSEG_OUTPUT_HEIGHT / 2) / TINYSEG_OUTPUT_HEIGHT)

/* The output's column or row under the centre of a frame's pixel, which must lie inside the view. */
#define TINYSEG_FROM_FRAME_X(x)                                                                                        \
    ((((int32_t)(x)-TINYSEG_VIEW_X) * TINYSEG_OUTPUT_WIDTH + (TINYSEG_OUTPUT_WIDTH - 1) / 2) / TINYSEG_VIEW_WIDTH)
#define TINYSEG_FROM_FRAME_Y(y)                                                                                        \
    ((((int32_t)(y)-TINYSEG_VIEW_Y) * TINYSEG_OUTPUT_HEIGHT + (TINYSEG_OUTPUT_HEIGHT - 1) / 2) / TINYSEG_VIEW_HEIGHT)

#if TINYSEG_HAS_MASK
/* ---- More than the class of each pixel ---- */

/* The pixels of one class, and the box around them. `right` and `bottom` lie just outside. All 0 for none. */
typedef struct {
    int32_t pixels, left, top, right, bottom;
} tinyseg_region;

/* Leave unused fields zero. */
typedef struct {
    /* Receives a byte for each pixel of the mask: 255 x the probability of its likeliest class. */
    uint8_t *confidence;
    /* For each class, the least confidence at which a pixel keeps it. The others become `unsure_class`. */
    const uint8_t *thresholds;
    uint8_t unsure_class;
    /* Receives TINYSEG_CLASS_COUNT regions, of the mask as the thresholds left it. */
    tinyseg_region *regions;
} tinyseg_details;

tinyseg_status tinyseg_run_detailed(tinyseg_model *model, const tinyseg_pixel *image, tinyseg_output *mask,
                                    const tinyseg_details *details);
#endif

#if TINYSEG_ROWS
/* ---- Rows in, rows out ---- */

typedef enum {
    TINYSEG_ROWS_WORKED,    /* Call again. */
    TINYSEG_ROWS_WANTS_ROW, /* Nothing more can be done until tinyseg_rows_push. */
    TINYSEG_ROWS_GAVE_ROW,  /* The output's next row was written. */
    TINYSEG_ROWS_DONE       /* Every row has been pushed and given. */
} tinyseg_rows_event;

/* Starts a frame, and gives up any unfinished one. `probe` is NULL, or lasts until the frame is done. */
tinyseg_status tinyseg_rows_start(tinyseg_model *model, const tinyseg_probe *probe);

/* Computes at most one row of one layer. `output_row` has TINYSEG_OUTPUT_ROW_BYTES, at any alignment. It is
 * untouched unless a row is given, and may be another buffer in each call. */
tinyseg_rows_event tinyseg_rows_work(tinyseg_model *model, tinyseg_output *output_row);

/* Takes the next of TINYSEG_INPUT_ROWS rows, when one is wanted. The buffer is yours again on return. */
tinyseg_status tinyseg_rows_push(tinyseg_model *model, const void *row);

#if TINYSEG_HAS_MASK
/* Call once after each TINYSEG_ROWS_GAVE_ROW, before the next tinyseg_rows_work. `confidence` receives one row.
 * The regions grow with each row, and are whole after the last. */
tinyseg_status tinyseg_rows_detail(tinyseg_model *model, tinyseg_output *mask_row, const tinyseg_details *details);
#endif
#endif

#ifdef __cplusplus
}
#endif

#endif
