/* Convolution: patches times weights. What assembly does on DSP and Helium cores is here in C. */
#include "ts_scale.h"

/* ---- Multiplying pairs ---- */

/* Writes the two sums of each pixel of each lane as int32, where `out` points. */
ts_multiply ts_sum_pairs2, ts_sum_pairs3;

#if !TS_DSP
typedef enum { MIXED, PLAIN, WIDE } packing;

/* The state of one pixel of each lane and two channels. */
typedef struct {
    const uint32_t *patch;
    const int32_t *weights;
    uint32_t sums[3][2];
} cursor;

TS_INLINE void start_sums(cursor *c, const ts_tile *tile, int pixel, int lanes) {
    c->patch = (const uint32_t *)(const void *)(tile->patches + pixel * tile->patch_step);
    for (int lane = 0; lane < lanes; lane++)
        c->sums[lane][0] = (uint32_t)c->weights[0], c->sums[lane][1] = (uint32_t)c->weights[1];
    c->weights += 2;
}

TS_INLINE void add_pairs(cursor *c, int depth, int lanes, packing packed) {
    for (int pair = 0; pair < 2 * depth; pair++) {
        const uint32_t word = (uint32_t)*c->weights++, first = packed == WIDE ? word : ts_even_bytes(word);
        const uint32_t second = packed == WIDE ? (uint32_t)*c->weights++ : packed == MIXED ? word : ts_odd_bytes(word);
        TS_UNROLL(3)
        for (int lane = 0; lane < lanes; lane++, c->patch++) {
            c->sums[lane][0] = ts_dot_pair(*c->patch, first, c->sums[lane][0]);
            c->sums[lane][1] = ts_dot_pair(*c->patch, second, c->sums[lane][1]);
        }
    }
}

TS_INLINE void finish_mixed(cursor *c, const ts_tile *tile, int lanes, int at) {
    add_pairs(c, tile->depth, lanes, MIXED);
    /* The rectified form keeps the second channel's addend and shift scaled by 128. */
    const int scaled = tile->form == TS_RECTIFIED ? 7 : 0;
    const ts_scale first = {c->weights[0], c->weights[1], c->weights[2]};
    const ts_scale second = {c->weights[3], c->weights[4] >> scaled, c->weights[5] - scaled};
    c->weights += 6;
    for (int lane = 0; lane < lanes; lane++) {
        const uint32_t *sums = c->sums[lane];
        tile->out[lane][at] = (int8_t)ts_requantize_by(TS_SIGNED, (int32_t)sums[0], first);
        tile->out[lane][at + 1] = (int8_t)ts_requantize_by(TS_SIGNED, (int32_t)(sums[1] - sums[0]) >> 8, second);
    }
}

TS_INLINE void multiply_mixed(const ts_tile *tile, int lanes) {
    for (int pixel = 0; pixel < tile->pixels; pixel++) {
        cursor c;
        c.weights = tile->weights;
        for (int channel = 0; channel < tile->channels; channel += 2) {
            start_sums(&c, tile, pixel, lanes);
            finish_mixed(&c, tile, lanes, pixel * tile->out_step + channel);
        }
    }
}

TS_INLINE void multiply_winograd(const ts_tile *tile, int lanes) {
    for (int pixel = 0; pixel < tile->pixels; pixel++) {
        cursor c;
        c.weights = tile->weights;
        for (int channel = 0; channel < tile->channels; channel += 2) {
            uint32_t first[3][2];
            start_sums(&c, tile, pixel, lanes);
            add_pairs(&c, tile->depth, lanes, WIDE);
            for (int lane = 0; lane < lanes; lane++)
                first[lane][0] = c.sums[lane][0], first[lane][1] = c.sums[lane][0] + (c.sums[lane][1] << 8);
            add_pairs(&c, tile->depth, lanes, WIDE);
            for (int lane = 0; lane < lanes; lane++) {
                uint32_t *sums = c.sums[lane];
                sums[0] = (uint32_t)((int32_t)sums[0] >> 1), sums[1] = sums[0] + (sums[1] << 7);
                first[lane][0] -= sums[0], first[lane][1] -= sums[1];
            }
            finish_mixed(&c, tile, lanes, pixel * tile->out_step + tile->out_step / 2 + channel);
            for (int lane = 0; lane < lanes; lane++) c.sums[lane][0] = first[lane][0], c.sums[lane][1] = first[lane][1];
            finish_mixed(&c, tile, lanes, pixel * tile->out_step + channel);
        }
    }
}

