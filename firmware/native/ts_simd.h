/* The primitives that differ by core. Kernels are written once on top of these.
 *
 * ts_bytes holds TS_BYTES int8 values, and ts_lanes holds TS_LANES int32 values. A load always reads
 * a whole vector: the planner leaves 16 readable bytes after every row. A store writes what it is told. */
#ifndef TS_SIMD_H
#define TS_SIMD_H

#include <stdint.h>
#include <string.h>

#include "ts_core.h"

#if TS_HELIUM
#include <arm_mve.h>
#endif

/* Without optimisation, each inlined copy would keep stack of its own: 16 KiB for one kernel. */
#if defined(__GNUC__) && defined(__OPTIMIZE__)
#define TS_INLINE static inline __attribute__((always_inline))
#else
#define TS_INLINE static inline
#endif

#ifdef __GNUC__
#define TS_MOVE __builtin_memcpy
#else
#define TS_MOVE memcpy
#endif

#if defined(__GNUC__) && !defined(__OPTIMIZE_SIZE__)
#define TS_PRAGMA(text) _Pragma(#text)
#define TS_UNROLL(times) TS_PRAGMA(GCC unroll times)
#else
#define TS_UNROLL(times)
#endif

TS_INLINE int ts_min(int a, int b) { return a < b ? a : b; }
TS_INLINE int ts_max(int a, int b) { return a > b ? a : b; }

TS_INLINE uint32_t ts_load_word(const void *from) {
    uint32_t word;
    TS_MOVE(&word, from, 4);
    return word;
}

/* The first `count` bytes of the word, and at most four. */
TS_INLINE void ts_store_word(int8_t *to, uint32_t word, int count) {
    if (count >= 4) {
        TS_MOVE(to, &word, 4);
        return;
    }
    to[0] = (int8_t)word;
    if (count > 1) to[1] = (int8_t)(word >> 8);
    if (count > 2) to[2] = (int8_t)(word >> 16);
}

/* ---- Pairs: two int16 values in a word ---- */

#if TS_DSP
#define TS_OP(text, ...)                                                                                               \
    __extension__({                                                                                                    \
        uint32_t r_;                                                                                                   \
        __asm__(text : "=r"(r_) : __VA_ARGS__);                                                                        \
        r_;                                                                                                            \
    })
