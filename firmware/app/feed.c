#include "feed.h"

#include "demo.h"
#include "stopwatch.h"

static void resume(feed *self) {
    stopwatch_show_life(true);
    self->resumed_at = stopwatch_read();
}

uint64_t feed_cycles_now(const feed *self) { return self->cycles + stopwatch_read() - self->resumed_at; }

static void pause(feed *self) {
    self->cycles = feed_cycles_now(self);
    stopwatch_show_life(false);
}

#if TINYSEG_ROWS
static uint8_t *row_buffer(const feed *self) {
    (void)self;
    return (uint8_t *)demo_image;
}

static void work_until_a_row_is_wanted(feed *self) {
    for (;;) {
        const tinyseg_rows_event event = tinyseg_rows_work(self->model, demo_output);
        if (event == TINYSEG_ROWS_WANTS_ROW || event == TINYSEG_ROWS_DONE) return;
        if (event == TINYSEG_ROWS_GAVE_ROW) {
            pause(self);
            self->give(self->context, demo_output, sizeof demo_output);
            resume(self);
        }
    }
}

static void finish_row(feed *self) {
    resume(self);
    if (self->row == 1) self->status = tinyseg_rows_start(self->model, self->probe);
    if (self->status == TINYSEG_OK) {
        work_until_a_row_is_wanted(self);
        self->status = tinyseg_rows_push(self->model, demo_image);
    }
    if (self->status == TINYSEG_OK && self->row == self->rows) work_until_a_row_is_wanted(self);
    pause(self);
}
#else
static uint8_t *row_buffer(const feed *self) {
#if TINYSEG_HAS_CAMERA
    if (self->is_frame) return demo_frame + self->row * TINYSEG_FRAME_PITCH;
#endif
    return (uint8_t *)demo_image + self->row * self->row_bytes;
}

static void finish_row(feed *self) {
    if (self->row < self->rows) return;
    resume(self);
#if TINYSEG_HAS_CAMERA
    static tinyseg_camera camera;
    if (self->is_frame) tinyseg_camera_convert(&camera, demo_frame, demo_image);
#endif
    self->status = self->probe ? tinyseg_run_probed(self->model, demo_image, demo_output, self->probe)
                               : tinyseg_run(self->model, demo_image, demo_output);
    pause(self);
    if (self->status == TINYSEG_OK) self->give(self->context, demo_output, sizeof demo_output);
}
#endif

bool feed_start(feed *self) {
#if TINYSEG_HAS_CAMERA
    if (self->is_frame) {
        self->rows = TINYSEG_FRAME_HEIGHT;
        self->row_bytes = TINYSEG_FRAME_ROW_BYTES;
        return true;
    }
#endif
    self->row_bytes = TINYSEG_IMAGE_WIDTH * TINYSEG_IMAGE_CHANNELS;
    self->rows = self->row_bytes <= sizeof demo_image ? TINYSEG_IMAGE_HEIGHT : 0;
    return self->rows;
}

size_t feed_missing_bytes(const feed *self) {
    return self->status == TINYSEG_OK ? (self->rows - self->row) * self->row_bytes - self->column : 0;
}

void feed_take(feed *self, const void *piece, size_t size) {
    for (const uint8_t *next = piece; size-- && feed_missing_bytes(self); next++) {
        row_buffer(self)[self->column++] = *next;
        if (self->column == self->row_bytes) {
            self->column = 0;
            self->row++;
            finish_row(self);
        }
    }
}
