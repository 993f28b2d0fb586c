/* What tinyseg_init asks of the workspace, in either runtime. */
#ifndef TS_BLOCKS_H
#define TS_BLOCKS_H

#include "tinyseg.h"

static inline bool ts_blocks_will_do(const tinyseg_block *blocks) {
    static const size_t sizes[TINYSEG_BLOCK_COUNT] = TINYSEG_BLOCK_SIZES;
    if (!blocks) return false;
    for (int block = 0; block < TINYSEG_BLOCK_COUNT; block++) {
        const uintptr_t start = (uintptr_t)blocks[block].start;
        if (!start || blocks[block].size < sizes[block] || start % TINYSEG_BLOCK_ALIGNMENT) return false;
        for (int other = 0; other < block; other++) {
            const uintptr_t distance = start - (uintptr_t)blocks[other].start;
            if (distance < sizes[other] || 0 - distance < sizes[block]) return false;
        }
    }
    return true;
}

#endif