TS_INLINE uint32_t ts_even_bytes(uint32_t x) { return TS_OP("sxtb16 %0, %1", "r"(x)); }
TS_INLINE uint32_t ts_odd_bytes(uint32_t x) { return TS_OP("sxtb16 %0, %1, ror #8", "r"(x)); }
TS_INLINE uint32_t ts_low_halves(uint32_t a, uint32_t b) { return TS_OP("pkhbt %0, %1, %2, lsl #16", "r"(a), "r"(b)); }
TS_INLINE uint32_t ts_high_halves(uint32_t a, uint32_t b) { return TS_OP("pkhtb %0, %2, %1, asr #16", "r"(a), "r"(b)); }
TS_INLINE uint32_t ts_dot_pair(uint32_t a, uint32_t b, uint32_t sum) {
    return TS_OP("smlad %0, %1, %2, %3", "r"(a), "r"(b), "r"(sum));
}
TS_INLINE uint32_t ts_multiply_add(uint32_t a, uint32_t b, uint32_t sum) {
    return TS_OP("mla %0, %1, %2, %3", "r"(a), "r"(b), "r"(sum));
}
TS_INLINE uint32_t ts_odd_unsigned(uint32_t x) { return TS_OP("uxtb16 %0, %1, ror #8", "r"(x)); }
/* Each half, plus its own top bit. */
TS_INLINE uint32_t ts_add_top_bits(uint32_t x) { return x + (TS_OP("and %0, %1, #0x80008000", "r"(x)) >> 15); }
/* The upper bytes of the four halves, taken from each word in turn. */
TS_INLINE uint32_t ts_upper_bytes(uint32_t even, uint32_t odd) {
    return TS_OP("uxtab16 %0, %1, %2, ror #8", "r"(odd & 0xff00ff00), "r"(even));
}
/* For each unsigned byte of `challenger` above that of `best`, takes it, and the byte of `id` into `ids`. */
TS_INLINE void ts_keep_greater(uint32_t *best, uint32_t *ids, uint32_t challenger, uint32_t id) {
    uint32_t unused;
    __asm__("usub8 %2, %0, %3\n\tsel %0, %0, %3\n\tsel %1, %1, %4"
            : "+&r"(*best), "+&r"(*ids), "=&r"(unused)
            : "r"(challenger), "r"(id)
            : "cc");
}
#else
TS_INLINE uint32_t ts_low_halves(uint32_t a, uint32_t b) { return (a & 0xffff) | b << 16; }
TS_INLINE uint32_t ts_high_halves(uint32_t a, uint32_t b) { return a >> 16 | (b & 0xffff0000); }
TS_INLINE uint32_t ts_even_bytes(uint32_t x) { return ts_low_halves((uint32_t)(int8_t)x, (uint32_t)(int8_t)(x >> 16)); }
TS_INLINE uint32_t ts_odd_bytes(uint32_t x) { return ts_even_bytes(x >> 8); }
TS_INLINE uint32_t ts_dot_pair(uint32_t a, uint32_t b, uint32_t sum) {
    return sum + (uint32_t)((int16_t)a * (int16_t)b) + (uint32_t)((int16_t)(a >> 16) * (int16_t)(b >> 16));
}
TS_INLINE uint32_t ts_multiply_add(uint32_t a, uint32_t b, uint32_t sum) { return a * b + sum; }
TS_INLINE uint32_t ts_odd_unsigned(uint32_t x) { return x >> 8 & 0x00ff00ff; }
TS_INLINE uint32_t ts_add_top_bits(uint32_t x) { return x + (x >> 15 & 0x00010001); }
TS_INLINE uint32_t ts_upper_bytes(uint32_t even, uint32_t odd) { return (odd & 0xff00ff00) | ts_odd_unsigned(even); }
TS_INLINE void ts_keep_greater(uint32_t *best, uint32_t *ids, uint32_t challenger, uint32_t id) {
    /* The top bit of each byte of `low` compares the lower seven bits. */
    const uint32_t low = (*best | 0x80808080) - (challenger & 0x7f7f7f7f), differs = *best ^ challenger;
    const uint32_t wins = (((differs & challenger) | ~(differs | low)) >> 7 & 0x01010101) * 255;
    *best ^= differs & wins, *ids ^= (*ids ^ id) & wins;
}
#endif

/* ---- Bytes ---- */

#if TS_HELIUM
#define TS_BYTES 16
typedef int8x16_t ts_bytes;
TS_INLINE ts_bytes ts_bytes_of(int value) { return vdupq_n_s8((int8_t)value); }
TS_INLINE ts_bytes ts_load_bytes(const int8_t *from) { return vldrbq_s8(from); }
TS_INLINE void ts_store_bytes(int8_t *to, ts_bytes x, int count) {
    if (count >= TS_BYTES) vstrbq_s8(to, x);
    else vstrbq_p_s8(to, x, vctp8q((uint32_t)count));
}
/* For each byte, a >= b ? x : y. */
TS_INLINE ts_bytes ts_pick(ts_bytes a, ts_bytes b, ts_bytes x, ts_bytes y) { return vpselq_s8(x, y, vcmpgeq_s8(a, b)); }
TS_INLINE ts_bytes ts_max_bytes(ts_bytes a, ts_bytes b) { return vmaxq_s8(a, b); }
TS_INLINE ts_bytes ts_min_bytes(ts_bytes a, ts_bytes b) { return vminq_s8(a, b); }
#else
#if TS_DSP
#define TS_BYTES 4
typedef uint32_t ts_bytes;
TS_INLINE ts_bytes ts_bytes_of(int value) { return (uint8_t)value * 0x01010101u; }
TS_INLINE ts_bytes ts_load_bytes(const int8_t *from) { return ts_load_word(from); }
TS_INLINE void ts_store_bytes(int8_t *to, ts_bytes x, int count) { ts_store_word(to, x, count); }
TS_INLINE ts_bytes ts_pick(ts_bytes a, ts_bytes b, ts_bytes x, ts_bytes y) {
    ts_bytes picked;
    __asm__("ssub8 %0, %1, %2\n\tsel %0, %3, %4" : "=&r"(picked) : "r"(a), "r"(b), "r"(x), "r"(y) : "cc");
    return picked;
}
#else
#define TS_BYTES 1
typedef int ts_bytes;
TS_INLINE ts_bytes ts_bytes_of(int value) { return value; }
TS_INLINE ts_bytes ts_load_bytes(const int8_t *from) { return *from; }
TS_INLINE void ts_store_bytes(int8_t *to, ts_bytes x, int count) {
    (void)count;
    *to = (int8_t)x;
}
TS_INLINE ts_bytes ts_pick(ts_bytes a, ts_bytes b, ts_bytes x, ts_bytes y) { return a >= b ? x : y; }
#endif
TS_INLINE ts_bytes ts_max_bytes(ts_bytes a, ts_bytes b) { return ts_pick(a, b, a, b); }
TS_INLINE ts_bytes ts_min_bytes(ts_bytes a, ts_bytes b) { return ts_pick(a, b, b, a); }
#endif

