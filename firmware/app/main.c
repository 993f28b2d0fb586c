/* Runs the model on the built-in test image, prints the verdict and the time, and then serves the serial link. */
#include "console.h"
#include "demo.h"
#include "link.h"
#include "port.h"
#include "stopwatch.h"

static self_test_verdict test(tinyseg_model *model, uint64_t *cycles) {
    if (tinyseg_init(model, demo_blocks) != TINYSEG_OK) return SELF_TEST_REFUSED;

    /* A camera would fill this buffer. */
    for (size_t index = 0; index < TINYSEG_IMAGE_BYTES; index++) {
        demo_image[index] = demo_test_image[index % demo_test_image_size];
    }

    const uint64_t start = stopwatch_read();
    const tinyseg_status status = tinyseg_run(model, demo_image, demo_output);
    *cycles = stopwatch_read() - start;
    if (status != TINYSEG_OK || tinyseg_checksum(0, demo_output, sizeof demo_output) != demo_output_checksum) {
        return SELF_TEST_WRONG_OUTPUT;
    }

    /* A mask of one class proves little, so a second run checks the logits behind it. */
    uint32_t logits_checksum = 0;
    const tinyseg_probe probe = {.logits_checksum = &logits_checksum};
    if (tinyseg_run_probed(model, demo_image, demo_output, &probe) != TINYSEG_OK ||
        logits_checksum != demo_logits_checksum) {
        return SELF_TEST_WRONG_LOGITS;
    }
    return SELF_TEST_PASSED;
}

static void print_verdict(self_test_verdict verdict, uint64_t cycles) {
    static const char *const verdicts[] = {
        [SELF_TEST_PASSED] = "PASS, ",
        [SELF_TEST_REFUSED] = "FAIL, tinyseg_init refused",
        [SELF_TEST_WRONG_OUTPUT] = "FAIL, wrong output",
        [SELF_TEST_WRONG_LOGITS] = "FAIL, wrong logits",
    };
    port_print("tinyseg: ");
    port_print(verdicts[verdict]);
    if (verdict == SELF_TEST_PASSED) {
        print_decimal(cycles);
        port_print(" cycles");
        if (port_clock_mhz()) {
            port_print(", ");
            print_decimal(cycles / port_clock_mhz());
            port_print(" us");
        }
    }
    port_print("\n");
}

int main(void) {
    static tinyseg_model model;
    uint64_t cycles = 0;
    stopwatch_start();
    const self_test_verdict verdict = test(&model, &cycles);
    stopwatch_stop();
    print_verdict(verdict, cycles);
    if (port_is_serial()) link_serve(&model, verdict, cycles);
    return verdict != SELF_TEST_PASSED;
}
