/* Bilinear resizing, the arg-max, and the two fused. Between two input columns the result is a straight
 * line in 20 fractional bits, so each output pixel costs one addition and its rounding. */
#include "ts_scale.h"

/* Ties go away from zero. */
TS_INLINE ts_lanes rounded(ts_lanes value) { return ts_round_20(value + (value >> 31)); }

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
