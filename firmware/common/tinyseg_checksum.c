#include "tinyseg.h"

/* Bit by bit: it runs only in tests, so size counts for more than speed. */
uint32_t tinyseg_checksum(uint32_t checksum, const void *bytes, size_t size) {
    const uint32_t polynomial = 0xEDB88320u;
    const uint8_t *next = (const uint8_t *)bytes;
    uint32_t remainder = ~checksum;
    while (size--) {
        remainder ^= *next++;
        for (int bit = 0; bit < 8; bit++) {
            remainder = (remainder >> 1) ^ (polynomial & (0u - (remainder & 1u)));
        }
    }
    return ~remainder;
}
