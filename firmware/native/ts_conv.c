/* Convolution: gathering patches, and the loops over chunks of the row and blocks of channels. */
#include "ts_scale.h"

/* ---- Gathering ---- */

#if !TS_DSP
TS_INLINE void gather_pairs(const ts_gathering *g, int lanes) {
    for (int column = 0; column < g->columns; column++)
        for (int lane = 0; lane < lanes; lane++) {
            const int8_t *from = g->from[lane] + column * g->from_step;
            uint32_t *to = (uint32_t *)(void *)(g->to + column * g->to_step) + lane;
            int left = g->channels;
            for (; left > 2; left -= 4, from += 4, to += 2 * lanes) {
                to[0] = ts_low_halves((uint32_t)from[0], (uint32_t)from[2]);
                to[lanes] = ts_low_halves((uint32_t)from[1], (uint32_t)from[3]);
            }
            if (left > 0) to[0] = ts_low_halves((uint32_t)from[0], (uint32_t)from[1]);
        }
}

void ts_gather_pairs2(const ts_gathering *gathering) { gather_pairs(gathering, 2); }
void ts_gather_pairs3(const ts_gathering *gathering) { gather_pairs(gathering, 3); }
#endif

#if !TS_HELIUM
void ts_gather_bytes(const ts_gathering *g) {
    for (int column = 0; column < g->columns; column++)
        for (int c = 0; c < g->channels; c++) g->to[column * g->to_step + c] = g->from[0][column * g->from_step + c];
}

void ts_scatter_bytes(const ts_gathering *gathering) { ts_gather_bytes(gathering); }
#endif

/* Gathers `columns` columns, the first at input pixel x of the first lane. Each lane must lie wholly
 * inside the row, or else `columns` must be 1. */
static void gather_run(const ts_conv_part *part, const int8_t *const *in, const int8_t *padding, int x, int columns,
                       int8_t *to) {
    const unsigned width = (unsigned)part->in_width;
    const int x1 = x + part->second_x, x2 = x + part->third_x;
    const ts_conv_source *source = part->sources, *const end = source + part->source_count;
    ts_gathering g;
    g.columns = columns;
    g.to_step = part->group_bytes;
    do {
        const int8_t *row = in[source->read];
        const int pitch = source->pitch;
        g.from[0] = (unsigned)x < width ? row + x * pitch : padding;
        g.from[1] = (unsigned)x1 < width ? row + x1 * pitch : padding;
        g.from[2] = (unsigned)x2 < width ? row + x2 * pitch : padding;
        g.to = to + source->offset;
        g.channels = source->channels;
        g.from_step = part->gap * pitch;
        part->gather(&g);
    } while (++source != end);
}

static void gather(const ts_conv_part *part, const int8_t *const *in, const int8_t *padding, int x, int columns,
                   int8_t *to) {
    const int gap = part->gap, last_x = part->in_width - 1 - part->third_x;
    do {
        const int run = x < 0 || x > last_x ? 1 : ts_min(columns, (last_x - x) / gap + 1);
        gather_run(part, in, padding, x, run, to);
        x += run * gap, columns -= run, to += run * part->group_bytes;
    } while (columns);
}

/* ---- One row ---- */

static void run_part(const ts_conv_part *part, const ts_call *call, const int8_t *padding) {
    int8_t *const scratch = call->scratch;
    ts_tile tile;
    tile.patches = scratch;
    tile.patch_step = part->advance * part->group_bytes;
    tile.out_step = part->out_step, tile.depth = part->depth, tile.lanes = part->lanes;
    tile.sums = (int32_t *)(void *)(scratch + part->sums_offset);
    for (int done = 0; done < part->lane_length; done += part->chunk) {
        const int x = part->first_x + done * part->stride;
        tile.pixels = ts_min(part->chunk, part->lane_length - done);
        if (part->gather) {
            const int columns = (tile.pixels - 1) * part->advance + part->window;
            for (int pass = 0; pass < part->passes; pass++)
                gather(part, call->in, padding, x + pass * part->dilation, columns,
                       scratch + pass * part->column_bytes);
            if (part->transform) part->transform(&tile);
        } else {
            tile.patches = call->in[part->sources->read] + x * part->sources->pitch;
            tile.patch_step = part->stride * part->sources->pitch;
        }
        for (const ts_conv_block *block = part->blocks; block != part->blocks + part->block_count; block++) {
            tile.out[0] = call->out + part->out_offset + done * part->out_step + block->first_channel;
            tile.out[1] = tile.out[0] + part->second_out;
            tile.out[2] = tile.out[0] + part->third_out;
            tile.weights = block->weights, tile.channels = block->channels, tile.form = block->form;
            block->multiply(&tile);
        }
    }
}

void ts_conv(const void *parameters, const ts_call *call) {
    const ts_conv_parameters *conv = parameters;
    const ts_conv_part *part = conv->parts + call->step % conv->phases * conv->part_count;
    for (int left = conv->part_count; left; left--) run_part(part++, call, call->in[conv->padding_read]);
    if (conv->clamp.size) ts_clamp_row(&conv->clamp, call->out);
}