/* Each patch starts with columns a and b; c and d start the next. */
void ts_winograd_transform(const ts_tile *tile) {
    const int column = tile->patch_step / 4;
    for (int pixel = 0; pixel < tile->pixels; pixel++)
        for (int at = 0; at < column; at += 2) {
            int8_t *patch = (int8_t *)(uintptr_t)tile->patches + pixel * tile->patch_step + at;
            int16_t a, b, c, d;
            TS_MOVE(&a, patch, 2), TS_MOVE(&b, patch + column, 2);
            TS_MOVE(&c, patch + 4 * column, 2), TS_MOVE(&d, patch + 5 * column, 2);
            const int16_t terms[4] = {(int16_t)(b + c), (int16_t)(b - c), (int16_t)(d - b), (int16_t)(a - c)};
            for (int term = 0; term < 4; term++) TS_MOVE(patch + term * column, terms + term, 2);
        }
}

TS_INLINE void sum_plain(const ts_tile *tile, int lanes) {
    for (int pixel = 0; pixel < tile->pixels; pixel++) {
        cursor c;
        c.weights = tile->weights;
        start_sums(&c, tile, pixel, lanes);
        add_pairs(&c, tile->depth, lanes, PLAIN);
        for (int lane = 0; lane < lanes; lane++) TS_MOVE(tile->out[lane] + pixel * tile->out_step, c.sums[lane], 8);
    }
}

void ts_multiply_signed2(const ts_tile *tile) { multiply_mixed(tile, 2); }
void ts_multiply_signed3(const ts_tile *tile) { multiply_mixed(tile, 3); }
void ts_multiply_rectified2(const ts_tile *tile) { ts_multiply_signed2(tile); }
void ts_multiply_rectified3(const ts_tile *tile) { ts_multiply_signed3(tile); }
void ts_winograd_signed2(const ts_tile *tile) { multiply_winograd(tile, 2); }
void ts_winograd_signed3(const ts_tile *tile) { multiply_winograd(tile, 3); }
void ts_winograd_rectified2(const ts_tile *tile) { ts_winograd_signed2(tile); }
void ts_winograd_rectified3(const ts_tile *tile) { ts_winograd_signed3(tile); }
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

#if !TS_HELIUM
static void multiply_bytes(const ts_tile *tile, int together) {
    for (int c = 0; c < tile->channels; c++) {
        const int32_t *weights = tile->weights + c / 4 * 16 * (tile->depth + 1);
        const ts_quad_scales *scales = (const ts_quad_scales *)(weights + 4 * together * tile->depth);
        for (int pixel = 0; pixel < tile->pixels; pixel++) {
            const int8_t *patch = tile->patches + pixel * tile->patch_step, *row = (const int8_t *)weights + c % 4 * 16;
            int32_t sum = 0;
            for (int block = 0; block < tile->depth; block++, patch += 16, row += 16 * together)
                for (int k = 0; k < 16; k++) sum += patch[k] * row[k];
            tile->out[0][pixel * tile->out_step + c] =
                (int8_t)ts_requantize((ts_form)tile->form, ts_wrapping_add(sum, scales->bias[c % 4]),
                                      scales->multiplier[c % 4], scales->addend[c % 4], scales->shift[c % 4]);
        }
    }
}

void ts_multiply_bytes_rectified(const ts_tile *tile) { multiply_bytes(tile, 4); }
void ts_multiply_bytes_signed(const ts_tile *tile) { multiply_bytes(tile, 4); }
void ts_multiply_bytes_any(const ts_tile *tile) { multiply_bytes(tile, 4); }
void ts_multiply_bytes_last1(const ts_tile *tile) { multiply_bytes(tile, 1); }
void ts_multiply_bytes_last2(const ts_tile *tile) { multiply_bytes(tile, 2); }
void ts_multiply_bytes_last3(const ts_tile *tile) { multiply_bytes(tile, 3); }
#endif
