/* Operators that work on each element, or each pixel, by itself. */
#include "ts_scale.h"

/* The image is the one row source with nothing readable after it. */
void ts_input(const void *parameters, const ts_call *call) {
    const ts_input_parameters *p = parameters;
    const int8_t *in = call->in[0];
    int8_t *out = call->out;
    const int channels = p->channels, size = p->width * channels;
    if (p->table) {
        for (int c = 0; c < channels; c++) {
            const int8_t *table = p->table + 256 * c, *from = in + p->sources[c];
            for (int at = 0; at < size; at += channels) out[at + c] = table[(uint8_t)from[at]];
        }
        return;
    }
    const int whole = size & ~(TS_BYTES - 1), flip = p->flip;
    const ts_bytes flips = ts_bytes_of(flip);
    TS_UNROLL(4)
    for (int at = 0; at < whole; at += TS_BYTES) ts_store_bytes(out + at, ts_load_bytes(in + at) ^ flips, TS_BYTES);
    for (int at = whole; at < size; at++) out[at] = (int8_t)(in[at] ^ flip);
}

void ts_lookup(const void *parameters, const ts_call *call) {
    const ts_lookup_parameters *p = parameters;
    const int8_t *table = p->table;
    const uint8_t *in = (const uint8_t *)call->in[0];
    int8_t *out = call->out;
    const int size = p->size;
#if TS_HELIUM
    TS_EACH(16, 1, at, some, size, ts_store_bytes(out + at, vldrbq_gather_offset_s8(table, vldrbq_u8(in + at)), some));
#else
    for (const uint8_t *end = in + (size & ~15); in != end; in += 16, out += 16) {
        TS_UNROLL(16)
        for (int at = 0; at < 16; at++) out[at] = table[in[at]];
    }
    for (int at = 0; at < (size & 15); at++) out[at] = table[in[at]];
#endif
}

/* ---- Two operands ---- */

typedef enum { ADD_LINEAR_22, ADD_LINEAR, ADD, MULTIPLY_SHORT, MULTIPLY, PRELU } operation;

TS_INLINE ts_lanes rescale_operand(ts_lanes x, ts_scale scale) {
    return ts_rescale(x * (1 << 20), ts_lanes_of(scale.multiplier), ts_lanes_of(scale.shift));
}

TS_INLINE ts_lanes either(ts_lanes test, int32_t if_negative, int32_t otherwise) {
    return ts_if_negative(test, ts_lanes_of(if_negative), ts_lanes_of(otherwise));
}

TS_INLINE ts_lanes combine(operation op, const ts_binary_parameters *p, ts_lanes a, ts_lanes b) {
    if (op == ADD_LINEAR_22 || op == ADD_LINEAR) {
        const ts_lanes sum = ts_add_product(ts_lanes_of(p->out.addend), a, p->a.multiplier);
        return ts_narrow(ts_add_product(sum, b, p->b.multiplier), ts_lanes_of(op == ADD_LINEAR ? p->out.shift : 22));
    }
    a = a - p->a_zero, b = b - p->b_zero;
    if (op == ADD) {
        const ts_lanes sum = ts_add_product(rescale_operand(a, p->a), rescale_operand(b, p->b), p->b.addend);
        return ts_requantize_by(TS_ANY, sum, p->out);
    }
    if (op == PRELU)
        return ts_requantize(TS_ANY, ts_if_negative(a, a * b, a), either(a, p->out.multiplier, p->a.multiplier),
                             ts_lanes_of(p->out.addend), either(a, p->out.shift, p->a.shift));
    return ts_requantize_by(op == MULTIPLY_SHORT ? TS_SIGNED : TS_ANY, a * b, p->out);
}

#if TS_DSP && !TS_HELIUM
/* Two values of each operand lose their zero points at once. */
TS_INLINE void multiply_two(const ts_binary_parameters *p, uint32_t a, uint32_t b, int8_t *out) {
    b = TS_OP("sadd16 %0, %1, %1", "r"(b));
    TS_UNROLL(2)
    for (int half = 0; half < 2; half++) {
        const int32_t doubled =
            (int32_t)(half ? TS_OP("smultt %0, %1, %2", "r"(a), "r"(b)) : TS_OP("smulbb %0, %1, %2", "r"(a), "r"(b)));
        const uint32_t high = TS_OP("smmlar %0, %1, %2, %3", "r"(doubled), "r"(p->out.multiplier), "r"(p->out.addend));
        out[2 * half] = (int8_t)ts_narrow((int32_t)high + (doubled >> 31), p->out.shift);
    }
}

TS_INLINE void multiply_four(const ts_binary_parameters *p, const int8_t *a, const int8_t *b, int8_t *out) {
    const uint32_t x = ts_load_word(a), x_offset = ts_low_halves((uint32_t)-p->a_zero, (uint32_t)-p->a_zero);
    const uint32_t y = ts_load_word(b), y_offset = ts_low_halves((uint32_t)-p->b_zero, (uint32_t)-p->b_zero);
    multiply_two(p, TS_OP("sxtab16 %0, %1, %2", "r"(x_offset), "r"(x)),
                 TS_OP("sxtab16 %0, %1, %2", "r"(y_offset), "r"(y)), out);
    multiply_two(p, TS_OP("sxtab16 %0, %1, %2, ror #8", "r"(x_offset), "r"(x)),
                 TS_OP("sxtab16 %0, %1, %2, ror #8", "r"(y_offset), "r"(y)), out + 1);
}
#endif

