/* From int32 sums to int8, with the very bytes of TFLite's double rounding. */
#ifndef TS_SCALE_H
#define TS_SCALE_H

#include "ts_kernels.h"
#include "ts_simd.h"

TS_INLINE ts_lanes ts_requantize(ts_form form, ts_lanes x, ts_lanes multiplier, ts_lanes addend, ts_lanes shift) {
    if (form == TS_ANY) return ts_narrow(ts_rescale(x, multiplier, shift) + addend, ts_lanes_of(0));
    const ts_lanes scaled = ts_multiply_high(x, multiplier, addend);
    return ts_narrow(form == TS_SIGNED ? ts_add_sign(scaled, x) : scaled, shift);
}

TS_INLINE ts_lanes ts_requantize_by(ts_form form, ts_lanes x, ts_scale scale) {
    return ts_requantize(form, x, ts_lanes_of(scale.multiplier), ts_lanes_of(scale.addend), ts_lanes_of(scale.shift));
}

/* Four channels' biases and scales. They follow those channels' weights. */
typedef struct {
    int32_t bias[4], multiplier[4], addend[4], shift[4];
} ts_quad_scales;

/* Requantises sums[pixels][4] and stores the first `channels` of each pixel, `step` bytes apart. */
void ts_store_sums(ts_form form, const ts_quad_scales *scales, const int32_t *sums, int pixels, int8_t *out, int step,
                   int channels);

/* Kernels saturate to int8. This applies a narrower activation range to a finished row. */
void ts_clamp_row(const ts_clamp *clamp, int8_t *row);

#endif
