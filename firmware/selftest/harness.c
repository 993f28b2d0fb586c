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
#define IMAGE_ROW_BYTES (TINYSEG_IMAGE_BYTES / TINYSEG_IMAGE_HEIGHT)
#define OUTPUT_PIXELS (TINYSEG_OUTPUT_HEIGHT * TINYSEG_OUTPUT_WIDTH)

#if !TINYSEG_HAS_CAMERA
#define TINYSEG_FRAME_BYTES 0
#define TINYSEG_FRAME_PITCH 0
#define TINYSEG_FRAME_ROW_BYTES 0
#endif

enum {
    RAW_INPUT = 1,
    CHECKSUM = 2,
    PROFILE = 4,
    MISALIGN = 8,
    KEEP_WORKSPACE = 16,
    ROWS = 32,
    FRAME = 64,
    SELF_TEST = 128,
    CONFIDENCE = 256,
    THRESHOLDS = 512,
    REGIONS = 1024,
    DETAILS = CONFIDENCE | THRESHOLDS | REGIONS
};
enum { IMAGE_CHANGED = 1, GUARD_CHANGED = 2, REFUSED = 4, BAD_LAYER = 8, BAD_ROWS = 16, FAILED_SELF_TEST = 32 };

/* The image or the frame follows a request, and then any thresholds and the unsure class. The output follows a
 * reply, and then the ticks of each layer, any confidence and any regions. */
typedef struct {
    uint32_t options;
} request;
typedef struct {
    uint32_t faults, logits_checksum, stack_bytes, ticks, longest_call_ticks;
} reply;

typedef struct {
    uint8_t *start;
    size_t size;
} buffer;

/* What the library is handed. There is one set at even addresses, and one at odd ones. */
typedef struct {
    buffer frame, image, output, confidence, frame_row, image_row, output_row, confidence_row;
} buffers;

static const size_t block_sizes[TINYSEG_BLOCK_COUNT] = TINYSEG_BLOCK_SIZES;
static buffer blocks[TINYSEG_BLOCK_COUNT];
static buffers sets[2];
static uint8_t *sent_input;
static tinyseg_model model;
static uint32_t layer_count, *layer_ticks, layer_start, call_start;
#if TINYSEG_HAS_MASK
static uint8_t thresholds[TINYSEG_CLASS_COUNT + 1];
static tinyseg_region regions[TINYSEG_CLASS_COUNT];
#endif

static buffer allocate(size_t size, size_t misalignment) {
    const size_t total = misalignment + (size ? size : 1) + 2 * GUARD_BYTES;
    uint8_t *allocation = platform_allocate(total);
    memset(allocation, GUARD_VALUE, total);
    return (buffer){allocation + GUARD_BYTES + misalignment, size};
}

