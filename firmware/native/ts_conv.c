/* Convolution: the loops over chunks and blocks, and the portable forms of the inner loops. */
#include "ts_scale.h"

/* ---- Gathering ---- */

#if !TS_DSP
TS_INLINE void gather_pairs(const ts_gathering *g, int lanes) {
    for (int column = 0; column < g->columns; column++)
        for (int lane = 0; lane < lanes; lane++) {
            const int8_t *from = g->from[lane] + column * g->from_step;
            uint32_t *to = (uint32_t *)(void *)(g->to + column * g->to_step) + lane;
            int left = g->channels;
            for (; left > 2; left -= 4, from += 4, to += 2 * lanes) {
                to[0] = ts_low_halves((uint32_t)from[0], (uint32_t)from[2]);
                to[lanes] = ts_low_halves((uint32_t)from[1], (uint32_t)from[3]);
            }
            if (left > 0) to[0] = ts_low_halves((uint32_t)from[0], (uint32_t)from[1]);
        }
}

void ts_gather_pairs2(const ts_gathering *gathering) { gather_pairs(gathering, 2); }
void ts_gather_pairs3(const ts_gathering *gathering) { gather_pairs(gathering, 3); }
#endif

#if !TS_HELIUM
void ts_gather_bytes(const ts_gathering *g) {
    for (int column = 0; column < g->columns; column++)
        for (int c = 0; c < g->channels; c++) g->to[column * g->to_step + c] = g->from[0][column * g->from_step + c];
}
#endif

/* Gathers `columns` columns, the first at input pixel x of the first lane. Each lane must lie wholly
 * inside the row, or else `columns` must be 1. */
static void gather_run(const ts_conv_part *part, const int8_t *const *in, const int8_t *padding, int x, int columns,
                       int8_t *to) {
    const unsigned width = (unsigned)part->in_width;
    const int x1 = x + part->second_lane * part->stride, x2 = x + part->third_lane * part->stride;
    const ts_conv_source *source = part->sources, *const end = source + part->source_count;
    ts_gathering g;
    g.columns = columns;
    g.to_step = part->passes * part->column_bytes;
    do {
        const int8_t *row = in[source->read];
        const int pitch = source->pitch;
        g.from[0] = (unsigned)x < width ? row + x * pitch : padding;
        g.from[1] = (unsigned)x1 < width ? row + x1 * pitch : padding;
        g.from[2] = (unsigned)x2 < width ? row + x2 * pitch : padding;
        g.to = to + source->offset;
        g.channels = source->channels;
        g.from_step = part->gap * pitch;
        part->gather(&g);
    } while (++source != end);
}

static void gather(const ts_conv_part *part, const int8_t *const *in, const int8_t *padding, int x, int columns,
                   int8_t *to) {
    const int gap = part->gap, last_x = part->in_width - 1 - part->third_lane * part->stride;
    do {
        const int run = x < 0 || x > last_x ? 1 : ts_min(columns, (last_x - x) / gap + 1);
        gather_run(part, in, padding, x, run, to);
        x += run * gap, columns -= run, to += run * part->passes * part->column_bytes;
    } while (columns);
}

/* ---- Multiplying pairs ---- */

/* Writes the two sums of each pixel of each lane as int32, where `out` points. */
ts_multiply ts_sum_pairs2, ts_sum_pairs3;

#if !TS_DSP
TS_INLINE const int32_t *sum_pairs(const uint32_t *patch, const int32_t *weights, int depth, int lanes, int mixed,
                                   uint32_t sums[3][2]) {
    for (int lane = 0; lane < lanes; lane++) sums[lane][0] = (uint32_t)weights[0], sums[lane][1] = (uint32_t)weights[1];
    weights += 2;
    for (int pair = 0; pair < 2 * depth; pair++) {
        const uint32_t word = (uint32_t)*weights++;
        const uint32_t first = ts_even_bytes(word), second = mixed ? word : ts_odd_bytes(word);
        TS_UNROLL(3)
        for (int lane = 0; lane < lanes; lane++, patch++) {
            sums[lane][0] = ts_dot_pair(*patch, first, sums[lane][0]);
            sums[lane][1] = ts_dot_pair(*patch, second, sums[lane][1]);
        }
    }
    return weights;
}

TS_INLINE const uint32_t *patch_of(const ts_tile *tile, int pixel) {
    return (const uint32_t *)(const void *)(tile->patches + pixel * tile->patch_step);
}

TS_INLINE void multiply_mixed(const ts_tile *tile, int lanes) {
    for (int pixel = 0; pixel < tile->pixels; pixel++) {
        const int32_t *weights = tile->weights;
        for (int c = 0; c < tile->channels; c += 2, weights += 6) {
            uint32_t sums[3][2];
            weights = sum_pairs(patch_of(tile, pixel), weights, tile->depth, lanes, 1, sums);
            /* The rectified form keeps the second channel's addend and shift scaled by 128. */
            const int scaled = tile->form == TS_RECTIFIED ? 7 : 0;
            const ts_scale first = {weights[0], weights[1], weights[2]};
            const ts_scale second = {weights[3], weights[4] >> scaled, weights[5] - scaled};
            for (int lane = 0; lane < lanes; lane++) {
                int8_t *out = tile->out[lane] + pixel * tile->out_step + c;
                out[0] = (int8_t)ts_requantize_by(TS_SIGNED, (int32_t)sums[lane][0], first);
                out[1] = (int8_t)ts_requantize_by(TS_SIGNED, (int32_t)(sums[lane][1] - sums[lane][0]) >> 8, second);
            }
        }
    }
}

