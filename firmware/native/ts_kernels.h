/* The kernels of the native runtime, and the constant parameters that the compiler writes for them.
 *
 * A kernel makes one output row from the input rows that it is handed, wherever they lie. A row is
 * width x channels int8 values. Rows above and below the image arrive as rows of the padding value.
 * Every field is one word, which is how the planner counts flash. */
#ifndef TS_KERNELS_H
#define TS_KERNELS_H

#include <stdint.h>

#include "ts_core.h"

typedef struct {
    const int8_t *const *in; /* One pointer for each read of the layer. */
    int8_t *out;
    void *scratch; /* Aligned to 16 bytes. Nothing in it outlives the call. */
    int step;      /* Counts the layer's calls: for most, the output row. */
} ts_call;

typedef void ts_kernel(const void *parameters, const ts_call *call);

/* ---- Requantisation ---- */

/* The planner picks the shortest form that it can prove equal to TFLite's over the range of the sum.
 * With high = round(sum * multiplier / 2^31): */
typedef enum {
    TS_RECTIFIED, /* (high + addend) >> shift; addend holds the zero point and the rounding. For ReLU. */
    TS_SIGNED,    /* The same, less 1 before the shift if the sum is negative: ties round away from zero. */
    TS_ANY        /* TFLite's own steps. addend is the zero point, and a negative shift is to the left. */
} ts_form;

typedef struct {
    int32_t multiplier, addend, shift;
} ts_scale;

typedef struct {
    int32_t size; /* Bytes in the row, or 0 where saturating to int8 is enough. */
    int32_t low, high;
} ts_clamp;

/* ---- Convolution: gather patches, then multiply them by blocks of output channels ----
 *
 * Gathering lays input columns side by side, each holding all the kernel's rows, so that neighbouring
 * patches overlap instead of being copied. There are two layouts.
 *
 * Pairs (portable, DSP): the row is cut into 2 or 3 lanes that advance together. A column is words of two
 * int16 values, interleaved by lane. Channels go as (0, 2), (1, 3); one or two left over go as (0, 1).
 * Bytes (Helium): one lane, and a column is the int8 values as they are. */

typedef struct {
    const int8_t *from[3]; /* The first pixel of each lane. */
    int8_t *to;
    int32_t channels, columns;
    int32_t from_step, to_step; /* Bytes from one column to the next. */
} ts_gathering;

typedef void ts_gather(const ts_gathering *gathering);
ts_gather ts_gather_pairs2, ts_gather_pairs3, ts_gather_bytes;
/* Bytes, several columns to a vector. They must be contiguous, of at most 4 channels, and land within 256 bytes. */
ts_gather ts_scatter_bytes;

typedef struct {
    int8_t *out[3]; /* The first pixel of each lane, at the block's first channel. */
    const int8_t *patches;
    const int32_t *weights;
    int32_t channels;
    int32_t pixels;     /* In each lane. */
    int32_t patch_step; /* Bytes from one patch to the next. */
    int32_t out_step;
    int32_t depth; /* Of a patch: in fours for pairs, in sixteens for bytes. */
    int32_t lanes;
    int32_t form;
    int32_t *sums; /* Room for lanes x pixels x 4. */
} ts_tile;

typedef void ts_multiply(const ts_tile *tile);

/* Weights for each two channels: their biases, `depth` x 2 words, then a ts_scale for each channel.
 * Each half of a word is 256 * second + first, so one multiplication by the word as it is and one by its
 * low bytes give both channels' sums, for one unpacking instead of two. The second sum must fit 24 bits. */
ts_multiply ts_multiply_rectified2, ts_multiply_rectified3, ts_multiply_signed2, ts_multiply_signed3;
/* For each two channels: two zeros, `depth` x 2 words of plain bytes, then ts_quad_scales. Any values. */
ts_multiply ts_multiply_plain;
/* For each four channels: `depth` x 4 x 16 bytes, then ts_quad_scales. The short forms take only whole fours. */
ts_multiply ts_multiply_bytes_rectified, ts_multiply_bytes_signed, ts_multiply_bytes_any;
/* The 1, 2 or 3 channels that those leave, in either short form: `depth` x so many x 16 bytes, then ts_quad_scales. */
ts_multiply ts_multiply_bytes_last1, ts_multiply_bytes_last2, ts_multiply_bytes_last3;

