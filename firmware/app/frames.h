/* Frames on the serial line: a payload and its CRC-32, delimited and escaped as in SLIP (RFC 1055).
 * tinyseg/target/frames.py is the other end. */
#ifndef FRAMES_H
#define FRAMES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define FRAME_PAYLOAD_BYTES 264

/* Start it as zeros. */
typedef struct {
    size_t size;
    bool escaped, damaged;
    uint8_t bytes[FRAME_PAYLOAD_BYTES + sizeof(uint32_t)];
} frame_reader;

/* If this byte ends a sound frame, gives the size of its payload, which is in `bytes` until the next call. Else 0.
 * Only a frame's last byte takes more than a few cycles, so a UART with a one-byte register loses nothing. */
size_t frame_read(frame_reader *reader, uint8_t byte);

/* Sends one frame, whose payload is the head and then the body, through port_write. */
void frame_write(const void *head, size_t head_size, const void *body, size_t body_size);

#endif
