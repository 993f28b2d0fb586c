/* The host speaks first, and then waits for the whole answer: the line is read only while nothing else is done.
 * A damaged frame gets no answer, which could collide with the next frame. All numbers are little-endian. */
#include "link.h"

#include <string.h>

#include "demo.h"
#include "frames.h"
#include "port.h"
#include "stopwatch.h"

#define VERSION 1
#define PIECE_BYTES (FRAME_PAYLOAD_BYTES - sizeof(header))
#define PROFILED_LAYERS (PIECE_BYTES / sizeof(uint64_t))

enum { HELLO = 1, START, INPUT };
enum { IDENTITY = 0x81, ACCEPTED, REFUSED, OUTPUT, LAYERS, DONE, FAILED };
enum { RAW_INPUT = 1, PROFILE = 2 };

/* An answer has the tag of its request. */
typedef struct {
    uint32_t tag, kind;
} header;

typedef struct {
    uint32_t version;
    uint16_t verdict, clock_mhz;
    uint64_t cycles;
    uint8_t fingerprint[sizeof demo_fingerprint];
} identity;

typedef struct {
    uint32_t options, first_layer;
} order;

/* With these, the host knows that no piece was lost or doubled in either direction. */
typedef struct {
    uint32_t input_checksum, output_checksum;
    uint64_t cycles;
} receipt;

/* One inference, from START to DONE. */
typedef struct {
    order order;
    size_t missing_bytes;
    receipt receipt;
    uint64_t layer_start, layer_cycles[PROFILED_LAYERS];
} job;

typedef struct {
    tinyseg_model *model;
    identity identity;
    uint32_t tag;
    job job;
} server;

static void answer(const server *self, uint32_t kind, const void *body, size_t size) {
    const header head = {self->tag, kind};
    frame_write(&head, sizeof head, body, size);
}

static void send_output(server *self, const void *output, size_t size) {
    receipt *receipt = &self->job.receipt;
    receipt->output_checksum = tinyseg_checksum(receipt->output_checksum, output, size);
    for (size_t sent = 0; sent < size; sent += PIECE_BYTES) {
        answer(self, OUTPUT, (const uint8_t *)output + sent, size - sent < PIECE_BYTES ? size - sent : PIECE_BYTES);
    }
}

/* One inference counts a few layers only, so that the demo's RAM does not grow with the model. */
static void observe(void *context, unsigned layer) {
    const uint64_t now = stopwatch_read();
    job *job = context;
    const unsigned place = layer - job->order.first_layer;
    if (place < PROFILED_LAYERS) job->layer_cycles[place] += now - job->layer_start;
    job->layer_start = stopwatch_read();
}

static void infer(server *self) {
    job *job = &self->job;
    const uint32_t options = job->order.options;
    const tinyseg_probe probe = {
        .raw_input = options & RAW_INPUT, .observer = options & PROFILE ? observe : NULL, .context = job};
    stopwatch_start();
    const tinyseg_status status = tinyseg_run_probed(self->model, demo_image, demo_output, options ? &probe : NULL);
    job->receipt.cycles = stopwatch_stop();
    if (status != TINYSEG_OK) {
        answer(self, FAILED, NULL, 0);
        return;
    }
    send_output(self, demo_output, sizeof demo_output);
    if (options & PROFILE) answer(self, LAYERS, job->layer_cycles, sizeof job->layer_cycles);
    answer(self, DONE, &job->receipt, sizeof job->receipt);
}

static void take_input(server *self, const uint8_t *piece, size_t size) {
    job *job = &self->job;
    memcpy(demo_image + sizeof demo_image - job->missing_bytes, piece, size);
    job->receipt.input_checksum = tinyseg_checksum(job->receipt.input_checksum, piece, size);
    job->missing_bytes -= size;
    if (job->missing_bytes) {
        answer(self, ACCEPTED, NULL, 0);
    } else {
        infer(self);
    }
}

static void handle(server *self, uint32_t kind, const uint8_t *body, size_t size) {
    job *job = &self->job;
    if (kind == HELLO) {
        answer(self, IDENTITY, &self->identity, sizeof self->identity);
    } else if (kind == START && size == sizeof job->order && self->identity.verdict == SELF_TEST_PASSED) {
        memset(job, 0, sizeof *job);
        memcpy(&job->order, body, size);
        job->missing_bytes = sizeof demo_image;
        answer(self, ACCEPTED, NULL, 0);
    } else if (kind == INPUT && size && size <= job->missing_bytes) {
        take_input(self, body, size);
    } else if (kind < IDENTITY) { /* Answering an answer would never end on a line that echoes. */
        answer(self, REFUSED, NULL, 0);
    }
}

void link_serve(tinyseg_model *model, self_test_verdict verdict, uint64_t cycles) {
    server self = {.model = model, .identity = {VERSION, verdict, (uint16_t)port_clock_mhz(), cycles, {0}}};
    memcpy(self.identity.fingerprint, demo_fingerprint, sizeof demo_fingerprint);
    frame_reader reader = {0};
    for (;;) {
        header head;
        const int byte = port_read();
        const size_t size = byte < 0 ? 0 : frame_read(&reader, (uint8_t)byte);
        if (size < sizeof head) continue;
        memcpy(&head, reader.bytes, sizeof head);
        self.tag = head.tag;
        handle(&self, head.kind, reader.bytes + sizeof head, size - sizeof head);
    }
}
