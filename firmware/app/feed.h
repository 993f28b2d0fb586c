/* One inference, from an input that comes in pieces of any size. It hides whether the library takes whole images
 * or rows, and whether a camera's conversion comes first. */
#ifndef FEED_H
#define FEED_H

#include "tinyseg.h"

/* Set the first five fields, and leave the others zero. */
typedef struct {
    tinyseg_model *model;
    const tinyseg_probe *probe;
    /* The input is a camera's frame, without any padding between its rows. Otherwise it is the model's image. */
    bool is_frame;
    /* Receives the output in order, as it is finished. */
    void (*give)(void *context, const void *output, size_t size);
    void *context;

    tinyseg_status status;
    size_t rows, row_bytes, row, column;
    /* Spent in the library so far. */
    uint64_t cycles;
    uint64_t resumed_at;
} feed;

/* False if the demo's buffers have no room for this kind of input. */
bool feed_start(feed *self);

/* 0 once the inference is over. */
size_t feed_missing_bytes(const feed *self);

/* Takes at most the bytes that are missing, and does all the work that they allow. */
void feed_take(feed *self, const void *piece, size_t size);

/* For an observer: `cycles`, with those of the call that is under way. */
uint64_t feed_cycles_now(const feed *self);

#endif
