/* A row is resized across as it arrives, and rounded to 8 bits. What the resize down still needs of it stays in
 * `sums`, one word of two halves for each value of an image row:
 *
 *   shrinking: a frame row adds to at most two image rows. The halves hold their sums, the earlier one low.
 *   enlarging: an image row draws on at most two frame rows. The halves hold those, the earlier one high. */
#include "tinyseg_camera.h"

#include <stddef.h>

#include "tinyseg_camera_tables.h"

#ifdef __GNUC__
#define INLINE static inline __attribute__((always_inline, unused))
#else
#define INLINE static inline
#endif

/* Taps are unrolled in groups of this many. */
#define GROUP 8
#if defined(__GNUC__) && __GNUC__ >= 8
#define UNROLL _Pragma("GCC unroll 8")
#else
#define UNROLL
#endif

INLINE uint32_t load_rgb565(const uint8_t *from) {
    return BIG_ENDIAN_WORDS ? (uint32_t)from[0] << 8 | from[1] : (uint32_t)from[1] << 8 | from[0];
}

/* Adds `count` weighted pixels to the totals. RGB565 keeps red in the high half of blue's total. */
INLINE void add_taps(const uint8_t *from, const uint16_t *weights, int count, uint32_t totals[3]) {
#if defined(LAYOUT_RGB565)
    UNROLL
    for (int tap = 0; tap < count; tap++) {
        const uint32_t pixel = load_rgb565(from + 2 * tap);
        totals[1] += (pixel >> 5 & 63) * weights[tap];
        totals[2] += ((pixel | pixel << 5) & 0x001F001F) * weights[tap];
    }
#elif defined(LAYOUT_YUYV) && COMPONENTS == 3
    UNROLL
    for (int pair = 0; pair < count / 2; pair++) {
        const uint32_t left = weights[2 * pair], right = weights[2 * pair + 1];
        totals[0] += from[4 * pair] * left + from[4 * pair + 2] * right;
        totals[1] += from[4 * pair + 1] * (left + right);
        totals[2] += from[4 * pair + 3] * (left + right);
    }
#else
    UNROLL
    for (int tap = 0; tap < count; tap++) {
        const uint32_t weight = weights[tap];
        totals[0] += from[PIXEL_BYTES * tap] * weight;
#if COMPONENTS == 3
        totals[1] += from[PIXEL_BYTES * tap + 1] * weight;
        totals[2] += from[PIXEL_BYTES * tap + 2] * weight;
#endif
    }
#endif
}

/* The weighted sum of each component, over the pixels that one column of the image draws on. */
INLINE void filter(const uint8_t *from, const uint16_t *weights, uint32_t totals[3]) {
    totals[0] = totals[1] = totals[2] = 0;
    for (int group = 0; group < TAPS / GROUP; group++, from += GROUP * PIXEL_BYTES, weights += GROUP)
        add_taps(from, weights, GROUP, totals);
    add_taps(from, weights, TAPS % GROUP, totals);
#ifdef LAYOUT_RGB565
    totals[0] = totals[2] >> 16, totals[2] &= 0xFFFF;
#endif
}

INLINE void keep(uint32_t *sum, uint32_t total, uint32_t weights) {
    const uint32_t value = (total + (1u << (ACROSS_BITS - 1))) >> ACROSS_BITS;
    *sum = ENLARGES_HEIGHT ? *sum << 16 | value : *sum + value * weights;
}

/* One value of a finished row. */
INLINE uint8_t take(uint32_t *sum, uint32_t weights) {
    const uint32_t both = *sum, half = 1u << (DOWN_BITS - 1);
    if (ENLARGES_HEIGHT) return (uint8_t)((both * weights + (half << 16)) >> (16 + DOWN_BITS));
    *sum = both >> 16;
    return (uint8_t)((both + half) >> DOWN_BITS);
}

#ifdef LAYOUT_YUYV
INLINE uint8_t colour(const int32_t factors[PLANES + 1], const uint8_t planes[PLANES]) {
    int32_t total = factors[PLANES];
    UNROLL
    for (int plane = 0; plane < PLANES; plane++) total += factors[plane] * planes[plane];
    total >>= COLOUR_BITS;
    return (uint8_t)(total < 0 ? 0 : total > 255 ? 255 : total);
}
#endif

INLINE bool has_finished_row(const tinyseg_camera *camera) {
    return camera->rows_pulled < HEIGHT && camera->rows_pushed >= rows_needed[camera->rows_pulled];
}

void tinyseg_camera_begin(tinyseg_camera *camera) {
    camera->rows_pushed = camera->rows_pulled = 0;
    for (int at = 0; at < TINYSEG_CAMERA_SUMS; at++) camera->sums[at] = 0;
}

bool tinyseg_camera_push(tinyseg_camera *camera, const void *frame_row) {
    if (camera->rows_pushed >= TINYSEG_FRAME_HEIGHT || has_finished_row(camera)) return false;
    const int row = camera->rows_pushed++ - TINYSEG_CROP_Y;
    if (row < 0 || row >= TINYSEG_CROP_HEIGHT) return true;

    const uint32_t weights = ENLARGES_HEIGHT ? 0 : row_weights[row];
    const uint16_t *column = columns;
    for (uint32_t *sum = camera->sums; sum != camera->sums + TINYSEG_CAMERA_SUMS; sum += PLANES, column += 1 + TAPS) {
        uint32_t totals[3];
        filter((const uint8_t *)frame_row + column[0], column + 1, totals);
#if PLANES == 3
        keep(sum, totals[0] * GAIN_0, weights);
        keep(sum + 1, totals[1] * GAIN_1, weights);
        keep(sum + 2, totals[2] * GAIN_2, weights);
#elif COMPONENTS == 3
        keep(sum, totals[0] * GAIN_0 + totals[1] * GAIN_1 + totals[2] * GAIN_2, weights);
#else
        keep(sum, totals[0] * GAIN_0, weights);
#endif
    }
    return true;
}

bool tinyseg_camera_pull(tinyseg_camera *camera, uint8_t *image_row) {
    if (!has_finished_row(camera)) return false;
    const uint32_t weights = ENLARGES_HEIGHT ? row_weights[camera->rows_pulled] : 0;
    camera->rows_pulled++;
    for (uint32_t *sum = camera->sums; sum != camera->sums + TINYSEG_CAMERA_SUMS; sum += PLANES) {
        uint8_t planes[PLANES];
        UNROLL
        for (int plane = 0; plane < PLANES; plane++) planes[plane] = take(sum + plane, weights);
        UNROLL
        for (int channel = 0; channel < CHANNELS; channel++) {
#ifdef LAYOUT_YUYV
            *image_row++ = colour(colours + channel * (PLANES + 1), planes);
#else
            *image_row++ = planes[channel % PLANES];
#endif
        }
    }
    return true;
}

void tinyseg_camera_convert(tinyseg_camera *camera, const void *frame, uint8_t *image) {
    tinyseg_camera_begin(camera);
    for (size_t row = 0; row < TINYSEG_CROP_Y + TINYSEG_CROP_HEIGHT; row++) {
        tinyseg_camera_push(camera, (const uint8_t *)frame + row * TINYSEG_FRAME_PITCH);
        while (tinyseg_camera_pull(camera, image)) image += WIDTH * CHANNELS;
    }
}
