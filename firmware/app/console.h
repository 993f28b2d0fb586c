/* Numbers on the port's console, without the weight of printf. */
#ifndef CONSOLE_H
#define CONSOLE_H

#include <stdint.h>

void print_decimal(uint64_t number);
void print_hex(uint32_t number);

#endif
