/* A board for the demo on this computer: its console is standard input and output. It ends with its input. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "port.h"
#include "stopwatch.h"

static uint64_t cycles;

void stopwatch_start(void) { cycles = 0; }
uint64_t stopwatch_read(void) { return cycles += 1ull << 32; /* So that every count is past 32 bits. */ }
void stopwatch_show_life(bool on) {
    if (on) putchar(0x16);
}

uint32_t port_clock_mhz(void) { return 100; }
bool port_is_serial(void) { return true; }
void port_write(uint8_t byte) { putchar(byte); }
void port_print(const char *text) { fputs(text, stdout); }

int port_read(void) {
    static uint8_t received[4096];
    static ssize_t next, count;
    if (next < count) return received[next++];
    fflush(stdout);
    next = 0;
    count = read(STDIN_FILENO, received, sizeof received);
    if (count <= 0) exit(0);
    return -1;
}
