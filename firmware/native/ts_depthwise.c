/* Depthwise convolution: sliding 3x3 and 5x5 kernels, and a kernel of any size for each layout. */
#include "ts_scale.h"

/* ---- Sliding ---- */

#if !TS_DSP
void ts_slide_3x3(const ts_slide_call *call) {
    const ts_span *span = call->span;
    const int end = span->columns + span->after;
    int c = 0;
    for (const int32_t *w = call->weights; w != call->weights_end; w += 8, c++) {
        const ts_scale scale = {w[1], w[2], w[7] & 0xff};
        int32_t one_more = 0, two_more = 0; /* The sums that wait for so many columns. */
        int pixel = 0, wait = 2;
        for (int x = -span->before; x < end; x++) {
            int32_t top = (int16_t)call->padding, middle = top, bottom = top;
            if (x >= 0 && x < span->columns) {
                const int at = x * span->in_step + c;
                top = call->in[0][at], middle = call->in[1][at], bottom = call->in[2][at];
            }
            const int32_t sum = one_more + top * (int16_t)w[5] + middle * (w[5] >> 16) + bottom * (w[7] >> 16);
            one_more = two_more + top * (int16_t)w[4] + middle * (w[4] >> 16) + bottom * (w[6] >> 16);
            two_more = w[0] + top * (int16_t)w[3] + middle * (w[3] >> 16) + bottom * (int16_t)w[6];
            if (wait-- == 0) {
                call->out[pixel++ * span->out_step + c] = (int8_t)ts_requantize_by(TS_SIGNED, sum >> 1, scale);
                wait = span->advance - 1;
            }
        }
    }
}

/* Adds one row of one channel to the span's sums. */
static void add_row(const ts_slide_call *call, const int8_t *in, const int32_t weights[5]) {
    const ts_span *span = call->span;
    const int32_t a = weights[0], b = weights[1], c = weights[2], d = weights[3], e = weights[4];
    int32_t one = 0, two = 0, three = 0, four = 0, *sum = call->sums; /* By the columns that they have had. */
    int wait = 4;
    for (int x = -span->before, end = span->columns + span->after; x < end; x++) {
        const int32_t value = (unsigned)x < (unsigned)span->columns ? in[x * span->in_step] : (int16_t)call->padding;
        if (wait-- == 0) *sum++ += four + value * e, wait = span->advance - 1;
        four = three + value * d, three = two + value * c, two = one + value * b, one = value * a;
    }
}

void ts_slide_5x5(const ts_slide_call *call) {
    const ts_span *span = call->span;
    int c = 0;
    for (const int32_t *w = call->weights; w != call->weights_end; w += 16, c++) {
        const ts_scale scale = {w[11], w[12], w[15] & 0xff};
        const int32_t bottom[5] = {(int16_t)w[13], w[13] >> 16, (int16_t)w[14], w[14] >> 16, w[15] >> 16};
        for (int pixel = 0; pixel < span->pixels; pixel++) call->sums[pixel] = w[0];
        for (int row = 0; row < 4; row++) {
            int32_t weights[5];
            for (int tap = 0; tap < 5; tap++) weights[tap] = (int16_t)(w[1 + row / 2 * 5 + tap] >> row % 2 * 16);
            add_row(call, call->in[row] + c, weights);
        }
        add_row(call, call->in[4] + c, bottom);
        for (int pixel = 0; pixel < span->pixels; pixel++)
            call->out[pixel * span->out_step + c] = (int8_t)ts_requantize_by(TS_SIGNED, call->sums[pixel] >> 1, scale);
    }
}
#endif

void ts_depthwise_sliding(const void *parameters, const ts_call *call) {
    const ts_depthwise_parameters *p = parameters;
    ts_slide_call slide;
    slide.weights = p->weights, slide.weights_end = p->weights + (p->kernel_height == 3 ? 8 : 16) * p->channels;
    slide.sums = call->scratch;
    slide.padding = ts_low_halves((uint32_t)p->padding, (uint32_t)p->padding);
    for (const ts_span *span = p->spans; span != p->spans + p->span_count; span++) {
        for (int row = 0; row < p->kernel_height; row++) slide.in[row] = call->in[row] + span->in_offset;
        slide.out = call->out + span->out_offset;
        slide.span = span;
        span->slide(&slide);
    }
    if (p->clamp.size) ts_clamp_row(&p->clamp, call->out);
}