static bool guards_hold(const buffer *guarded, size_t count) {
    for (; count; count--, guarded++) {
        for (ptrdiff_t distance = 0; distance < GUARD_BYTES; distance++) {
            const uint8_t *start = guarded->start, *end = start + guarded->size;
            if (start[-1 - distance] != GUARD_VALUE || end[distance] != GUARD_VALUE) return false;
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

/* Only what lies between these two counts. */
static inline void start_call(void) { call_start = layer_start = platform_ticks(); }

static inline void end_call(tinyseg_status status, reply *result) {
    const uint32_t ticks = platform_ticks() - call_start;
    result->ticks += ticks;
    result->longest_call_ticks = ticks > result->longest_call_ticks ? ticks : result->longest_call_ticks;
    result->faults |= status == TINYSEG_OK ? 0 : status == TINYSEG_WRONG_RESULT ? FAILED_SELF_TEST : REFUSED;
}

static void note_stack(reply *result) {
    const uint32_t depth = platform_stack_depth();
    result->stack_bytes = depth > result->stack_bytes ? depth : result->stack_bytes;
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
    note_stack(result);
}

#if TINYSEG_HAS_MASK
static tinyseg_details details_for(uint32_t options, buffer confidence) {
    const tinyseg_details details = {
        .confidence = options & CONFIDENCE ? confidence.start : NULL,
        .thresholds = options & THRESHOLDS ? thresholds : NULL,
        .unsure_class = thresholds[TINYSEG_CLASS_COUNT],
        .regions = options & REGIONS ? regions : NULL,
    };
    return details;
}
#endif

static void infer_whole(uint32_t options, const buffers *set, const tinyseg_probe *probe, reply *result) {
    const void *image = set->image.start;
    void *output = set->output.start;
#if TINYSEG_HAS_MASK
    const tinyseg_details details = details_for(options, set->confidence);
#endif
    platform_paint_stack();
#if TINYSEG_HAS_CAMERA
    if (options & FRAME) {
        static tinyseg_camera camera;
        dirty((buffer){(uint8_t *)&camera, sizeof camera});
        start_call();
        tinyseg_camera_convert(&camera, set->frame.start, set->image.start);
        end_call(TINYSEG_OK, result);
    }
#endif
    start_call();
#if TINYSEG_HAS_MASK
    if (options & DETAILS) {
        end_call(tinyseg_run_detailed(&model, image, output, &details), result);
        return;
    }
#else
    (void)options;
#endif
    end_call(probe ? tinyseg_run_probed(&model, image, output, probe) : tinyseg_run(&model, image, output), result);
}

#if TINYSEG_ROWS
static void give_row(uint32_t options, const buffers *set, size_t y) {
    memcpy(set->output.start + y * set->output_row.size, set->output_row.start, set->output_row.size);
    dirty(set->output_row);
    if (options & CONFIDENCE)
        memcpy(set->confidence.start + y * TINYSEG_OUTPUT_WIDTH, set->confidence_row.start, TINYSEG_OUTPUT_WIDTH);
}

/* The library sees one row at a time, which is spoilt as soon as it has been pushed. */
static void infer_rows(uint32_t options, const buffers *set, const tinyseg_probe *probe, reply *result) {
    const buffer row = options & FRAME ? set->frame_row : set->image_row;
    const size_t pitch = options & FRAME ? TINYSEG_FRAME_PITCH : IMAGE_ROW_BYTES;
    const size_t rows = options & FRAME ? TINYSEG_INPUT_ROWS : TINYSEG_IMAGE_HEIGHT;
    size_t pushed = 0, given = 0;
#if TINYSEG_HAS_MASK
    const tinyseg_details details = details_for(options, set->confidence_row);
#endif
    platform_paint_stack();
    start_call();
    end_call(tinyseg_rows_start(&model, probe), result);
    while (!result->faults) {
        start_call();
        const tinyseg_rows_event event = tinyseg_rows_work(&model, (void *)set->output_row.start);
        end_call(TINYSEG_OK, result);
        if (event == TINYSEG_ROWS_WORKED) continue;
        if (event == TINYSEG_ROWS_WANTS_ROW && pushed < rows) {
            memcpy(row.start, sent_input + pitch * pushed, row.size);
            start_call();
            end_call(tinyseg_rows_push(&model, row.start), result);
            result->faults |= memcmp(row.start, sent_input + pitch * pushed++, row.size) ? IMAGE_CHANGED : 0;
            dirty(row);
        } else if (event == TINYSEG_ROWS_GAVE_ROW && given < TINYSEG_OUTPUT_HEIGHT) {
#if TINYSEG_HAS_MASK
            start_call();
            if (options & DETAILS) end_call(tinyseg_rows_detail(&model, set->output_row.start, &details), result);
#endif
            give_row(options, set, given++);
        } else {
            const bool is_whole = event == TINYSEG_ROWS_DONE && pushed == rows && given == TINYSEG_OUTPUT_HEIGHT;
            result->faults |= is_whole ? 0 : BAD_ROWS;
            break;
        }
    }
}
#endif

static void test_itself(const buffers *set, reply *result) {
    const buffer input = !TINYSEG_ROWS ? set->image : TINYSEG_HAS_CAMERA ? set->frame_row : set->image_row;
    const buffer output = TINYSEG_ROWS ? set->output_row : set->output;
    platform_paint_stack();
    start_call();
    end_call(tinyseg_self_test(&model, (void *)input.start, (void *)output.start), result);
}

static void infer(uint32_t options, const buffers *set, reply *result) {
    const tinyseg_probe wanted = {
        .raw_input = options & RAW_INPUT,
        .logits_checksum = options & CHECKSUM ? &result->logits_checksum : NULL,
        .observer = options & PROFILE ? observe : NULL,
        .context = result,
    };
    const tinyseg_probe *probe = options & (RAW_INPUT | CHECKSUM | PROFILE) ? &wanted : NULL;
    if (options & SELF_TEST) test_itself(set, result);
#if TINYSEG_ROWS
    else if (options & ROWS) infer_rows(options, set, probe, result);
#endif
    else infer_whole(options, set, probe, result);
    note_stack(result);
}

static bool answer(uint32_t options) {
    const buffers *set = &sets[!!(options & MISALIGN)];
    const buffer input = options & FRAME ? set->frame : set->image;
    reply result = {0};
    if (!platform_read(sent_input, input.size)) return false;
#if TINYSEG_HAS_MASK
    if (options & THRESHOLDS && !platform_read(thresholds, sizeof thresholds)) return false;
    dirty((buffer){(uint8_t *)regions, sizeof regions});
#endif
    memcpy(input.start, sent_input, input.size);
    memset(layer_ticks, 0, layer_count * sizeof *layer_ticks);
    dirty(set->output);
    if (!(options & KEEP_WORKSPACE)) initialize(&result);
    if (!result.faults) infer(options, set, &result);

    const buffer handed[] = {set->frame,     set->image,     set->output,     set->confidence,
                             set->frame_row, set->image_row, set->output_row, set->confidence_row};
    if (!guards_hold(handed, sizeof handed / sizeof *handed) || !guards_hold(blocks, TINYSEG_BLOCK_COUNT))
        result.faults |= GUARD_CHANGED;
    if (!(options & SELF_TEST) && memcmp(input.start, sent_input, input.size)) result.faults |= IMAGE_CHANGED;
    platform_write(&result, sizeof result);
    platform_write(set->output.start, set->output.size);
    platform_write(layer_ticks, layer_count * sizeof *layer_ticks);
#if TINYSEG_HAS_MASK
    if (options & CONFIDENCE) platform_write(set->confidence.start, set->confidence.size);
    if (options & REGIONS) platform_write(regions, sizeof regions);
#endif
    return true;
}

int main(void) {
    platform_start();
    if (!platform_read(&layer_count, sizeof layer_count)) {
        return 1;
    }
    const uint32_t rate[] = {CALIBRATION_INSTRUCTIONS, platform_ticks_in(CALIBRATION_INSTRUCTIONS)};
    platform_write(rate, sizeof rate);

    layer_ticks = platform_allocate((layer_count + 1) * sizeof *layer_ticks);
    sent_input =
        platform_allocate(TINYSEG_FRAME_BYTES > TINYSEG_IMAGE_BYTES ? TINYSEG_FRAME_BYTES : TINYSEG_IMAGE_BYTES);
    for (int index = 0; index < TINYSEG_BLOCK_COUNT; index++) {
        blocks[index] = allocate(block_sizes[index], 0);
    }
    for (size_t odd = 0; odd < 2; odd++) {
        sets[odd] = (buffers){
            .frame = allocate(TINYSEG_FRAME_BYTES, odd),
            .image = allocate(TINYSEG_IMAGE_BYTES, odd),
            .output = allocate(TINYSEG_OUTPUT_BYTES, odd),
            .confidence = allocate(TINYSEG_HAS_MASK * OUTPUT_PIXELS, odd),
            .frame_row = allocate(TINYSEG_FRAME_ROW_BYTES, odd),
            .image_row = allocate(IMAGE_ROW_BYTES, odd),
            .output_row = allocate(TINYSEG_OUTPUT_ROW_BYTES, odd),
            .confidence_row = allocate(TINYSEG_OUTPUT_WIDTH, odd),
        };
    }

    request next;
    while (platform_read(&next, sizeof next) && answer(next.options)) {
    }
    return 0;
}
