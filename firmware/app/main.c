/* Runs the model on the built-in test image, prints the verdict and the time, and then serves the serial link. */
#include "console.h"
#include "demo.h"
#include "feed.h"
#include "link.h"
#include "port.h"
#include "stopwatch.h"

static void add_to_checksum(void *checksum, const void *output, size_t size) {
    *(uint32_t *)checksum = tinyseg_checksum(*(uint32_t *)checksum, output, size);
}

/* In rows mode, a camera leaves no way in for an image. The same bytes then stand in for a frame. */
#define TESTS_ON_A_FRAME (TINYSEG_ROWS && TINYSEG_HAS_CAMERA)

static bool gives_expected_output(tinyseg_model *model, const tinyseg_probe *probe, uint64_t *cycles) {
    uint32_t checksum = 0;
    feed run = {model, probe, TESTS_ON_A_FRAME, add_to_checksum, .context = &checksum};
    feed_start(&run);
    while (feed_missing_bytes(&run)) feed_take(&run, demo_test_image, demo_test_image_size);
    if (!probe) *cycles = run.cycles;
    return run.status == TINYSEG_OK && (TESTS_ON_A_FRAME || checksum == demo_output_checksum);
}

static self_test_verdict test(tinyseg_model *model, uint64_t *cycles) {
    if (tinyseg_init(model, demo_blocks) != TINYSEG_OK) return SELF_TEST_REFUSED;
    if (!gives_expected_output(model, NULL, cycles)) return SELF_TEST_WRONG_OUTPUT;
#if TESTS_ON_A_FRAME
    stopwatch_show_life(true);
    const tinyseg_status status = tinyseg_self_test(model, demo_image, demo_output);
    stopwatch_show_life(false);
    return status == TINYSEG_OK ? SELF_TEST_PASSED : SELF_TEST_WRONG_OUTPUT;
#else
    /* A mask of one class proves little, so a second run checks the logits behind it. */
    uint32_t logits_checksum = 0;
    const tinyseg_probe probe = {.logits_checksum = &logits_checksum};
    const bool is_right = gives_expected_output(model, &probe, cycles) && logits_checksum == demo_logits_checksum;
    return is_right ? SELF_TEST_PASSED : SELF_TEST_WRONG_LOGITS;
#endif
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
    print_verdict(verdict, cycles);
    if (port_is_serial()) link_serve(&model, verdict, cycles);
    return verdict != SELF_TEST_PASSED;
}
