/* Runs the segmentation model. Both runtimes, native and tflm, stand behind this header.
 *
 * The library has no mutable globals, and touches no clock, cache or interrupt. */
#ifndef TINYSEG_H
#define TINYSEG_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Sizes and types of this model: TINYSEG_IMAGE_*, TINYSEG_OUTPUT_*, TINYSEG_BLOCK_*. */
#include "tinyseg_config.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    TINYSEG_OK = 0,
    TINYSEG_BAD_WORKSPACE, /* A block is missing, too small or not aligned. */
    TINYSEG_RUNTIME_ERROR  /* TFLite Micro refused the model or failed to run it. */
} tinyseg_status;

/* One piece of workspace, aligned to TINYSEG_BLOCK_ALIGNMENT. Block n needs TINYSEG_BLOCK_n_BYTES. */
typedef struct {
    void *start;
    size_t size;
} tinyseg_block;

/* One instance of the model. Its fields are private. */
typedef struct {
    void *blocks[TINYSEG_BLOCK_COUNT];
} tinyseg_model;

/* The blocks belong to the model from here on. They need no particular contents. */
tinyseg_status tinyseg_init(tinyseg_model *model, const tinyseg_block blocks[TINYSEG_BLOCK_COUNT]);

/* One inference. Both buffers are height x width x channels, without padding, at any alignment.
 * The image is left as it is. */
tinyseg_status tinyseg_run(tinyseg_model *model, const tinyseg_pixel *image, tinyseg_output *output);

/* What tests and profilers need beyond tinyseg_run. Leave unused fields zero. */
typedef struct {
    /* The image is the model's int8 input tensor, to be taken as it is. */
    bool raw_input;
    /* Receives the checksum of the logits, before any resize that is fused with the arg-max. */
    uint32_t *logits_checksum;
    /* Called after each piece of work, with the index of its layer in the report (native only). */
    void (*observer)(void *context, unsigned layer);
    void *context;
} tinyseg_probe;

tinyseg_status tinyseg_run_probed(tinyseg_model *model, const void *image, tinyseg_output *output,
                                  const tinyseg_probe *probe);

/* CRC-32 as zlib computes it. Start from 0, or continue from an earlier result. */
uint32_t tinyseg_checksum(uint32_t checksum, const void *bytes, size_t size);

#ifdef __cplusplus
}
#endif

#endif
