#define _POSIX_C_SOURCE 200112L

#include <stdio.h>
#include <stdlib.h>

#include "platform.h"

static FILE *requests, *replies;

static void require(bool condition, const char *what) {
    if (!condition) {
        perror(what);
        exit(EXIT_FAILURE);
    }
}

void platform_start(void) {
    requests = fopen(REQUEST_FILE, "rb");
    replies = fopen(REPLY_FILE, "wb");
    require(requests && replies, "fopen");
}

bool platform_read(void *bytes, size_t size) { return fread(bytes, 1, size, requests) == size; }

void platform_write(const void *bytes, size_t size) {
    require(fwrite(bytes, 1, size, replies) == size && fflush(replies) == 0, REPLY_FILE);
}

void *platform_allocate(size_t size) {
    void *start = NULL;
    require(posix_memalign(&start, 16, size) == 0, "posix_memalign");
    return start;
}

uint32_t platform_ticks(void) { return 0; }

uint32_t platform_ticks_in(uint32_t instructions) {
    (void)instructions;
    return 0;
}

void platform_paint_stack(void) {}

uint32_t platform_stack_depth(void) { return 0; }
