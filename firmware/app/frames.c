#include "frames.h"

#include <string.h>

#include "port.h"
#include "tinyseg.h"

enum { END = 0xC0, ESCAPE = 0xDB, ESCAPED_END = 0xDC, ESCAPED_ESCAPE = 0xDD };

static size_t finish(frame_reader *reader) {
    uint32_t checksum;
    const bool whole = !reader->damaged && !reader->escaped && reader->size > sizeof checksum;
    const size_t size = reader->size - sizeof checksum;
    reader->size = 0;
    reader->escaped = reader->damaged = false;
    if (!whole) return 0;
    memcpy(&checksum, reader->bytes + size, sizeof checksum);
    return checksum == tinyseg_checksum(0, reader->bytes, size) ? size : 0;
}

size_t frame_read(frame_reader *reader, uint8_t byte) {
    if (byte == END) return finish(reader);
    if (reader->escaped) {
        reader->escaped = false;
        reader->damaged |= byte != ESCAPED_END && byte != ESCAPED_ESCAPE;
        byte = byte == ESCAPED_END ? END : ESCAPE;
    } else if (byte == ESCAPE) {
        reader->escaped = true;
        return 0;
    }
    if (reader->size < sizeof reader->bytes) {
        reader->bytes[reader->size++] = byte;
    } else {
        reader->damaged = true;
    }
    return 0;
}

static void write_escaped(const void *bytes, size_t size) {
    for (const uint8_t *next = bytes; size--; next++) {
        if (*next == END || *next == ESCAPE) {
            port_write(ESCAPE);
            port_write(*next == END ? ESCAPED_END : ESCAPED_ESCAPE);
        } else {
            port_write(*next);
        }
    }
}

void frame_write(const void *head, size_t head_size, const void *body, size_t body_size) {
    const uint32_t checksum = tinyseg_checksum(tinyseg_checksum(0, head, head_size), body, body_size);
    port_write(END); /* Ends whatever text or noise came before. */
    write_escaped(head, head_size);
    write_escaped(body, body_size);
    write_escaped(&checksum, sizeof checksum);
    port_write(END);
}
