/* Goes after harness.c. SysTick breaks into the harness's runs at uneven intervals, spoils the stack below
 * and the flags, and now and then takes a step of a second instance, on another image. */
#undef main
#include "cortex_m.h"
#include "port.h"

#define INTERRUPTS_A_STEP 3

static tinyseg_model second;
static uint8_t *second_input, *second_output;
static uint32_t second_checksum, undisturbed_checksum, second_rows;
static volatile uint32_t interrupts, second_frames, wrong_frames;

/* True at the end of a frame. */
static bool step_second(void) {
    const tinyseg_rows_event event = tinyseg_rows_work(&second, (void *)second_output);
    if (event == TINYSEG_ROWS_WANTS_ROW) {
        second_rows++;
        for (uint32_t x = 0; x < TINYSEG_INPUT_ROW_BYTES; x++)
            second_input[x] = (uint8_t)(x * x / 3 + 29 * second_rows);
        tinyseg_rows_push(&second, second_input);
    }
    if (event == TINYSEG_ROWS_GAVE_ROW)
        second_checksum = tinyseg_checksum(second_checksum, second_output, TINYSEG_OUTPUT_ROW_BYTES);
    return event == TINYSEG_ROWS_DONE;
}

static void restart_second(void) {
    second_checksum = second_rows = 0;
    tinyseg_rows_start(&second, NULL);
}

static void interrupt_soon(void) {
    const uint32_t on_core_clock_with_interrupt = 7;
    SYST_RVR = 2 + interrupts * 7919 % (2 * layer_count);
    SYST_CVR = 0;
    SYST_CSR = on_core_clock_with_interrupt;
}

void systick_handler(void) {
    volatile uint32_t below[32];
    SYST_CSR = 0;
    for (uint32_t at = 0; at < 32 - interrupts % 5; at++) below[at] = ~interrupts;
#ifdef __ARM_FEATURE_DSP
    __asm__ volatile("msr APSR_nzcvqg, %0" : : "r"(interrupts * 2654435761u) : "cc");
#endif
    if (++interrupts % INTERRUPTS_A_STEP == 0 && step_second()) {
        second_frames++, wrong_frames += second_checksum != undisturbed_checksum;
        restart_second();
    }
    (void)below[0];
    interrupt_soon();
}

/* The test gives the mean interval, in ticks, as the count of layers. With 0, the stack can be measured. */
uint32_t start_disturbing(uint32_t instructions) {
    if (!layer_count) return 0;
    tinyseg_block workspace[TINYSEG_BLOCK_COUNT];
    for (int index = 0; index < TINYSEG_BLOCK_COUNT; index++)
        workspace[index] = (tinyseg_block){platform_allocate(block_sizes[index]), block_sizes[index]};
    second_input = platform_allocate(TINYSEG_INPUT_ROW_BYTES),
    second_output = platform_allocate(TINYSEG_OUTPUT_ROW_BYTES);
    tinyseg_init(&second, workspace);
    for (restart_second(); !step_second();) {
    }
    undisturbed_checksum = second_checksum;
    restart_second();
    interrupt_soon();
    return instructions;
}

int main(void) {
    const int status = harness_main();
    const uint32_t frames_meanwhile = second_frames;
    SYST_CSR = 0;
    if (layer_count && !frames_meanwhile) port_print("the second instance never finished a frame\n");
    if (wrong_frames) port_print("the second instance gave other bytes\n");
    return status || wrong_frames || (layer_count && !frames_meanwhile);
}
