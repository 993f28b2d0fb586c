/* Runs the library on each request of one file, in conditions as hostile as its header allows, and
 * writes what happened to another. tinyseg/target/harness.py is the other end. */
#include <string.h>

#include "platform.h"
#include "tinyseg.h"

/* Under AddressSanitizer it is 0: each buffer is then an allocation of its exact size. */
#ifndef GUARD_BYTES
#define GUARD_BYTES 256
#endif
#define GUARD_VALUE 0xD7
#define CALIBRATION_INSTRUCTIONS 2000000

enum { RAW_INPUT = 1, CHECKSUM = 2, PROFILE = 4, MISALIGN = 8, KEEP_WORKSPACE = 16 };
enum { IMAGE_CHANGED = 1, GUARD_CHANGED = 2, REFUSED = 4, BAD_LAYER = 8 };

/* The image follows a request. The output follows a reply, and then the ticks of each layer. */
typedef struct {
    uint32_t options;
} request;
typedef struct {
    uint32_t faults, logits_checksum, stack_bytes, ticks;
} reply;

typedef struct {
    uint8_t *start;
    size_t size;
} buffer;

static const size_t block_sizes[TINYSEG_BLOCK_COUNT] = TINYSEG_BLOCK_SIZES;
static buffer blocks[TINYSEG_BLOCK_COUNT], images[2], outputs[2];
static uint8_t *sent_image;
static tinyseg_model model;
static uint32_t layer_count, *layer_ticks, layer_start;

static buffer allocate(size_t size, size_t misalignment) {
    const size_t total = misalignment + size + 2 * GUARD_BYTES;
    uint8_t *allocation = platform_allocate(total);
    memset(allocation, GUARD_VALUE, total);
    return (buffer){allocation + GUARD_BYTES + misalignment, size};
}

static bool guards_hold(buffer guarded) {
    for (ptrdiff_t distance = 0; distance < GUARD_BYTES; distance++) {
        if (guarded.start[-1 - distance] != GUARD_VALUE || (guarded.start + guarded.size)[distance] != GUARD_VALUE) {
            return false;
        }
    }
    return true;
}

/* Noise that differs from one call to the next. */
static void dirty(buffer target) {
    static uint32_t state = 1;
    for (size_t index = 0; index < target.size; index++) {
        state = state * 1664525u + 1013904223u;
        target.start[index] = (uint8_t)(state >> 24);
    }
}

static void observe(void *context, unsigned layer) {
    const uint32_t now = platform_ticks();
    if (layer < layer_count) {
        layer_ticks[layer] += now - layer_start;
    } else {
        ((reply *)context)->faults |= BAD_LAYER;
    }
    layer_start = platform_ticks();
}

static void initialize(reply *result) {
    tinyseg_block workspace[TINYSEG_BLOCK_COUNT];
    for (int index = 0; index < TINYSEG_BLOCK_COUNT; index++) {
        dirty(blocks[index]);
        workspace[index] = (tinyseg_block){blocks[index].start, blocks[index].size};
    }
    dirty((buffer){(uint8_t *)&model, sizeof model});
    platform_paint_stack();
    result->faults |= tinyseg_init(&model, workspace) == TINYSEG_OK ? 0 : REFUSED;
    result->stack_bytes = platform_stack_depth();
}

static void infer(uint32_t options, const void *image, void *output, reply *result) {
    const tinyseg_probe probe = {
        .raw_input = options & RAW_INPUT,
        .logits_checksum = options & CHECKSUM ? &result->logits_checksum : NULL,
        .observer = options & PROFILE ? observe : NULL,
        .context = result,
    };
    const bool probed = options & (RAW_INPUT | CHECKSUM | PROFILE);
    platform_paint_stack();
    const uint32_t start = layer_start = platform_ticks();
    const tinyseg_status status =
        probed ? tinyseg_run_probed(&model, image, output, &probe) : tinyseg_run(&model, image, output);
    result->ticks = platform_ticks() - start;
    const uint32_t depth = platform_stack_depth();
    result->stack_bytes = depth > result->stack_bytes ? depth : result->stack_bytes;
    result->faults |= status == TINYSEG_OK ? 0 : REFUSED;
}

static void answer(uint32_t options) {
    const buffer image = images[!!(options & MISALIGN)], output = outputs[!!(options & MISALIGN)];
    reply result = {0};
    memcpy(image.start, sent_image, image.size);
    memset(layer_ticks, 0, layer_count * sizeof *layer_ticks);
    dirty(output);
    if (!(options & KEEP_WORKSPACE)) {
        initialize(&result);
    }
    if (!result.faults) {
        infer(options, image.start, output.start, &result);
    }

    bool guarded = guards_hold(image) && guards_hold(output);
    for (int index = 0; index < TINYSEG_BLOCK_COUNT; index++) {
        guarded = guarded && guards_hold(blocks[index]);
    }
    result.faults |= guarded ? 0 : GUARD_CHANGED;
    result.faults |= memcmp(image.start, sent_image, image.size) ? IMAGE_CHANGED : 0;
    platform_write(&result, sizeof result);
    platform_write(output.start, output.size);
    platform_write(layer_ticks, layer_count * sizeof *layer_ticks);
}

int main(void) {
    platform_start();
    if (!platform_read(&layer_count, sizeof layer_count)) {
        return 1;
    }
    const uint32_t rate[] = {CALIBRATION_INSTRUCTIONS, platform_ticks_in(CALIBRATION_INSTRUCTIONS)};
    platform_write(rate, sizeof rate);

    layer_ticks = platform_allocate((layer_count + 1) * sizeof *layer_ticks);
    sent_image = platform_allocate(TINYSEG_IMAGE_BYTES);
    for (int index = 0; index < TINYSEG_BLOCK_COUNT; index++) {
        blocks[index] = allocate(block_sizes[index], 0);
    }
    for (size_t misalignment = 0; misalignment < 2; misalignment++) {
        images[misalignment] = allocate(TINYSEG_IMAGE_BYTES, misalignment);
        outputs[misalignment] = allocate(TINYSEG_OUTPUT_BYTES, misalignment);
    }

    request next;
    while (platform_read(&next, sizeof next) && platform_read(sent_image, TINYSEG_IMAGE_BYTES)) {
        answer(next.options);
    }
    return 0;
}