/* ---- Any size, as pairs: four channels at a time become a strip of [column][two rows][channel] ---- */

static void pair_rows(const int8_t *upper, const int8_t *lower, int step, uint32_t *to, int to_step, int columns) {
    for (; columns; columns--, upper += step, lower += step, to += to_step) {
        const uint32_t a = ts_load_word(upper), b = ts_load_word(lower);
        const uint32_t low = ts_low_halves(a, b), high = ts_high_halves(a, b);
        to[0] = ts_even_bytes(low), to[1] = ts_odd_bytes(low), to[2] = ts_even_bytes(high), to[3] = ts_odd_bytes(high);
    }
}

typedef struct {
    const uint32_t *strip;
    const int32_t *weights;
    int32_t *sums;
    int32_t pixels, depth, patch_step; /* The last two in fours of words. */
} ts_paired_strip;

#if TS_DSP
void ts_sum_paired_strip(const ts_paired_strip *strip);
#else
static void ts_sum_paired_strip(const ts_paired_strip *s) {
    for (int pixel = 0; pixel < s->pixels; pixel++)
        for (int c = 0; c < 4; c++) {
            const uint32_t *patch = s->strip + 4 * pixel * s->patch_step;
            uint32_t sum = 0;
            for (int at = c; at < 4 * s->depth; at += 4) sum = ts_dot_pair(patch[at], (uint32_t)s->weights[at], sum);
            s->sums[4 * pixel + c] = (int32_t)sum;
        }
}
#endif

void ts_depthwise_pairs(const void *parameters, const ts_call *call) {
    const ts_depthwise_parameters *p = parameters;
    const int height = p->kernel_height, pairs = (height + 1) / 2;
    const uint32_t padding = ts_low_halves((uint32_t)p->padding, (uint32_t)p->padding);
    uint32_t *const strip = call->scratch;
    ts_paired_strip s;
    s.strip = strip, s.sums = (int32_t *)strip + p->sums_offset / 4, s.depth = pairs * p->kernel_width;
    for (const ts_span *span = p->spans; span != p->spans + p->span_count; span++) {
        uint32_t *const inside = strip + 4 * pairs * span->before, *const after = inside + 4 * pairs * span->columns;
        for (int at = 0; at < 4 * pairs * span->before; at++) strip[at] = padding;
        for (int at = 0; at < 4 * pairs * span->after; at++) after[at] = padding;
        s.weights = p->weights, s.pixels = span->pixels, s.patch_step = pairs * span->advance;
        for (int c = 0; c < p->channels; c += 4) {
            const int at = span->in_offset + c;
            for (int row = 0; row < height; row += 2)
                pair_rows(call->in[row] + at, call->in[ts_min(row + 1, height - 1)] + at, span->in_step,
                          inside + 2 * row, 4 * pairs, span->columns);
            ts_sum_paired_strip(&s);
            const ts_quad_scales *scales = (const ts_quad_scales *)(s.weights + 4 * s.depth);
            ts_store_sums((ts_form)span->form, scales, s.sums, span->pixels, call->out + span->out_offset + c,
                          span->out_step, p->channels - c);
            s.weights = (const int32_t *)(scales + 1);
        }
    }
    if (p->clamp.size) ts_clamp_row(&p->clamp, call->out);
}

/* ---- Any size, as bytes: eight channels at a time each become a strip of [column][row], in which
 * a patch is one run of bytes ---- */

typedef struct {
    int32_t strip_bytes, kernel_height, columns, in_step, pixels, patch_step;
    int32_t *sums;
    int32_t channels, out_step, form; /* The first counts those still to come. */
} ts_strips;

#if TS_HELIUM
void ts_deal_bytes(const ts_strips *s, const int8_t *from, int8_t *to);
void ts_sum_strips(const ts_strips *s, const int8_t *strips, const int32_t *weights, int resume);
void ts_deal_three(const ts_strips *s, const int8_t *const *rows, int8_t *to, int offset);
/* Sums and stores four channels of at most sixteen taps, in a short form. The patch_step is 3 or 6. */
void ts_finish_strips(const ts_strips *s, const int8_t *strips, const int32_t *weights, int8_t *out);
#else
static void ts_deal_bytes(const ts_strips *s, const int8_t *from, int8_t *to) {
    for (int x = 0; x < s->columns; x++)
        for (int c = 0; c < 8; c++) to[c * s->strip_bytes + x * s->kernel_height] = from[x * s->in_step + c];
}

