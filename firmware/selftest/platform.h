/* What the harness needs from where it runs: host.c or emulator.c. */
#ifndef PLATFORM_H
#define PLATFORM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define REQUEST_FILE "requests.bin"
#define REPLY_FILE "replies.bin"

void platform_start(void);

/* False at the end of the requests. */
bool platform_read(void *bytes, size_t size);
void platform_write(const void *bytes, size_t size);

/* Aligned to 16 bytes, and never freed. */
void *platform_allocate(size_t size);

/* A counter that wraps, and its rate. Both are 0 on the host. */
uint32_t platform_ticks(void);
uint32_t platform_ticks_in(uint32_t instructions);

/* Paints the stack below the caller's frame, then tells how far down it has been written since. */
void platform_paint_stack(void);
uint32_t platform_stack_depth(void);

#endif
