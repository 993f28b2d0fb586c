/* Bilinear resizing, the arg-max, and the two fused. Between two input columns the result is a straight
 * line in 20 fractional bits, so each output pixel costs one addition and its rounding. */
#include "ts_scale.h"

/* Ties go away from zero. */
TS_INLINE ts_lanes rounded(ts_lanes value) { return ts_round_20(ts_add_sign(value, value)); }

TS_INLINE ts_lanes blend(const int8_t *upper, const int8_t *lower, int at, int32_t fraction) {
    return ts_add_product(ts_widen(upper + at) * (1024 - fraction), ts_widen(lower + at), fraction);
}

/* Resizes `vectors` (1 or 2) times TS_LANES channels of the row. */
TS_INLINE void resize_channels(const ts_resize_parameters *p, const ts_call *call, int c, int vectors, int some) {
    const int8_t *upper = call->in[0] + c, *lower = call->in[1] + c;
    const int32_t down = p->row_fractions[call->step], step = p->fraction_step, channels = p->channels;
    int8_t *out = call->out + c;
    const ts_interval *interval = p->intervals, *const end = interval + p->interval_count;
    do {
        ts_lanes value[2], slope[2];
        TS_UNROLL(2)
        for (int v = 0; v < vectors; v++) {
            const ts_lanes left = blend(upper + v * TS_LANES, lower + v * TS_LANES, interval->left, down);
            const ts_lanes rise = blend(upper + v * TS_LANES, lower + v * TS_LANES, interval->right, down) - left;
            value[v] = ts_add_product(left * 1024, rise, interval->fraction);
            slope[v] = rise * step;
        }
        int pixels = interval->pixels;
        do {
            TS_UNROLL(2)
            for (int v = 0; v < vectors; v++) {
                ts_store_low_bytes(out + v * TS_LANES, rounded(value[v]), some);
                value[v] += slope[v];
            }
            out += channels;
        } while (--pixels);
    } while (++interval != end);
}

void ts_resize(const void *parameters, const ts_call *call) {
    const ts_resize_parameters *p = parameters;
    int c = 0;
    for (; c + 2 * TS_LANES <= p->channels; c += 2 * TS_LANES) resize_channels(p, call, c, 2, TS_LANES);
    for (; c < p->channels; c += TS_LANES) resize_channels(p, call, c, 1, p->channels - c);
}

/* Resizes one channel into consecutive bytes. It may write three bytes more. */
static void resize_line(const ts_resize_parameters *p, const int8_t *upper, const int8_t *lower, int32_t down,
                        int8_t *line) {
    const int32_t up = 1024 - down, step = p->fraction_step;
    const ts_lanes numbers = ts_lane_numbers();
    const ts_interval *interval = p->intervals, *const end = interval + p->interval_count;
    do {
        const int32_t left = upper[interval->left] * up + lower[interval->left] * down;
        const int32_t rise = upper[interval->right] * up + lower[interval->right] * down - left, slope = rise * step;
        ts_lanes value = ts_add_product(ts_lanes_of(left * 1024 + rise * interval->fraction), numbers, slope);
        int8_t *to = line;
        line += interval->pixels;
        do {
            TS_UNROLL(2)
            for (int twice = 0; twice < (TS_LANES == 1 ? 2 : 1); twice++, to += TS_LANES) {
                ts_store_low_bytes(to, rounded(value), TS_LANES);
                value = value + slope * TS_LANES;
            }
        } while (to < line);
    } while (++interval != end);
}

void ts_resize_argmax(const void *parameters, const ts_call *call) {
    const ts_resize_parameters *p = parameters;
    const int width = p->width, pitch = (width + 19) & ~15, alone = p->channels == 1;
    const int32_t down = p->row_fractions[call->step];
    int8_t *const line = call->scratch, *const best = line + pitch, *const ids = best + pitch, *const out = call->out;
    for (int at = 0; at < width; at += TS_BYTES) {
        ts_store_bytes(ids + at, ts_bytes_of(0), TS_BYTES);
        if (alone) ts_store_bytes(best + at, ts_bytes_of(p->threshold), TS_BYTES);
    }
    if (!alone) resize_line(p, call->in[0], call->in[1], down, best);
    for (int c = !alone; c < p->channels; c++) {
        const ts_bytes id = ts_bytes_of(c + alone);
        resize_line(p, call->in[0] + c, call->in[1] + c, down, line);
        for (int at = 0; at < width; at += TS_BYTES) {
            const ts_bytes old = ts_load_bytes(best + at), challenger = ts_load_bytes(line + at);
            ts_store_bytes(ids + at, ts_pick(old, challenger, ts_load_bytes(ids + at), id), TS_BYTES);
            ts_store_bytes(best + at, ts_max_bytes(old, challenger), TS_BYTES);
        }
    }
    TS_EACH(TS_BYTES, 1, at, some, width, ts_store_bytes(out + at, ts_load_bytes(ids + at), some));
}

/* ---- In 16ths: values are unsigned, with 8 fractional bits, two to a word. The words are added and multiplied
 * whole, which is right wherever the lower half's result is in range. ---- */

