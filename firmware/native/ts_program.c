#include "ts_program.h"

#include "ts_blocks.h"

#define SLOT(regions, slot) ((int8_t *)((regions)[(slot) >> TS_REGION_SHIFT] + TS_SLOT_OFFSET(slot)))

void ts_run(const tinyseg_model *model, uintptr_t image, uintptr_t output, const tinyseg_probe *probe, int first,
            int end) {
    const ts_program *const program = &ts_model;
    uintptr_t regions[TS_FIRST_BLOCK + TINYSEG_BLOCK_COUNT];
    regions[TS_IMAGE] = image, regions[TS_OUTPUT] = output, regions[TS_CONSTANTS] = (uintptr_t)program->constants;
    for (int block = 0; block < TINYSEG_BLOCK_COUNT; block++)
        regions[TS_FIRST_BLOCK + block] = (uintptr_t)model->blocks[block];

    const int8_t *in[TS_MOST_READS];
    ts_call call;
    call.in = in, call.scratch = model->blocks[0];
    for (const uint16_t *next = program->steps + 2 * first, *last = program->steps + 2 * end; next != last; next += 2) {
        const ts_layer *layer = program->layers + next[0];
        const int step = next[1];
        for (int at = 0; at < layer->read_count; at++) {
            const ts_read *read = layer->reads + at;
            const int row = read->rows[step];
            const ts_slot slot = row < 0 ? read->padding : read->slots[row] + (ts_slot)read->offset;
            in[at] = SLOT(regions, slot);
        }
        call.out = SLOT(regions, layer->slots[layer->rows[step]]);
        call.step = step;
        if (!probe) {
            layer->kernel(layer->parameters, &call);
            continue;
        }
        layer->kernel(probe->raw_input && layer->kernel == ts_input ? program->raw_input : layer->parameters, &call);
        if (probe->logits_checksum && next[0] == TS_LOGITS_LAYER)
            *probe->logits_checksum = tinyseg_checksum(*probe->logits_checksum, call.out, TS_LOGITS_ROW_BYTES);
        if (probe->observer) probe->observer(probe->context, next[0]);
    }
}

tinyseg_status tinyseg_init(tinyseg_model *model, const tinyseg_block blocks[TINYSEG_BLOCK_COUNT]) {
    model->blocks[0] = NULL; /* Until the end, this makes every other call refuse. */
#if TINYSEG_ROWS
    ts_abandon_frame(model);
#endif
    if (!ts_blocks_will_do(blocks)) return TINYSEG_BAD_WORKSPACE;
    for (int block = 0; block < TINYSEG_BLOCK_COUNT; block++) model->blocks[block] = blocks[block].start;
    return TINYSEG_OK;
}

tinyseg_status tinyseg_run_probed(tinyseg_model *model, const void *image, tinyseg_output *output,
                                  const tinyseg_probe *probe) {
    if (!ts_begin(model, probe)) return TINYSEG_BAD_WORKSPACE;
    ts_run(model, (uintptr_t)image, (uintptr_t)output, probe, 0, TS_STEP_COUNT);
    return TINYSEG_OK;
}

tinyseg_status tinyseg_run(tinyseg_model *model, const tinyseg_pixel *image, tinyseg_output *output) {
    return tinyseg_run_probed(model, image, output, NULL);
}
