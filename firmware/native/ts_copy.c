/* Moves runs of bytes from the input rows to the output row. */
#include "ts_kernels.h"
#include "ts_simd.h"

void ts_copy(const void *parameters, const ts_call *call) {
    const ts_copy_parameters *p = parameters;
    const int32_t *first = p->first_moves + call->step % p->phases;
    for (const ts_move *move = p->moves + first[0]; move != p->moves + first[1]; move++) {
        const int8_t *const from = call->in[move->read] + move->from;
        int8_t *const to = call->out + move->to;
        const int from_step = move->from_step, to_step = move->to_step, size = move->size, times = move->times;
        if (times == 1) {
            TS_EACH(TS_BYTES, 2, at, some, size, ts_store_bytes(to + at, ts_load_bytes(from + at), some));
            continue;
        }
        TS_EACH(TS_BYTES, 1, at, some, size, {
            for (int time = 0; time < times; time++)
                ts_store_bytes(to + at + time * to_step, ts_load_bytes(from + at + time * from_step), some);
        });
    }
}