#define BOTH(x) ((uint32_t)(x)*0x00010001u)
#define SIGNS 0x80808080u

typedef struct {
    uint32_t even, odd;
} four_values;

/* Four channels, between the two rows, with 4 fractional bits. */
TS_INLINE four_values blend_four(const int8_t *upper, const int8_t *lower, uint32_t down) {
    const uint32_t a = ts_load_word(upper) ^ SIGNS, b = ts_load_word(lower) ^ SIGNS, up = 16 - down;
    const four_values blended = {(a & 0x00ff00ff) * up + (b & 0x00ff00ff) * down,
                                 ts_odd_unsigned(a) * up + ts_odd_unsigned(b) * down};
    return blended;
}

/* The values come with 127 added. One more, unless they stand for negative ones, takes ties away from zero. */
TS_INLINE uint32_t round_four(uint32_t even, uint32_t odd) {
    return ts_upper_bytes(ts_add_top_bits(even), ts_add_top_bits(odd));
}

TS_INLINE void resize_four(const ts_resize_parameters *p, const ts_call *call, int c, int some) {
    const int8_t *upper = call->in[0] + c, *lower = call->in[1] + c;
    const uint32_t down = (uint32_t)p->row_fractions[call->step], step = (uint32_t)p->fraction_step;
    const int channels = p->channels;
    int8_t *out = call->out + c;
    const ts_interval *interval = p->intervals, *const end = interval + p->interval_count;
    four_values right = blend_four(upper + interval->left, lower + interval->left, down);
    do {
        const four_values left = right;
        right = blend_four(upper + interval->right, lower + interval->right, down);
        const four_values rise = {right.even - left.even, right.odd - left.odd};
        uint32_t even = 16 * left.even + BOTH(127) + rise.even * (uint32_t)interval->fraction;
        uint32_t odd = 16 * left.odd + BOTH(127) + rise.odd * (uint32_t)interval->fraction;
        int pixels = interval->pixels;
        do {
            ts_store_word(out, round_four(even, odd) ^ SIGNS, some);
            even += rise.even * step, odd += rise.odd * step, out += channels;
        } while (--pixels);
    } while (++interval != end);
}

void ts_resize_pairs(const void *parameters, const ts_call *call) {
    const ts_resize_parameters *p = parameters;
    TS_EACH(4, 1, c, some, p->channels, resize_four(p, call, c, some));
}

/* Four pixels go through the classes together, so that the best so far stay in registers. */
void ts_resize_argmax_pairs(const void *parameters, const ts_call *call) {
    const ts_resize_parameters *p = parameters;
    const int8_t *upper = call->in[0], *lower = call->in[1];
    const int channels = p->channels, size = p->in_width * channels;
    const uint32_t down = (uint32_t)p->row_fractions[call->step], step = BOTH(p->fraction_step);
    uint16_t *const blended = call->scratch;
    for (int at = 0; at < size; at += 4) {
        const four_values four = blend_four(upper + at, lower + at, down);
        ts_store_word((int8_t *)(blended + at), ts_low_halves(four.even, four.odd), 4);
        ts_store_word((int8_t *)(blended + at + 2), ts_high_halves(four.even, four.odd), 4);
    }
    const uint32_t first_id = channels == 1 ? 0x01010101 : 0, to_beat = first_id * (uint32_t)(p->threshold + 128);
    int8_t *out = call->out;
    const ts_interval *interval = p->intervals, *const end = interval + p->interval_count;
    do {
        const uint16_t *left = blended + interval->left,
                       *right = blended + interval->right, *const last = left + channels;
        const uint32_t fractions = BOTH(interval->fraction) + (step << 17);
        uint32_t best = to_beat, ids = 0, id = first_id;
        do {
            const uint32_t start = *left++, rise = *right++ - start;
            const uint32_t even = ts_multiply_add(rise, fractions, ts_multiply_add(start, BOTH(16), BOTH(127)));
            ts_keep_greater(&best, &ids, round_four(even, ts_multiply_add(rise, step, even)), id);
            id += 0x01010101;
        } while (left != last);
        ts_store_word(out, ids, interval->pixels);
        out += interval->pixels;
    } while (++interval != end);
}

void ts_argmax(const void *parameters, const ts_call *call) {
    const ts_argmax_parameters *p = parameters;
    const int8_t *in = call->in[0];
    int8_t *out = call->out;
    const int width = p->width, channels = p->channels, threshold = p->threshold, id_bytes = p->id_bytes;
    if (id_bytes == 1 && channels == 1) {
        for (int x = 0; x < width; x++) out[x] = (int8_t)((uint32_t)(threshold - in[x]) >> 31);
    } else if (id_bytes == 1 && channels == 2) {
        for (int x = 0; x < width; x++, in += 2) out[x] = (int8_t)((uint32_t)(in[0] - in[1]) >> 31);
    } else {
        for (int x = 0; x < width; x++, in += channels, out += id_bytes) {
            int32_t best = in[0], id = 0;
            for (int c = 1; c < channels; c++)
                if (in[c] > best) best = in[c], id = c;
            if (id_bytes == 1) *out = (int8_t)id;
            else TS_MOVE(out, &id, 4);
        }
    }
}
