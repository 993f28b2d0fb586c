/* Pooling over windows, and reductions over whole axes. */
#include "ts_scale.h"

static int32_t divide_rounded(int32_t sum, int count) { return (sum > 0 ? sum + count / 2 : sum - count / 2) / count; }

TS_INLINE ts_bytes max_of_window(const int8_t *const *rows, int height, int first, int end, int step) {
    ts_bytes largest = ts_bytes_of(-128);
    for (int row = 0; row < height; row++)
        for (int at = first; at < end; at += step) largest = ts_max_bytes(largest, ts_load_bytes(rows[row] + at));
    return largest;
}

TS_INLINE ts_bytes max_of_two(const int8_t *from, int step) {
    return ts_max_bytes(ts_load_bytes(from), ts_load_bytes(from + step));
}

void ts_max_pool(const void *parameters, const ts_call *call) {
    const ts_pool_parameters *p = parameters;
    const int channels = p->channels, height = p->kernel_height;
    int8_t *out = call->out;
    int x = p->first_x, pixels = p->out_width;
    if (height == 2 && p->kernel_width == 2 && p->stride_x == 2) {
        const int whole = p->in_width / 2;
        TS_EACH(TS_BYTES, 1, c, some, channels, {
            const int8_t *upper = call->in[0] + c, *lower = call->in[1] + c;
            for (int at = 0; at < whole * channels; at += channels, upper += 2 * channels, lower += 2 * channels)
                ts_store_bytes(out + at + c, ts_max_bytes(max_of_two(upper, channels), max_of_two(lower, channels)),
                               some);
        });
        x += 2 * whole, pixels -= whole, out += whole * channels;
    }
    for (; pixels; pixels--, x += p->stride_x, out += channels) {
        const int first = ts_max(x, 0) * channels, end = ts_min(x + p->kernel_width, p->in_width) * channels;
        TS_EACH(TS_BYTES, 1, c, some, channels,
                ts_store_bytes(out + c, max_of_window(call->in, height, first + c, end, channels), some));
    }
    if (p->clamp.size) ts_clamp_row(&p->clamp, call->out);
}

/* Adds `count` pixels, `step` bytes apart, to the totals of their `channels`, rounded up to fours. */
static void add_pixels(const int8_t *in, int count, int step, int32_t *totals, int channels) {
    for (int c = 0; c < channels; c += 4) {
        const int8_t *from = in + c;
#if TS_HELIUM
        ts_lanes total = ts_load_lanes(totals + c);
        for (int left = count; left; left--, from += step) total += ts_widen(from);
        ts_store_lanes(totals + c, total);
#else
        /* Made unsigned, 256 bytes can be added in each half of a word. */
        for (int done = 0; done < count; done += 256) {
            const int batch = ts_min(count - done, 256);
            uint32_t even = 0, odd = 0;
            for (int left = batch; left; left--, from += step) {
                const uint32_t word = ts_load_word(from) ^ 0x80808080;
                even += word & 0x00ff00ff, odd += ts_odd_unsigned(word);
            }
            totals[c] += (int32_t)(even & 0xffff) - 128 * batch, totals[c + 2] += (int32_t)(even >> 16) - 128 * batch;
            totals[c + 1] += (int32_t)(odd & 0xffff) - 128 * batch, totals[c + 3] += (int32_t)(odd >> 16) - 128 * batch;
        }
#endif
    }
}

static void fill_totals(int32_t *totals, int count, int32_t value) {
    for (int at = 0; at < ((count + 3) & ~3); at += TS_LANES) ts_store_lanes(totals + at, ts_lanes_of(value));
}

void ts_average_pool(const void *parameters, const ts_call *call) {
    const ts_pool_parameters *p = parameters;
    const int channels = p->channels, y = p->first_y + call->step * p->stride_y;
    const int first_row = ts_max(-y, 0), end_row = ts_min(p->kernel_height, p->in_height - y);
    int32_t *totals = call->scratch;
    int8_t *out = call->out;
    for (int pixel = 0, x = p->first_x; pixel < p->out_width; pixel++, x += p->stride_x) {
        const int first = ts_max(x, 0), width = ts_min(x + p->kernel_width, p->in_width) - first;
        fill_totals(totals, channels, 0);
        for (int row = first_row; row < end_row; row++)
            add_pixels(call->in[row] + first * channels, width, channels, totals, channels);
        for (int c = 0; c < channels; c++) *out++ = (int8_t)divide_rounded(totals[c], width * (end_row - first_row));
    }
    if (p->clamp.size) ts_clamp_row(&p->clamp, call->out);
}

static void reduce_row(const ts_reduce_parameters *p, const int8_t *in, int32_t *totals) {
    const int count = p->count, inner = p->inner;
    if (p->outer == 1 && p->reduction != TS_MAXIMUM) {
        add_pixels(in, count, inner, totals, inner);
        return;
    }
    for (int outer = 0; outer < p->outer; outer++, in += count * inner)
        for (int c = 0; c < inner; c++, totals++) {
            int32_t total = *totals;
            if (p->reduction == TS_MAXIMUM)
                for (int at = c; at < count * inner; at += inner) total = ts_max(total, in[at]);
            else
                for (int at = c; at < count * inner; at += inner) total += in[at];
            *totals = total;
        }
}

void ts_reduce(const void *parameters, const ts_call *call) {
    const ts_reduce_parameters *p = parameters;
    const int size = p->outer * p->inner, step = call->step % p->steps;
    int32_t *totals = p->steps > 1 ? (void *)call->out : call->scratch;
    int8_t *out = call->out;
    if (step == 0) fill_totals(totals, size, p->start);
    reduce_row(p, call->in[0], totals);
    if (step < p->steps - 1) return;
    if (p->reduction == TS_AVERAGE)
        for (int at = 0; at < size; at++) out[at] = (int8_t)divide_rounded(totals[at], p->count * p->steps);
    else
        for (int at = 0; at < size; at += TS_LANES) {
            const ts_lanes total = ts_load_lanes(totals + at);
            ts_store_low_bytes(out + at, p->reduction == TS_MEAN ? ts_requantize_by(TS_ANY, total, p->scale) : total,
                               size - at);
        }
    if (p->clamp.size) ts_clamp_row(&p->clamp, out);
}
