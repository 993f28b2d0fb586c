/* The harness's platform on QEMU's MPS2 and MPS3 machines. The linker script has the addresses. */
#include "cortex_m.h"
#include "platform.h"
#include "port.h"
#include "semihosting.h"

#define MPU_CTRL REGISTER(0xE000ED94)
#define MPU_RNR REGISTER(0xE000ED98)
#define MPU_RBAR REGISTER(0xE000ED9C)
#define MPU_RASR REGISTER(0xE000EDA0)
#define MPU_RLAR REGISTER(0xE000EDA0)
#define MPU_MAIR0 REGISTER(0xE000EDC0)

#define STACK_WORDS 16384
#define STACK_PAINT 0xC5A17E3Du

extern uint8_t code_start[], code_end[], heap_start[], heap_end[];
extern volatile uint32_t fpga_counter;

/* It lies just above the code, so an overflow faults. */
__attribute__((section(".stack"), aligned(16))) static volatile uint32_t stack[STACK_WORDS];
static uintptr_t painted_from, requests, replies;
static uint8_t *heap = heap_start;

static void require(bool condition, const char *complaint) {
    if (!condition) {
        port_print(complaint);
        port_stop(false);
    }
}

/* The size is a power of two, and the start a multiple of it. */
static void make_read_only(uint32_t region, uintptr_t start, uintptr_t size) {
    const uint32_t enable = 1;
    MPU_RNR = region;
#if __ARM_ARCH >= 8
    const uint32_t read_only = 3u << 1, normal_memory = 0x44;
    MPU_MAIR0 = normal_memory;
    MPU_RBAR = start | read_only;
    MPU_RLAR = (start + size - 32) | enable;
#else
    const uint32_t read_only = 6u << 24, normal_memory = 1u << 17;
    MPU_RBAR = start;
    MPU_RASR = read_only | normal_memory | (uint32_t)(__builtin_ctz(size) - 1) << 1 | enable;
#endif
}

/* QEMU would let stray writes change the code, or land at address 0, where a real part has flash. */
static void protect_code(void) {
    const uint32_t enable_over_default_map = 5;
    make_read_only(0, 0, 0x20000000);
    make_read_only(1, (uintptr_t)code_start, (uintptr_t)code_end - (uintptr_t)code_start);
    MPU_CTRL = enable_over_default_map;
#if __ARM_ARCH == 6
    SCB_CCR |= 1u << 3; /* A Cortex-M3 stands in for the M0+, and must also trap unaligned access. */
#endif
    synchronize();
}

static uintptr_t open_file(const char *name, size_t length, uintptr_t mode) {
    const uintptr_t arguments[] = {(uintptr_t)name, mode, length};
    const uintptr_t file = semihost(SYS_OPEN, (uintptr_t)arguments);
    require(file != (uintptr_t)-1, "cannot open the harness's files\n");
    return file;
}

void platform_start(void) {
    const uintptr_t read_binary = 1, write_binary = 5;
    protect_code();
    requests = open_file(REQUEST_FILE, sizeof REQUEST_FILE - 1, read_binary);
    replies = open_file(REPLY_FILE, sizeof REPLY_FILE - 1, write_binary);
}

bool platform_read(void *bytes, size_t size) {
    const uintptr_t arguments[] = {requests, (uintptr_t)bytes, size};
    return semihost(SYS_READ, (uintptr_t)arguments) == 0;
}

void platform_write(const void *bytes, size_t size) {
    const uintptr_t arguments[] = {replies, (uintptr_t)bytes, size};
    require(semihost(SYS_WRITE, (uintptr_t)arguments) == 0, "cannot write " REPLY_FILE "\n");
}

void *platform_allocate(size_t size) {
    uint8_t *start = heap;
    size = (size + 15) / 16 * 16;
    require(size <= (uintptr_t)heap_end - (uintptr_t)heap, "the emulated machine has too little RAM\n");
    heap += size;
    return start;
}

/* Unlike SysTick it has 32 bits, and so needs no interrupt, whose frame would count as stack. */
uint32_t platform_ticks(void) { return fpga_counter; }

uint32_t platform_ticks_in(uint32_t instructions) {
    uint32_t rounds = instructions / 2;
    const uint32_t start = fpga_counter;
    __asm__ volatile(".syntax unified\n1:\tsubs %0, #1\n\tbne 1b" : "+l"(rounds) : : "cc", "memory");
    return fpga_counter - start;
}

/* A leaf that needs no frame, so that the stack pointer which it reads is its caller's. */
void platform_paint_stack(void) {
    uintptr_t top;
    __asm__ volatile("mov %0, sp" : "=r"(top));
    painted_from = top;
    for (volatile uint32_t *word = stack; (uintptr_t)word < top; word++) {
        *word = STACK_PAINT;
    }
}

uint32_t platform_stack_depth(void) {
    const volatile uint32_t *word = stack;
    while ((uintptr_t)word < painted_from && *word == STACK_PAINT) {
        word++;
    }
    return painted_from - (uintptr_t)word;
}
