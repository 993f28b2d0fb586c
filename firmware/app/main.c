/* Runs the model on the built-in test image, and prints the verdict and the time. */
#include "console.h"
#include "cortex_m.h"
#include "demo.h"
#include "port.h"

#define SYSTICK_PERIOD (1u << 24)
#define SYSTICK_ON_CORE_CLOCK_WITH_INTERRUPT 7u

static volatile uint32_t systick_periods;

void systick_handler(void) { systick_periods++; }

static void start_stopwatch(void) {
    SYST_RVR = SYSTICK_PERIOD - 1;
    SYST_CVR = 0;
    SYST_CSR = SYSTICK_ON_CORE_CLOCK_WITH_INTERRUPT;
}

static uint64_t read_stopwatch(void) {
    uint32_t periods, remaining;
    do {
        periods = systick_periods;
        remaining = SYST_CVR;
        synchronize();
    } while (periods != systick_periods);
    return (uint64_t)periods * SYSTICK_PERIOD + (SYSTICK_PERIOD - remaining) % SYSTICK_PERIOD;
}

static int fail(const char *reason) {
    port_print("tinyseg: FAIL, ");
    port_print(reason);
    port_print("\n");
    return 1;
}

static int pass(uint64_t cycles) {
    port_print("tinyseg: PASS, ");
    print_decimal(cycles);
    port_print(" cycles");
    if (port_clock_mhz()) {
        port_print(", ");
        print_decimal(cycles / port_clock_mhz());
        port_print(" us");
    }
    port_print("\n");
    return 0;
}

int main(void) {
    static tinyseg_model model;
    if (tinyseg_init(&model, demo_blocks) != TINYSEG_OK) {
        return fail("tinyseg_init refused");
    }

    /* A camera would fill this buffer. */
    for (size_t index = 0; index < TINYSEG_IMAGE_BYTES; index++) {
        demo_image[index] = demo_test_image[index % demo_test_image_size];
    }

    start_stopwatch();
    const tinyseg_status status = tinyseg_run(&model, demo_image, demo_output);
    const uint64_t cycles = read_stopwatch();
    if (status != TINYSEG_OK || tinyseg_checksum(0, demo_output, sizeof demo_output) != demo_output_checksum) {
        return fail("wrong output");
    }

    /* A mask of one class proves little, so a second run checks the logits behind it. */
    uint32_t logits_checksum = 0;
    const tinyseg_probe probe = {.logits_checksum = &logits_checksum};
    if (tinyseg_run_probed(&model, demo_image, demo_output, &probe) != TINYSEG_OK ||
        logits_checksum != demo_logits_checksum) {
        return fail("wrong logits");
    }
    return pass(cycles);
}
