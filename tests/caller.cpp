// Uses the library from C++, as an Arduino sketch would. It exits with 0 if the self-test passes.
#include "tinyseg.h"

#include <array>

static_assert(TINYSEG_BLOCK_COUNT == 1, "The test's model is small enough for one bank.");

alignas(TINYSEG_BLOCK_ALIGNMENT) static std::array<uint8_t, TINYSEG_BLOCK_0_BYTES> workspace;
static std::array<tinyseg_pixel, TINYSEG_INPUT_BUFFER_BYTES> input;
static std::array<tinyseg_output, TINYSEG_OUTPUT_BUFFER_BYTES> output;

int main() {
    const tinyseg_block blocks[] = {{workspace.data(), workspace.size()}};
    tinyseg_model model{};
    return tinyseg_init(&model, blocks) != TINYSEG_OK ||
           tinyseg_self_test(&model, input.data(), output.data()) != TINYSEG_OK;
}
