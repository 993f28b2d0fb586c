/* The demo's buffers and its built-in test, which vary with the model and the board. */
#ifndef DEMO_H
#define DEMO_H

#include "tinyseg.h"

/* buffers.c: each is in the RAM bank that the budget gave it. In rows mode, they hold one row each. */
extern const tinyseg_block demo_blocks[TINYSEG_BLOCK_COUNT];
extern tinyseg_pixel demo_image[TINYSEG_INPUT_BUFFER_BYTES];
extern tinyseg_output demo_output[TINYSEG_OUTPUT_BUFFER_BYTES];
#if TINYSEG_HAS_CAMERA && !TINYSEG_ROWS
extern uint8_t demo_frame[TINYSEG_FRAME_BYTES];
#endif

/* The checksums of what the TFLite interpreter makes of the test image. */
extern const uint32_t demo_output_checksum, demo_logits_checksum;

/* A hash of the library's sources, which project.json also holds. */
extern const uint8_t demo_fingerprint[8];

/* test_image.c: where flash has no room for a whole image, this is its start, to be repeated. */
extern const tinyseg_pixel demo_test_image[];
extern const size_t demo_test_image_size;

#endif
