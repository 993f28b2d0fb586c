/* Confidence, thresholds and regions, a row of the mask at a time. Both runtimes use this, and so give the same bytes.
 */
#ifndef TS_DETAILS_H
#define TS_DETAILS_H

#include "tinyseg.h"

#ifdef __cplusplus
extern "C" {
#endif

#if TINYSEG_HAS_MASK
/* The rows of the logits between which row `y` of the mask lies. They are the same where nothing is blended. */
int ts_upper_row(int y);
int ts_lower_row(int y);

/* `mask` holds the arg-max of row `y`. `confidence` is NULL, or stands in for the details' own as this row's. */
void ts_detail_row(const tinyseg_details *details, int y, const int8_t *upper, const int8_t *lower, uint8_t *mask,
                   uint8_t *confidence);
#endif

#ifdef __cplusplus
}
#endif

#endif
