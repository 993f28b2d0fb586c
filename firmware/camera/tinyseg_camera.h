/* Turns the camera's frames into the model's image: crop, resize and colour, as in training and scoring.
 *
 * Frames and rows may have any alignment, and are left as they are. */
#ifndef TINYSEG_CAMERA_H
#define TINYSEG_CAMERA_H

#include <stdbool.h>
#include <stdint.h>

/* The frame and the part of it that the model sees: TINYSEG_FRAME_*, TINYSEG_CROP_*. */
#include "tinyseg_camera_config.h"

#ifdef __cplusplus
extern "C" {
#endif

/* One conversion in progress. Its fields are private, and need no particular contents. */
typedef struct {
    uint16_t rows_pushed, rows_pulled;
    uint32_t sums[TINYSEG_CAMERA_SUMS];
} tinyseg_camera;

/* A whole frame of TINYSEG_FRAME_BYTES. Once this returns, the camera may have the frame back. */
void tinyseg_camera_convert(tinyseg_camera *camera, const void *frame, uint8_t *image);

/* The same, row by row, so that the frame need not exist whole. Begin, also to drop a frame half way.
 * Then push each of the TINYSEG_FRAME_HEIGHT rows in turn, and after each, pull until there is no more. */
void tinyseg_camera_begin(tinyseg_camera *camera);

/* Reads TINYSEG_FRAME_ROW_BYTES. False, with nothing done, if the frame is over or a row waits to be pulled. */
bool tinyseg_camera_push(tinyseg_camera *camera, const void *frame_row);

/* Writes the next row of the image. False, with nothing done, if that row is not finished. */
bool tinyseg_camera_pull(tinyseg_camera *camera, uint8_t *image_row);

#ifdef __cplusplus
}
#endif

#endif