/* Winograd's F(2, 3) along the row. Input columns a, b, c, d and kernel columns l, m, r give two pixels:
 *   plus = (b + c)(l + m + r), minus = (b - c)(l - m + r)
 *   second = (plus + minus) / 2 + (d - b) r, first = (plus - minus) / 2 + (a - c) l
 * That is four products in place of six, and exact in integers. A patch is the four bracketed columns, each
 * `depth` deep. Weights for each two channels: their doubled biases, the two sums as int16 pairs of each
 * channel in turn, then r and l, each mixed and followed by the two ts_scale. */
ts_multiply ts_winograd_transform;
ts_multiply ts_winograd_rectified2, ts_winograd_rectified3, ts_winograd_signed2, ts_winograd_signed3;

typedef struct {
    ts_multiply *multiply;
    const int32_t *weights;
    int32_t first_channel, channels, form;
} ts_conv_block;

typedef struct {
    int32_t read;            /* Which of the call's rows. */
    int32_t channels, pitch; /* How many channels to take, and the bytes from one pixel to the next. */
    int32_t offset;          /* Where they go in a column. */
} ts_conv_source;

/* A plain convolution. A grouped one has a part for each group, a transposed one for each phase. */
typedef struct {
    ts_gather *gather;                      /* NULL where the input row is already a row of patches. */
    void (*transform)(const ts_tile *tile); /* NULL, or what turns the gathered columns into patches. */
    const ts_conv_source *sources;
    const ts_conv_block *blocks;
    int32_t source_count, block_count;
    int32_t in_width, first_x;
    int32_t stride;           /* Input pixels from one patch to the next. */
    int32_t passes, dilation; /* Where patches cannot overlap, each of their columns is a pass of its own. */
    int32_t gap;              /* Input pixels from one column of a pass to the next. */
    int32_t advance, window;  /* Columns of a pass from one patch to the next, and in a patch. */
    int32_t column_bytes;
    int32_t group_bytes; /* From one column of a pass to the next. */
    int32_t depth;
    int32_t lanes, lane_length;
    int32_t second_x, third_x, second_out, third_out; /* Where those lanes start, from the first. */
    int32_t chunk;                                    /* Patches of each lane to gather at once. */
    int32_t sums_offset;
    int32_t out_offset, out_step;
} ts_conv_part;

typedef struct {
    const ts_conv_part *parts; /* [phases][part_count]; output row y has phase y % phases. */
    int32_t phases, part_count;
    int32_t padding_read; /* Which of the call's rows is all padding. */
    ts_clamp clamp;
} ts_conv_parameters;

ts_kernel ts_conv;

/* ---- Depthwise convolution ---- */

typedef struct ts_span ts_span;

typedef struct {
    int8_t *out;
    const int32_t *weights, *weights_end;
    uint32_t padding; /* A pair. */
    const int8_t *in[5];
    int32_t *sums; /* Room for one channel of the span. Only the 5x5 kernel has it. */
    const ts_span *span;
} ts_slide_call;

/* Slides a kernel along a span, one channel at a time. Bias and weights are doubled. On DSP cores the
 * model's assembly file has one for each shape of span. */
typedef void ts_slider(const ts_slide_call *call);
/* A channel has eight words: bias, multiplier, addend, the top two weights of each column, the bottom row's
 * first two, and the shift beside its last. */
ts_slider ts_slide_3x3;
/* A channel has sixteen words: bias, the top two weights of each column, the next two of each, multiplier,
 * addend, the bottom row's first four, and the shift beside its last. */
ts_slider ts_slide_5x5;
#if TS_DSP
#define TS_SLIDER(general, number) general##_##number
#else
#define TS_SLIDER(general, number) general
#endif

/* The output pixels that see an undilated kernel: the whole row, or one phase of a dilation. */
struct ts_span {
    ts_slider *slide;
    int32_t before, columns, after; /* Columns of padding, of input and of padding. */
    int32_t in_offset, in_step;
    int32_t advance; /* Columns from one output pixel to the next. */
    int32_t pixels, out_offset, out_step;
    int32_t form;
};

typedef struct {
    const ts_span *spans;
    const int32_t *weights;
    int32_t span_count, channels, kernel_height, kernel_width;
    int32_t padding;
    int32_t sums_offset;
    ts_clamp clamp;
} ts_depthwise_parameters;