TS_INLINE void combine_rows(operation op, const ts_binary_parameters *parameters, const ts_call *call) {
    /* A copy, field by field, tells the compiler that stores to the row cannot change it. */
    ts_binary_parameters p;
    p.a_zero = parameters->a_zero, p.b_zero = parameters->b_zero;
    p.a = parameters->a, p.b = parameters->b, p.out = parameters->out;
    for (int done = 0, chunk = 0; done < parameters->size; done += parameters->chunk, chunk++) {
        const int8_t *a = call->in[0] + chunk * parameters->a_step, *b = call->in[1] + chunk * parameters->b_step;
        int8_t *out = call->out + done;
        int left = ts_min(parameters->chunk, parameters->size - done);
#define COMBINE(at, some) ts_store_low_bytes(out + (at), combine(op, &p, ts_widen(a + (at)), ts_widen(b + (at))), some)
#if TS_DSP && !TS_HELIUM
        if (op == MULTIPLY_SHORT)
            for (; left >= 8; left -= 8, a += 8, b += 8, out += 8)
                multiply_four(&p, a, b, out), multiply_four(&p, a + 4, b + 4, out + 4);
#endif
        if (op == ADD_LINEAR_22 || op == ADD_LINEAR || op == MULTIPLY_SHORT)
            for (; left >= 8; left -= 8, a += 8, b += 8, out += 8) {
                TS_UNROLL(8)
                for (int at = 0; at < 8; at += TS_LANES) COMBINE(at, TS_LANES);
            }
        for (; left > 0; left -= TS_LANES, a += TS_LANES, b += TS_LANES, out += TS_LANES) COMBINE(0, left);
#undef COMBINE
    }
    if (parameters->clamp.size) ts_clamp_row(&parameters->clamp, call->out);
}

/* A constant shift is part of the saturating instruction. */
void ts_add_linear(const void *parameters, const ts_call *call) {
    if (((const ts_binary_parameters *)parameters)->out.shift == 22) combine_rows(ADD_LINEAR_22, parameters, call);
    else combine_rows(ADD_LINEAR, parameters, call);
}

void ts_add(const void *parameters, const ts_call *call) { combine_rows(ADD, parameters, call); }
void ts_prelu(const void *parameters, const ts_call *call) { combine_rows(PRELU, parameters, call); }

void ts_multiply_rows(const void *parameters, const ts_call *call) {
    if (((const ts_binary_parameters *)parameters)->form == TS_ANY) combine_rows(MULTIPLY, parameters, call);
    else combine_rows(MULTIPLY_SHORT, parameters, call);
}

/* ---- Softmax ---- */

static int32_t multiply_q31(int32_t a, int32_t b) { return (int32_t)(((int64_t)a * b + (1 << 30)) >> 31); }

static int32_t shift_saturated(int32_t x, int shift) {
    const int64_t wide = (int64_t)x * (1 << shift);
    return wide > INT32_MAX ? INT32_MAX : wide < INT32_MIN ? INT32_MIN : (int32_t)wide;
}

/* 1 / (1 + x) for x in [0, 1), both Q0.31: three Newton steps in Q2.29, from 48/17 - 32/17 * half. */
static int32_t reciprocal(uint32_t x) {
    const int32_t half = (int32_t)((x + 0x80000000u) >> 1);
    int32_t guess = 1515870810 + multiply_q31(half, -1010580540);
    for (int step = 0; step < 3; step++)
        guess += shift_saturated(multiply_q31(guess, (1 << 29) - multiply_q31(half, guess)), 2);
    return shift_saturated(guess, 1);
}

void ts_softmax(const void *parameters, const ts_call *call) {
    const ts_softmax_parameters *p = parameters;
    const int8_t *in = call->in[0];
    int8_t *out = call->out;
    const int channels = p->channels;
    for (int x = 0; x < p->width; x++, in += channels, out += channels) {
        int largest = -128, shift = 35;
        uint32_t total = 0; /* Q12.19 */
        for (int c = 0; c < channels; c++) largest = ts_max(largest, in[c]);
        for (int c = 0; c < channels; c++) total += ((uint32_t)p->exponentials[largest - in[c]] + 2048) >> 12;
        while (total < 0x80000000u) total <<= 1, shift--;
        const int32_t scale = reciprocal(total - 0x80000000u);
        for (int c = 0; c < channels; c++) {
            const int32_t share = multiply_q31(scale, p->exponentials[largest - in[c]]);
            out[c] = (int8_t)ts_min((shift > 31 ? 0 : ((share >> (shift - 1)) + 1) >> 1) - 128, 127);
        }
    }
}
