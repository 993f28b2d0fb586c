#include "ts_program.h"

#define SLOT(regions, slot) ((regions)[(slot) >> TS_REGION_SHIFT] + ((slot) & ((1u << TS_REGION_SHIFT) - 1)))

void ts_run(const ts_program *program, const tinyseg_model *model, const int8_t **in, const void *image, void *output,
            const tinyseg_probe *probe) {
    const int8_t *regions[TS_FIRST_BLOCK + TINYSEG_BLOCK_COUNT];
    regions[TS_IMAGE] = image, regions[TS_OUTPUT] = output, regions[TS_CONSTANTS] = program->constants;
    for (int block = 0; block < TINYSEG_BLOCK_COUNT; block++) regions[TS_FIRST_BLOCK + block] = model->blocks[block];
    if (probe && probe->logits_checksum) *probe->logits_checksum = 0;

    ts_call call;
    call.in = in, call.scratch = model->blocks[0];
    for (const uint16_t *next = program->steps, *end = next + 2 * program->step_count; next != end; next += 2) {
        const ts_layer *layer = program->layers + next[0];
        const int step = next[1];
        for (int at = 0; at < layer->read_count; at++) {
            const ts_read *read = layer->reads + at;
            const int row = read->rows[step];
            const ts_slot slot = row < 0 ? read->padding : read->slots[row] + (ts_slot)read->offset;
            in[at] = SLOT(regions, slot);
        }
        call.out = (int8_t *)(uintptr_t)SLOT(regions, layer->slots[layer->rows[step]]);
        call.step = step;
        if (!probe) {
            layer->kernel(layer->parameters, &call);
            continue;
        }
        layer->kernel(probe->raw_input && layer->kernel == ts_input ? program->raw_input : layer->parameters, &call);
        if (probe->logits_checksum && layer == program->logits)
            *probe->logits_checksum =
                tinyseg_checksum(*probe->logits_checksum, call.out, (size_t)program->logits_row_bytes);
        if (probe->observer) probe->observer(probe->context, next[0]);
    }
}

tinyseg_status tinyseg_init(tinyseg_model *model, const tinyseg_block blocks[TINYSEG_BLOCK_COUNT]) {
    static const size_t sizes[TINYSEG_BLOCK_COUNT] = TINYSEG_BLOCK_SIZES;
    for (int block = 0; block < TINYSEG_BLOCK_COUNT; block++) {
        void *start = blocks[block].start;
        if (!start || blocks[block].size < sizes[block] || (uintptr_t)start % TINYSEG_BLOCK_ALIGNMENT)
            return TINYSEG_BAD_WORKSPACE;
        model->blocks[block] = start;
    }
    return TINYSEG_OK;
}

tinyseg_status tinyseg_run(tinyseg_model *model, const tinyseg_pixel *image, tinyseg_output *output) {
    return tinyseg_run_probed(model, image, output, NULL);
}
