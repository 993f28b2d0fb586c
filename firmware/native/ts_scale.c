#include "ts_scale.h"

TS_INLINE void store_lanes(ts_form form, const ts_quad_scales *scales, int lane, const int32_t *sums, int pixels,
                           int8_t *out, int step, int some) {
    const ts_lanes bias = ts_load_lanes(scales->bias + lane), multiplier = ts_load_lanes(scales->multiplier + lane);
    const ts_lanes addend = ts_load_lanes(scales->addend + lane), shift = ts_load_lanes(scales->shift + lane);
    sums += lane, out += lane;
    do {
        const ts_lanes sum = ts_wrapping_add(bias, ts_load_lanes(sums));
        ts_store_low_bytes(out, ts_requantize(form, sum, multiplier, addend, shift), some);
        sums += 4, out += step;
    } while (--pixels);
}

TS_INLINE void store_quad(ts_form form, const ts_quad_scales *scales, const int32_t *sums, int pixels, int8_t *out,
                          int step, int channels) {
    if (TS_LANES == 4 && channels >= 4) store_lanes(form, scales, 0, sums, pixels, out, step, 4);
    else if (TS_LANES == 4) store_lanes(form, scales, 0, sums, pixels, out, step, channels);
    else
        for (int lane = 0; lane < ts_min(channels, 4); lane++)
            store_lanes(form, scales, lane, sums, pixels, out, step, 1);
}

void ts_store_sums(ts_form form, const ts_quad_scales *scales, const int32_t *sums, int pixels, int8_t *out, int step,
                   int channels) {
    if (form == TS_RECTIFIED) store_quad(TS_RECTIFIED, scales, sums, pixels, out, step, channels);
    else if (form == TS_SIGNED) store_quad(TS_SIGNED, scales, sums, pixels, out, step, channels);
    else store_quad(TS_ANY, scales, sums, pixels, out, step, channels);
}

/* The row may be the caller's output, which has no readable bytes after it. */
void ts_clamp_row(const ts_clamp *clamp, int8_t *row) {
    const int size = clamp->size, whole = size & ~(TS_BYTES - 1);
    const ts_bytes low = ts_bytes_of(clamp->low), high = ts_bytes_of(clamp->high);
    for (int at = 0; at < whole; at += TS_BYTES)
        ts_store_bytes(row + at, ts_min_bytes(ts_max_bytes(ts_load_bytes(row + at), low), high), TS_BYTES);
    for (int at = whole; at < size; at++) row[at] = (int8_t)ts_min(ts_max(row[at], clamp->low), clamp->high);
}
