// tinyseg.h on stock TFLite Micro. The first workspace block holds an Instance, and then the arena.
// Where there is a second block, the tensors lie in that one, and the first keeps the library's records.
#include <cstring>
#include <new>

#include "tensorflow/lite/micro/micro_interpreter.h"
#include "tensorflow/lite/micro/micro_profiler_interface.h"
#include "tflm_model.h"
#include "tinyseg.h"
#include "ts_blocks.h"
#include "ts_details.h"

namespace {

// Tells a probe's observer of each operator's end. A library without error strings never calls it.
struct Profiler final : tflite::MicroProfilerInterface {
    uint32_t BeginEvent(const char *) override { return next_layer++; }
    void EndEvent(uint32_t layer) override {
        if (probe && probe->observer) {
            probe->observer(probe->context, layer);
        }
    }
    // Without this, the virtual destructor would link the heap.
    static void operator delete(void *) {}

    const tinyseg_probe *probe = nullptr;
    uint32_t next_layer = 0;
};

struct Instance {
    explicit Instance(tflite::MicroAllocator *allocator)
        : interpreter(tflite::GetModel(tinyseg_tflm::kFlatbuffer), resolver, allocator, nullptr, &profiler) {}

    Profiler profiler;
    tinyseg_tflm::Resolver resolver;
    tflite::MicroInterpreter interpreter;
};

constexpr size_t kArenaOffset =
    (sizeof(Instance) + TINYSEG_BLOCK_ALIGNMENT - 1) / TINYSEG_BLOCK_ALIGNMENT * TINYSEG_BLOCK_ALIGNMENT;

tflite::MicroAllocator *create_allocator(const tinyseg_block *blocks) {
    uint8_t *arena = static_cast<uint8_t *>(blocks[0].start) + kArenaOffset;
    const size_t arena_bytes = blocks[0].size - kArenaOffset;
#if TINYSEG_BLOCK_COUNT == 2
    return tflite::MicroAllocator::Create(arena, arena_bytes, static_cast<uint8_t *>(blocks[1].start), blocks[1].size);
#else
    return tflite::MicroAllocator::Create(arena, arena_bytes);
#endif
}

void fill_input(int8_t *input, const void *image, bool raw) {
#if TINYSEG_TFLM_HAS_PIXEL_TABLE
    if (!raw) {
        const uint8_t *pixel = static_cast<const uint8_t *>(image);
        for (const uint8_t *end = pixel + TINYSEG_IMAGE_BYTES; pixel != end; pixel += TINYSEG_IMAGE_CHANNELS) {
            for (int channel = 0; channel < TINYSEG_IMAGE_CHANNELS; ++channel) {
                *input++ = tinyseg_tflm::kPixelValues[channel][pixel[tinyseg_tflm::kPixelSources[channel]]];
            }
        }
        return;
    }
#else
    (void)raw;
#endif
    std::memcpy(input, image, TINYSEG_IMAGE_BYTES);
}

#if TINYSEG_TFLM_WRITES_MASK
// The first maximum wins a tie.
uint8_t classify(const int8_t *logits) {
    if (tinyseg_tflm::kLogitChannels == 1) {
        return logits[0] > tinyseg_tflm::kForegroundThreshold;
    }
    int best = 0;
    for (int channel = 1; channel < tinyseg_tflm::kLogitChannels; ++channel) {
        if (logits[channel] > logits[best]) {
            best = channel;
        }
    }
    return static_cast<uint8_t>(best);
}
#endif

void write_output(tinyseg_output *output, const int8_t *logits) {
#if TINYSEG_TFLM_WRITES_MASK
    for (size_t pixel = 0; pixel < TINYSEG_OUTPUT_BYTES; ++pixel) {
        output[pixel] = classify(logits + pixel * tinyseg_tflm::kLogitChannels);
    }
#else
    std::memcpy(output, logits, TINYSEG_OUTPUT_BYTES);
#endif
}

}  // namespace

tinyseg_status tinyseg_init(tinyseg_model *model, const tinyseg_block blocks[TINYSEG_BLOCK_COUNT]) {
    model->blocks[0] = nullptr;
    if (!ts_blocks_will_do(blocks)) {
        return TINYSEG_BAD_WORKSPACE;
    }
    Instance *instance = new (blocks[0].start) Instance(create_allocator(blocks));
    if (!tinyseg_tflm::add_operators(instance->resolver) || instance->interpreter.AllocateTensors() != kTfLiteOk) {
        return TINYSEG_RUNTIME_ERROR;
    }
    model->blocks[0] = instance;
    return TINYSEG_OK;
}

tinyseg_status tinyseg_run(tinyseg_model *model, const tinyseg_pixel *image, tinyseg_output *output) {
    return tinyseg_run_probed(model, image, output, nullptr);
}

tinyseg_status tinyseg_run_probed(tinyseg_model *model, const void *image, tinyseg_output *output,
                                  const tinyseg_probe *probe) {
    if (!model->blocks[0]) {
        return TINYSEG_BAD_WORKSPACE;
    }
    Instance &instance = *static_cast<Instance *>(model->blocks[0]);
    tflite::MicroInterpreter &interpreter = instance.interpreter;
    instance.profiler.probe = probe;
    instance.profiler.next_layer = 0;
    // Later tensors reuse the input's memory, so every run must fill it anew.
    fill_input(interpreter.input(0)->data.int8, image, probe && probe->raw_input);
    if (interpreter.Invoke() != kTfLiteOk) {
        return TINYSEG_RUNTIME_ERROR;
    }
    const TfLiteTensor *logits = interpreter.output(0);
    if (probe && probe->logits_checksum) {
        *probe->logits_checksum = tinyseg_checksum(0, logits->data.raw, logits->bytes);
    }
    write_output(output, logits->data.int8);
    return TINYSEG_OK;
}

#if TINYSEG_HAS_MASK
tinyseg_status tinyseg_run_detailed(tinyseg_model *model, const tinyseg_pixel *image, tinyseg_output *mask,
                                    const tinyseg_details *details) {
    const tinyseg_status status = tinyseg_run(model, image, mask);
    if (status != TINYSEG_OK) {
        return status;
    }
    const int8_t *logits = static_cast<Instance *>(model->blocks[0])->interpreter.output(0)->data.int8;
    for (int y = 0, at = 0; y < TINYSEG_OUTPUT_HEIGHT; ++y, at += TINYSEG_OUTPUT_WIDTH) {
        const int8_t *row = logits + at * tinyseg_tflm::kLogitChannels;
        ts_detail_row(details, y, row, row, mask + at, details->confidence ? details->confidence + at : nullptr);
    }
    return TINYSEG_OK;
}
#endif
