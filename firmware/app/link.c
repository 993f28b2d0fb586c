/* The host speaks first, and then waits for the whole answer: the line is read only while nothing else is done.
 * A damaged frame gets no answer, which could collide with the next frame. All numbers are little-endian. */
#include "link.h"

#include <string.h>

#include "demo.h"
#include "feed.h"
#include "frames.h"
#include "port.h"

#define VERSION 1
#define PIECE_BYTES (FRAME_PAYLOAD_BYTES - sizeof(header))
#define PROFILED_LAYERS 16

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
    tinyseg_probe probe;
    feed feed;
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

static void send_output(void *context, const void *output, size_t size) {
    server *self = context;
    receipt *receipt = &self->job.receipt;
    receipt->output_checksum = tinyseg_checksum(receipt->output_checksum, output, size);
    for (size_t sent = 0; sent < size; sent += PIECE_BYTES) {
        answer(self, OUTPUT, (const uint8_t *)output + sent, size - sent < PIECE_BYTES ? size - sent : PIECE_BYTES);
    }
}

/* One inference counts a few layers only, so that the demo's RAM does not grow with the model. */
static void observe(void *context, unsigned layer) {
    job *job = context;
    const uint64_t now = feed_cycles_now(&job->feed);
    const unsigned place = layer - job->order.first_layer;
    if (place < PROFILED_LAYERS) job->layer_cycles[place] += now - job->layer_start;
    job->layer_start = feed_cycles_now(&job->feed);
}

static bool start(server *self, const uint8_t *body) {
    job *job = &self->job;
    memset(job, 0, sizeof *job);
    memcpy(&job->order, body, sizeof job->order);
    const uint32_t options = job->order.options;
    job->probe.raw_input = options & RAW_INPUT;
    job->probe.observer = options & PROFILE ? observe : NULL;
    job->probe.context = job;
    job->feed.model = self->model;
    job->feed.probe = options ? &job->probe : NULL;
    job->feed.is_frame = TINYSEG_HAS_CAMERA && !job->probe.raw_input;
    job->feed.give = send_output;
    job->feed.context = self;
    return feed_start(&job->feed);
}

static void take_input(server *self, const uint8_t *piece, size_t size) {
    job *job = &self->job;
    job->receipt.input_checksum = tinyseg_checksum(job->receipt.input_checksum, piece, size);
    feed_take(&job->feed, piece, size);
    if (job->feed.status != TINYSEG_OK) {
        answer(self, FAILED, NULL, 0);
    } else if (feed_missing_bytes(&job->feed)) {
        answer(self, ACCEPTED, NULL, 0);
    } else {
        if (job->order.options & PROFILE) answer(self, LAYERS, job->layer_cycles, sizeof job->layer_cycles);
        job->receipt.cycles = job->feed.cycles;
        answer(self, DONE, &job->receipt, sizeof job->receipt);
    }
}

static void handle(server *self, uint32_t kind, const uint8_t *body, size_t size) {
    if (kind == HELLO) {
        answer(self, IDENTITY, &self->identity, sizeof self->identity);
    } else if (kind == START && size == sizeof(order) && self->identity.verdict == SELF_TEST_PASSED) {
        answer(self, start(self, body) ? ACCEPTED : REFUSED, NULL, 0);
    } else if (kind == INPUT && size && size <= feed_missing_bytes(&self->job.feed)) {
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