TS_INLINE void sum_plain(const ts_tile *tile, int lanes) {
    for (int pixel = 0; pixel < tile->pixels; pixel++) {
        uint32_t sums[3][2];
        sum_pairs(patch_of(tile, pixel), tile->weights, tile->depth, lanes, 0, sums);
        for (int lane = 0; lane < lanes; lane++) TS_MOVE(tile->out[lane] + pixel * tile->out_step, sums[lane], 8);
    }
}

void ts_multiply_signed2(const ts_tile *tile) { multiply_mixed(tile, 2); }
void ts_multiply_signed3(const ts_tile *tile) { multiply_mixed(tile, 3); }
void ts_multiply_rectified2(const ts_tile *tile) { ts_multiply_signed2(tile); }
void ts_multiply_rectified3(const ts_tile *tile) { ts_multiply_signed3(tile); }
void ts_sum_pairs2(const ts_tile *tile) { sum_plain(tile, 2); }
void ts_sum_pairs3(const ts_tile *tile) { sum_plain(tile, 3); }
#endif

void ts_multiply_plain(const ts_tile *tile) {
    ts_tile sums;
    sums.patches = tile->patches, sums.patch_step = tile->patch_step, sums.pixels = tile->pixels;
    sums.weights = tile->weights, sums.depth = tile->depth;
    sums.channels = 8, sums.out_step = 16; /* In bytes. */
    for (int lane = 0; lane < 3; lane++)
        sums.out[lane] = (int8_t *)(tile->sums + lane % tile->lanes * 4 * tile->pixels);
    for (int c = 0; c < tile->channels; c += 2) {
        (tile->lanes == 2 ? ts_sum_pairs2 : ts_sum_pairs3)(&sums);
        const ts_quad_scales *scales = (const ts_quad_scales *)(sums.weights + 2 + 2 * tile->depth);
        for (int lane = 0; lane < tile->lanes; lane++)
            ts_store_sums((ts_form)tile->form, scales, tile->sums + lane * 4 * tile->pixels, tile->pixels,
                          tile->out[lane] + c, tile->out_step, ts_min(tile->channels - c, 2));
        sums.weights = (const int32_t *)(scales + 1);
    }
}

/* ---- Multiplying bytes ---- */

/* Writes sums[pixels][4] for the four channels at `weights`. It may write one pixel more. */
#if TS_HELIUM
void ts_sum_bytes(const ts_tile *tile, const int32_t *weights);
#else
static void ts_sum_bytes(const ts_tile *tile, const int32_t *weights) {
    for (int pixel = 0; pixel < tile->pixels; pixel++)
        for (int c = 0; c < 4; c++) {
            const int8_t *patch = tile->patches + pixel * tile->patch_step, *row = (const int8_t *)weights + 16 * c;
            int32_t sum = 0;
            for (int block = 0; block < tile->depth; block++, patch += 16, row += 64)
                for (int k = 0; k < 16; k++) sum += patch[k] * row[k];
            tile->sums[4 * pixel + c] = sum;
        }
}
#endif

void ts_multiply_bytes(const ts_tile *tile) {
    const int32_t *weights = tile->weights;
    for (int c = 0; c < tile->channels; c += 4) {
        const ts_quad_scales *scales = (const ts_quad_scales *)(weights + 16 * tile->depth);
        ts_sum_bytes(tile, weights);
        ts_store_sums((ts_form)tile->form, scales, tile->sums, tile->pixels, tile->out[0] + c, tile->out_step,
                      tile->channels - c);
        weights = (const int32_t *)(scales + 1);
    }
}

/* ---- One row ---- */

static void run_part(const ts_conv_part *part, const ts_call *call, const int8_t *padding) {
    int8_t *const scratch = call->scratch;
    ts_tile tile;
    tile.patches = scratch;
    tile.patch_step = part->advance * part->passes * part->column_bytes;
    tile.out_step = part->out_step, tile.depth = part->depth, tile.lanes = part->lanes;
    tile.sums = (int32_t *)(void *)(scratch + part->sums_offset);
    for (int done = 0; done < part->lane_length; done += part->chunk) {
        const int x = part->first_x + done * part->stride;
        tile.pixels = ts_min(part->chunk, part->lane_length - done);
        if (part->gather) {
            const int columns = (tile.pixels - 1) * part->advance + part->window;
            for (int pass = 0; pass < part->passes; pass++)
                gather(part, call->in, padding, x + pass * part->dilation, columns,
                       scratch + pass * part->column_bytes);
        } else {
            tile.patches = call->in[part->sources->read] + x * part->sources->pitch;
            tile.patch_step = part->stride * part->sources->pitch;
        }
        for (const ts_conv_block *block = part->blocks; block != part->blocks + part->block_count; block++) {
            tile.out[0] = call->out + part->out_offset + done * part->out_step + block->first_channel;
            tile.out[1] = tile.out[0] + part->second_lane * part->out_step;
            tile.out[2] = tile.out[0] + part->third_lane * part->out_step;
            tile.weights = block->weights, tile.channels = block->channels, tile.form = block->form;
            block->multiply(&tile);
        }
    }
}

void ts_conv(const void *parameters, const ts_call *call) {
    const ts_conv_parameters *conv = parameters;
    const ts_conv_part *part = conv->parts + call->step % conv->phases * conv->part_count;
    for (int left = conv->part_count; left; left--) run_part(part++, call, call->in[conv->padding_read]);
    if (conv->clamp.size) ts_clamp_row(&conv->clamp, call->out);
}
