/* Converts each frame of the requests twice, whole and then row by row, and replies with both images. */
#include "platform.h"
#include "tinyseg_camera.h"

static void dirty(tinyseg_camera *camera) {
    for (size_t at = 0; at < sizeof *camera; at++) ((volatile uint8_t *)camera)[at] = 0xA5;
}

int main(void) {
    platform_start();
    tinyseg_camera *camera = platform_allocate(sizeof *camera);
    uint8_t *frame = (uint8_t *)platform_allocate(TINYSEG_FRAME_BYTES + 1) + 1;
    uint8_t *row = platform_allocate(TINYSEG_FRAME_ROW_BYTES);
    uint8_t *image = (uint8_t *)platform_allocate(IMAGE_BYTES + 1) + 1;
    while (platform_read(frame, TINYSEG_FRAME_BYTES)) {
        struct {
            uint32_t ticks_a_million, ticks, stack_bytes, refuses_extra_row;
        } counts = {platform_ticks_in(1000000), 0, 0, 0};
        dirty(camera);
        platform_paint_stack();
        const uint32_t start = platform_ticks();
        tinyseg_camera_convert(camera, frame, image);
        counts.ticks = platform_ticks() - start;
        counts.stack_bytes = platform_stack_depth();
        platform_write(image, IMAGE_BYTES);

        /* Rows are pulled only once a push has been refused, so a missed refusal spoils the image. */
        dirty(camera);
        tinyseg_camera_begin(camera);
        for (size_t y = 0; y < TINYSEG_FRAME_HEIGHT;) {
            for (size_t at = 0; at < TINYSEG_FRAME_ROW_BYTES; at++) row[at] = frame[y * TINYSEG_FRAME_PITCH + at];
            if (tinyseg_camera_push(camera, row)) y++;
            else
                while (tinyseg_camera_pull(camera, image)) platform_write(image, IMAGE_ROW_BYTES);
        }
        while (tinyseg_camera_pull(camera, image)) platform_write(image, IMAGE_ROW_BYTES);
        counts.refuses_extra_row = !tinyseg_camera_push(camera, row);
        platform_write(&counts, sizeof counts);
    }
    return 0;
}