static void ts_sum_strips(const ts_strips *s, const int8_t *strips, const int32_t *weights, int resume) {
    for (int pixel = 0; pixel < s->pixels; pixel++)
        for (int c = 0; c < 4; c++) {
            const int8_t *patch = strips + c * s->strip_bytes + pixel * s->patch_step;
            int32_t sum = resume ? s->sums[4 * pixel + c] : 0;
            for (int k = 0; k < 16; k++) sum += patch[k] * ((const int8_t *)weights)[16 * c + k];
            s->sums[4 * pixel + c] = sum;
        }
}

static void ts_deal_three(const ts_strips *s, const int8_t *const *rows, int8_t *to, int offset) {
    for (int row = 0; row < 3; row++) ts_deal_bytes(s, rows[row] + offset, to + row);
}

static void ts_finish_strips(const ts_strips *s, const int8_t *strips, const int32_t *weights, int8_t *out) {
    ts_sum_strips(s, strips, weights, 0);
    ts_store_sums((ts_form)s->form, (const ts_quad_scales *)(weights + 16), s->sums, s->pixels, out, s->out_step,
                  s->channels);
}
#endif

/* One strip's last columns lie next to the following one's first. What is written past them is dealt over. */
static void pad_strips(int8_t *strips, int strip_bytes, int before, int after, int value) {
    const ts_bytes padding = ts_bytes_of(value);
    for (int at = 0; at < before; at += TS_BYTES) ts_store_bytes(strips + at, padding, TS_BYTES);
    for (int at = -after; at < before; at += TS_BYTES) {
        TS_UNROLL(8)
        for (int c = 1; c <= 8; c++)
            if (c < 8 || at < 0) ts_store_bytes(strips + c * strip_bytes + at, padding, TS_BYTES);
    }
}

void ts_depthwise_bytes(const void *parameters, const ts_call *call) {
    const ts_depthwise_parameters *p = parameters;
    const int height = p->kernel_height, taps = height * p->kernel_width, channels = p->channels;
    int8_t *const strips = call->scratch;
    ts_strips s;
    s.kernel_height = height, s.sums = (int32_t *)(void *)(strips + p->sums_offset);
    for (const ts_span *span = p->spans; span != p->spans + p->span_count; span++) {
        const int32_t *weights = p->weights;
        int8_t *const inside = strips + span->before * height, *const out = call->out + span->out_offset;
        s.strip_bytes = height * (span->before + span->columns + span->after);
        s.columns = span->columns, s.in_step = span->in_step;
        s.pixels = span->pixels, s.patch_step = height * span->advance;
        s.out_step = span->out_step, s.form = span->form;
        pad_strips(strips, s.strip_bytes, span->before * height, span->after * height, p->padding);
        if (height == 3 && taps <= 16 && span->advance <= 2 && span->form != TS_ANY && s.columns) {
            for (int c = 0; c < channels; c += 8, weights += 64) {
                ts_deal_three(&s, call->in, inside, span->in_offset + c);
                s.channels = channels - c;
                ts_finish_strips(&s, strips, weights, out + c);
                s.channels -= 4;
                if (s.channels <= 0) break;
                ts_finish_strips(&s, strips + 4 * s.strip_bytes, weights + 32, out + c + 4);
            }
            continue;
        }
        for (int c = 0; c < channels; c += 4) {
            for (int row = 0; c % 8 == 0 && s.columns && row < height; row++)
                ts_deal_bytes(&s, call->in[row] + span->in_offset + c, inside + row);
            for (int tap = 0; tap < taps; tap += 16, weights += 16)
                ts_sum_strips(&s, strips + c % 8 * s.strip_bytes + tap, weights, tap);
            const ts_quad_scales *scales = (const ts_quad_scales *)weights;
            ts_store_sums((ts_form)span->form, scales, s.sums, span->pixels, out + c, span->out_step, channels - c);
            weights = (const int32_t *)(scales + 1);
        }
    }
    if (p->clamp.size) ts_clamp_row(&p->clamp, call->out);
}
