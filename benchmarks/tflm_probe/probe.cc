// Stock TFLite Micro with every operator, for any model that a file brings: one link measures them all.
// benchmarks/tflm_library.py is the other end.
#include <cstring>

#include "tensorflow/lite/micro/kernels/pad.h"
#include "tensorflow/lite/micro/micro_interpreter.h"
#include "tensorflow/lite/micro/micro_mutable_op_resolver.h"
#include "tensorflow/lite/micro/micro_profiler_interface.h"

extern "C" {
#include "platform.h"
}

namespace {

constexpr uint32_t kCalibrationInstructions = 2000000;
constexpr uint32_t kStep = 16;
constexpr int kMostOperators = 64;

enum Task : uint32_t { kInvoke, kShrinkFirst, kShrinkSecond };

// The model follows it, and then the input. The second arena, for the tensors, may have no bytes.
struct Request {
    Task task;
    uint32_t model_bytes;
    uint32_t arena_bytes[2];
};

void reply(uint32_t word) { platform_write(&word, sizeof word); }

struct Profiler final : tflite::MicroProfilerInterface {
    uint32_t BeginEvent(const char *) override { return platform_ticks(); }
    void EndEvent(uint32_t start) override { reply(platform_ticks() - start); }
    static void operator delete(void *) {}
};

// If it is to invoke, it replies with the clock's rate, the ticks of each operator, and the output.
bool attempt(const Request &request, const void *model, const tflite::MicroOpResolver &resolver, uint8_t *arenas[2]) {
    const uint32_t *sizes = request.arena_bytes;
    std::memset(arenas[0], 0xA5, sizes[0]);
    std::memset(arenas[1], 0xA5, sizes[1]);
    auto *allocator = sizes[1] ? tflite::MicroAllocator::Create(arenas[0], sizes[0], arenas[1], sizes[1])
                               : tflite::MicroAllocator::Create(arenas[0], sizes[0]);
    Profiler profiler;
    tflite::MicroInterpreter interpreter(tflite::GetModel(model), resolver, allocator, nullptr, &profiler);
    if (interpreter.AllocateTensors() != kTfLiteOk) {
        return false;
    }
    if (request.task != kInvoke) {
        return true;
    }
    reply(kCalibrationInstructions);
    reply(platform_ticks_in(kCalibrationInstructions));
    if (!platform_read(interpreter.input(0)->data.raw, interpreter.input(0)->bytes) ||
        interpreter.Invoke() != kTfLiteOk) {
        return false;
    }
    platform_write(interpreter.output(0)->data.raw, interpreter.output(0)->bytes);
    return true;
}

}  // namespace

extern "C" int main() {
    platform_start();
    tflite::MicroMutableOpResolver<kMostOperators> resolver;
#include "operators.inc"

    Request request;
    platform_read(&request, sizeof request);
    void *model = platform_allocate(request.model_bytes);
    platform_read(model, request.model_bytes);
    uint8_t *arenas[] = {static_cast<uint8_t *>(platform_allocate(request.arena_bytes[0])),
                         static_cast<uint8_t *>(platform_allocate(request.arena_bytes[1]))};
    if (request.task == kInvoke) {
        return !attempt(request, model, resolver, arenas);
    }
    // Each size that works is told at once, since the library may fault in the first that does not.
    for (uint32_t &size = request.arena_bytes[request.task == kShrinkSecond]; attempt(request, model, resolver, arenas);
         size -= kStep) {
        reply(size);
    }
    return 0;
}
