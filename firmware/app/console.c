#include "console.h"

#include "port.h"

static void print_digits(uint64_t number, unsigned base) {
    char text[sizeof "18446744073709551615"];
    char *first = &text[sizeof text - 1];
    *first = '\0';
    do {
        *--first = "0123456789abcdef"[number % base];
        number /= base;
    } while (number);
    port_print(first);
}

void print_decimal(uint64_t number) { print_digits(number, 10); }

void print_hex(uint32_t number) {
    port_print("0x");
    print_digits(number, 16);
}