ts_kernel ts_depthwise_sliding;
/* For each four channels: [column][two rows][channel] pairs, then ts_quad_scales. */
ts_kernel ts_depthwise_pairs;
/* For each four channels: [sixteen taps][channel][16] bytes, columns first, then ts_quad_scales. */
ts_kernel ts_depthwise_bytes;

/* ---- Element by element ---- */

typedef struct {
    const int8_t *table; /* [channels][256], by pixel value. NULL for the pixel less 128. */
    const int32_t *sources;
    int32_t width, channels;
    int32_t flip; /* Without a table: -128 for pixels, or 0 to copy. */
} ts_input_parameters;

typedef struct {
    const int8_t *table; /* By the input's bits, taken as unsigned. */
    int32_t size;
} ts_lookup_parameters;

/* A row is worked in chunks. An operand that is broadcast along the row is one chunk long. */
typedef struct {
    int32_t size, chunk, a_step, b_step;
    int32_t a_zero, b_zero;
    ts_scale a, b, out;
    int32_t form;
    ts_clamp clamp;
} ts_binary_parameters;

typedef struct {
    const int32_t *exponentials; /* Q0.31, by the distance from the pixel's largest value. */
    int32_t width, channels;
} ts_softmax_parameters;

ts_kernel ts_input, ts_lookup, ts_softmax;
/* (a * a.multiplier + b * b.multiplier + out.addend) >> out.shift, which the planner has tried on every pair. */
ts_kernel ts_add_linear;
/* TFLite's own steps. b.addend is -1 to subtract, and 1 to add. */
ts_kernel ts_add;
ts_kernel ts_multiply_rows;
/* Scale `a` serves positive inputs, and `out` the products of negative ones with the slopes. */
ts_kernel ts_prelu;

/* ---- Windows and reductions ---- */

typedef struct {
    int32_t in_height, in_width, out_width, channels;
    int32_t kernel_height, kernel_width, stride_y, stride_x, first_y, first_x;
    ts_clamp clamp;
} ts_pool_parameters;

typedef enum { TS_MAXIMUM, TS_MEAN, TS_AVERAGE } ts_reduction;

/* Each row is [outer][count][inner], and `count` is reduced. With several steps, the output row holds
 * int32 totals until the last. */
typedef struct {
    int32_t reduction, outer, count, inner, steps;
    int32_t start; /* Of each total. */
    ts_scale scale;
    ts_clamp clamp;
} ts_reduce_parameters;

ts_kernel ts_max_pool, ts_average_pool, ts_reduce;

/* ---- Resizing and the mask ---- */

/* The output pixels between two input columns. Fractions are in 1024ths. */
typedef struct {
    int32_t left, right, pixels, fraction;
} ts_interval;

typedef struct {
    const ts_interval *intervals;
    const int16_t *row_fractions;
    int32_t interval_count, fraction_step, in_width, width, channels;
    int32_t threshold; /* With one channel, values above it are class 1. */
} ts_resize_parameters;

typedef struct {
    int32_t width, channels, threshold;
    int32_t id_bytes;
} ts_argmax_parameters;

ts_kernel ts_resize, ts_resize_argmax, ts_argmax;
/* The same where every fraction is a whole number of 16ths, and is given in those. A value then fits 16 bits.
 * For the first, each interval starts where the last ended. For the second, none has over four pixels. */
ts_kernel ts_resize_pairs, ts_resize_argmax_pairs;

typedef struct {
    /* For each pixel, filled up to eights: where its left column starts, and the share of the column after that. */
    const void *lefts, *fractions;
    const int16_t *row_fractions;
    int32_t in_width, width, channels, threshold;
} ts_mask_parameters;

/* The fused resize and arg-max with a pixel in each lane, for Helium. The number is the bits of a lane and of an
 * entry of the tables. Fractions are in 16ths for the first, and in 1024ths for the second. */
ts_kernel ts_mask_16, ts_mask_32;

/* ---- Moving bytes: what is left of concatenating, slicing, padding, reshaping and repeating ---- */

typedef struct {
    int32_t read, from, from_step, to, to_step, size, times;
} ts_move;

typedef struct {
    const ts_move *moves;
    const int32_t *first_moves; /* [phases + 1] */
    int32_t phases;
} ts_copy_parameters;

ts_kernel ts_copy;

#endif
