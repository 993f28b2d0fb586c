/* Masks from a camera on the STM32H743's DCMI. It takes over DMA1 stream 0 and that stream's interrupt. */
#ifndef SEGMENTER_H
#define SEGMENTER_H

#include "tinyseg.h"

/* Call it once the DCMI's pins and polarities are set, and the sensor sends the frames that the recipe describes.
 * False if the model fails its self-test, or if the linker put the camera's buffers where DMA cannot reach. */
bool segmenter_start(void);

/* NULL until a frame has arrived. Then it starts on the next frame, runs the model on this one, and gives the
 * mask, which lasts until the next call. */
const tinyseg_output *segmenter_poll(void);

#endif
