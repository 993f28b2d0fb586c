/* Bilinear resizing and the arg-max at once, with a pixel in each lane.
 *
 * The two input rows are blended into the scratch, from which each pixel gathers its two columns. A class's key is
 * 256 * its value + its rank, and ranks fall from 255, so the greatest key names the first maximum. */
#include "ts_kernels.h"
#include "ts_simd.h"

/* A lone channel is class 1, against a class 0 that is always at the threshold. */
TS_INLINE int first_rank(const ts_mask_parameters *p) { return p->channels == 1 ? 254 : 255; }
TS_INLINE int key_to_beat(const ts_mask_parameters *p) { return 256 * (p->channels == 1 ? p->threshold : -128) + 255; }

#if TS_HELIUM
#define MASK_KERNEL(bits, lanes, fraction_bits, load, gather)                                                          \
    void ts_mask_##bits(const void *parameters, const ts_call *call) {                                                 \
        typedef int##bits##x##lanes##_t vector;                                                                        \
        const ts_mask_parameters *p = parameters;                                                                      \
        const int8_t *upper = call->in[0], *lower = call->in[1];                                                       \
        const int channels = p->channels, size = p->in_width * channels, first = first_rank(p);                        \
        const int##bits##_t down = p->row_fractions[call->step], up = (int##bits##_t)((1 << fraction_bits) - down);    \
        int##bits##_t *const blended = call->scratch;                                                                  \
        for (int at = 0; at < size; at += lanes)                                                                       \
            vst1q_s##bits(blended + at, vmlaq_n_s##bits(vmulq_n_s##bits(vldrbq_s##bits(upper + at), up),               \
                                                        vldrbq_s##bits(lower + at), down));                            \
        const uint##bits##_t *lefts = p->lefts;                                                                        \
        const int##bits##_t *fractions = p->fractions;                                                                 \
        const vector to_beat = vdupq_n_s##bits((int##bits##_t)key_to_beat(p)), places = vdupq_n_s##bits(256);          \
        int8_t *out = call->out;                                                                                       \
        for (int left = p->width; left > 0; left -= lanes, lefts += lanes, fractions += lanes, out += lanes) {         \
            const uint##bits##x##lanes##_t here = load##_u##bits(lefts), next = here + (uint##bits##_t)channels;       \
            const vector share = load##_s##bits(fractions), rest = (1 << fraction_bits) - share;                       \
            const int##bits##_t *values = blended;                                                                     \
            vector best = to_beat;                                                                                     \
            int rank = first;                                                                                          \
            do {                                                                                                       \
                vector x = gather(values, here) * rest + gather(values, next) * share;                                 \
                x = vqdmlahq_n_s##bits(x, x, 1); /* 1 less if negative, so that ties go away from zero. */             \
                x = vmlasq_n_s##bits(vrshrq_n_s##bits(x, 2 * fraction_bits), places, (int##bits##_t)rank--);           \
                best = vmaxq_s##bits(best, x);                                                                         \
            } while (++values != blended + channels);                                                                  \
            vstrbq_p_s##bits(out, ~best, vctp##bits##q((uint32_t)left));                                               \
        }                                                                                                              \
    }

MASK_KERNEL(16, 8, 4, vldrhq, vldrhq_gather_shifted_offset_s16)
MASK_KERNEL(32, 4, 10, vldrwq, vldrwq_gather_shifted_offset_s32)
#else
TS_INLINE int32_t entry(const void *table, int bits, int x) {
    return bits == 16 ? ((const uint16_t *)table)[x] : ((const int32_t *)table)[x];
}

static void mask_row(const ts_mask_parameters *p, const ts_call *call, int bits, int fraction_bits) {
    const int8_t *upper = call->in[0], *lower = call->in[1];
    const int32_t one = 1 << fraction_bits, down = p->row_fractions[call->step], up = one - down;
    for (int x = 0; x < p->width; x++) {
        const int32_t here = entry(p->lefts, bits, x), share = entry(p->fractions, bits, x);
        const int32_t next = share ? here + p->channels : here;
        int best = key_to_beat(p);
        for (int c = 0; c < p->channels; c++) {
            const int32_t value = (upper[here + c] * up + lower[here + c] * down) * (one - share) +
                                  (upper[next + c] * up + lower[next + c] * down) * share;
            best = ts_max(best, 256 * ((value - (value < 0) + one * one / 2) >> 2 * fraction_bits) + first_rank(p) - c);
        }
        call->out[x] = (int8_t)~best;
    }
}

void ts_mask_16(const void *parameters, const ts_call *call) { mask_row(parameters, call, 16, 4); }
void ts_mask_32(const void *parameters, const ts_call *call) { mask_row(parameters, call, 32, 10); }
#endif
