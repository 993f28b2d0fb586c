#include "ts_details.h"

#if TINYSEG_HAS_MASK
#include "ts_details_tables.h"

#define WHOLE 1024

int ts_upper_row(int y) { return (int)(TS_ROW_POSITION(y) / WHOLE); }
int ts_lower_row(int y) { return (int)((TS_ROW_POSITION(y) + WHOLE - 1) / WHOLE); }

/* The logits around one pixel of the mask, and their shares of WHOLE x WHOLE. */
typedef struct {
    const int8_t *upper, *lower;
    int next;
    int32_t upper_left, upper_right, lower_left, lower_right;
} surroundings;

/* As TFLite resizes: ties go away from zero. */
static inline int logit(const surroundings *s, int channel) {
    if (!TS_BLENDS) return s->upper[channel];
    const int32_t sum = s->upper[channel] * s->upper_left + s->upper[channel + s->next] * s->upper_right +
                        s->lower[channel] * s->lower_left + s->lower[channel + s->next] * s->lower_right;
    return (int)((sum - (sum < 0) + WHOLE * WHOLE / 2) >> 20);
}

static inline uint8_t confidence_of(const surroundings *s, int likeliest) {
    const int best = logit(s, TS_LOGIT_CHANNELS == 1 ? 0 : likeliest);
#if TS_NEEDS_SOFTMAX
    uint32_t sum = 0;
    for (int channel = 0; channel < TS_LOGIT_CHANNELS; channel++) sum += ts_exponentials[best - logit(s, channel)];
    return (uint8_t)((255u * ts_exponentials[0] + sum / 2) / sum);
#else
    return ts_confidences[best + 128];
#endif
}

static void weigh_row(const tinyseg_details *details, int y, const int8_t *upper, const int8_t *lower, uint8_t *mask,
                      uint8_t *confidence) {
    const uint8_t *const thresholds = details->thresholds;
    const int32_t down = (int32_t)(TS_ROW_POSITION(y) % WHOLE), up = WHOLE - down;
    for (int x = 0; x < TINYSEG_OUTPUT_WIDTH; x++) {
        const int likeliest = mask[x], least = thresholds ? thresholds[likeliest] : 0;
        if (!confidence && !least) continue;
        const int32_t at = (int32_t)(TS_COLUMN_POSITION(x) / WHOLE) * TS_LOGIT_CHANNELS;
        const int32_t right = (int32_t)(TS_COLUMN_POSITION(x) % WHOLE), left = WHOLE - right;
        const surroundings around = {
            upper + at, lower + at, right ? TS_LOGIT_CHANNELS : 0, up * left, up * right, down * left, down * right,
        };
        const uint8_t sureness = confidence_of(&around, likeliest);
        if (confidence) confidence[x] = sureness;
        if (sureness < least) mask[x] = details->unsure_class;
    }
}

/* Each run of one class counts at once. */
static void measure_row(tinyseg_region *regions, int y, const uint8_t *mask) {
    if (y == 0)
        for (tinyseg_region *each = regions; each != regions + TINYSEG_CLASS_COUNT; each++)
            each->pixels = each->left = each->top = each->right = each->bottom = 0;
    for (int start = 0, end; start < TINYSEG_OUTPUT_WIDTH; start = end) {
        const int id = mask[start];
        for (end = start + 1; end < TINYSEG_OUTPUT_WIDTH && mask[end] == id;) end++;
        if (id >= TINYSEG_CLASS_COUNT) continue;
        tinyseg_region *region = regions + id;
        if (!region->pixels) region->left = start, region->top = y;
        if (start < region->left) region->left = start;
        if (end > region->right) region->right = end;
        region->bottom = y + 1;
        region->pixels += end - start;
    }
}

void ts_detail_row(const tinyseg_details *details, int y, const int8_t *upper, const int8_t *lower, uint8_t *mask,
                   uint8_t *confidence) {
    if (confidence || details->thresholds) weigh_row(details, y, upper, lower, mask, confidence);
    if (details->regions) measure_row(details->regions, y, mask);
}
#endif