/* ---- Lanes. The operators + - * >> work on them, also with a plain integer on the right. ---- */

#if TS_HELIUM
#define TS_LANES 4
typedef int32x4_t ts_lanes;
TS_INLINE ts_lanes ts_lanes_of(int32_t value) { return vdupq_n_s32(value); }
TS_INLINE ts_lanes ts_lane_numbers(void) { return vreinterpretq_s32_u32(vidupq_n_u32(0, 1)); }
TS_INLINE ts_lanes ts_load_lanes(const int32_t *from) { return vldrwq_s32(from); }
TS_INLINE void ts_store_lanes(int32_t *to, ts_lanes x) { vstrwq_s32(to, x); }
TS_INLINE ts_lanes ts_widen(const int8_t *from) { return vldrbq_s32(from); }
TS_INLINE void ts_store_low_bytes(int8_t *to, ts_lanes x, int count) {
    if (count >= TS_LANES) vstrbq_s32(to, x);
    else vstrbq_p_s32(to, x, vctp32q((uint32_t)count));
}
TS_INLINE ts_lanes ts_wrapping_add(ts_lanes a, ts_lanes b) { return vaddq_s32(a, b); }
TS_INLINE ts_lanes ts_add_product(ts_lanes sum, ts_lanes x, int32_t factor) { return vmlaq_n_s32(sum, x, factor); }
/* x, less 1 where `test` is negative. */
TS_INLINE ts_lanes ts_add_sign(ts_lanes x, ts_lanes test) { return vqdmlahq_n_s32(x, test, 1); }
TS_INLINE ts_lanes ts_if_negative(ts_lanes test, ts_lanes x, ts_lanes y) {
    return vpselq_s32(x, y, vcmpltq_n_s32(test, 0));
}
/* x * multiplier / 2^31, rounded half up, plus addend. |x| < 2^30. */
TS_INLINE ts_lanes ts_multiply_high(ts_lanes x, ts_lanes multiplier, ts_lanes addend) {
    return vaddq_s32(vqrdmulhq_s32(x, multiplier), addend);
}
/* x >> shift, saturated to int8. shift <= 24. */
TS_INLINE ts_lanes ts_narrow(ts_lanes x, ts_lanes shift) {
    return vshrq_n_s32(vqshlq_s32(x, ts_lanes_of(24) - shift), 24);
}
/* x / 2^20, rounded half up. */
TS_INLINE ts_lanes ts_round_20(ts_lanes x) { return vrshrq_n_s32(x, 20); }
/* TFLite's requantisation for any arguments. A negative shift is to the left. */
TS_INLINE ts_lanes ts_rescale(ts_lanes x, ts_lanes multiplier, ts_lanes shift) {
    const ts_lanes right = vminq_s32(-shift, ts_lanes_of(0));
    x = vqrdmulhq_s32(vshlq_s32(x, vmaxq_s32(-shift, ts_lanes_of(0))), multiplier);
    return vrshlq_s32(vqaddq_s32(x, (x & right) >> 31), right);
}
#else
#define TS_LANES 1
typedef int32_t ts_lanes;
TS_INLINE ts_lanes ts_lanes_of(int32_t value) { return value; }
TS_INLINE ts_lanes ts_lane_numbers(void) { return 0; }
TS_INLINE ts_lanes ts_load_lanes(const int32_t *from) { return *from; }
TS_INLINE void ts_store_lanes(int32_t *to, ts_lanes x) { *to = x; }
TS_INLINE ts_lanes ts_widen(const int8_t *from) { return *from; }
TS_INLINE void ts_store_low_bytes(int8_t *to, ts_lanes x, int count) {
    (void)count;
    *to = (int8_t)x;
}
TS_INLINE ts_lanes ts_wrapping_add(ts_lanes a, ts_lanes b) { return (int32_t)((uint32_t)a + (uint32_t)b); }
TS_INLINE ts_lanes ts_add_product(ts_lanes sum, ts_lanes x, int32_t factor) {
    return (int32_t)ts_multiply_add((uint32_t)x, (uint32_t)factor, (uint32_t)sum);
}
TS_INLINE ts_lanes ts_add_sign(ts_lanes x, ts_lanes test) { return x + (test >> 31); }
TS_INLINE ts_lanes ts_if_negative(ts_lanes test, ts_lanes x, ts_lanes y) { return test < 0 ? x : y; }
#if TS_DSP
TS_INLINE ts_lanes ts_multiply_high(ts_lanes x, ts_lanes multiplier, ts_lanes addend) {
    return (int32_t)TS_OP("smmlar %0, %1, %2, %3", "r"(2 * x), "r"(multiplier), "r"(addend));
}
TS_INLINE ts_lanes ts_narrow(ts_lanes x, ts_lanes shift) {
#if defined(__OPTIMIZE__) && !defined(__clang__)
    if (__builtin_constant_p(shift) && shift > 0) return (int32_t)TS_OP("ssat %0, #8, %1, asr %2", "r"(x), "i"(shift));
#endif
    return (int32_t)TS_OP("ssat %0, #8, %1", "r"(x >> shift));
}
TS_INLINE ts_lanes ts_round_20(ts_lanes x) { return (int32_t)TS_OP("smmulr %0, %1, %2", "r"(x), "r"(1 << 12)); }
#else
TS_INLINE ts_lanes ts_multiply_high(ts_lanes x, ts_lanes multiplier, ts_lanes addend) {
    return (int32_t)(((int64_t)x * multiplier + (1 << 30)) >> 31) + addend;
}
TS_INLINE ts_lanes ts_narrow(ts_lanes x, ts_lanes shift) {
    x >>= shift;
    return x < -128 ? -128 : x > 127 ? 127 : x;
}
TS_INLINE ts_lanes ts_round_20(ts_lanes x) { return (x + (1 << 19)) >> 20; }
#endif
TS_INLINE ts_lanes ts_rescale(ts_lanes x, ts_lanes multiplier, ts_lanes shift) {
    if (shift < 0) x = (int32_t)((uint32_t)x << -shift);
    x = (int32_t)(((int64_t)x * multiplier + (1 << 30)) >> 31);
    return shift > 0 ? (((x + (x >> 31)) >> (shift - 1)) + 1) >> 1 : x;
}
#endif

/* Runs a statement for `at` = 0, step, 2 * step, ... below `count`, with `some` values left to store.
 * The statement is compiled twice, so that whole vectors pay nothing for the last, partial one. */
#define TS_EACH(step, unroll, at, some, count, ...)                                                                    \
    do {                                                                                                               \
        const int whole_ = (count) & ~((step)-1);                                                                      \
        TS_UNROLL(unroll)                                                                                              \
        for (int at = 0; at < whole_; at += (step)) {                                                                  \
            const int some = (step);                                                                                   \
            __VA_ARGS__;                                                                                               \
        }                                                                                                              \
        if (whole_ != (count)) {                                                                                       \
            const int at = whole_, some = (count) & ((step)-1);                                                        \
            __VA_ARGS__;                                                                                               \
        }                                                                                                              \
    } while (0)

#endif
