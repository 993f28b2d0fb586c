"""Upper bounds on the native runtime's flash and stack, without compiling. Every self-test checks them."""

from __future__ import annotations

from collections.abc import Iterable, Set

import numpy as np

from tinyseg.plan.job import Kernels
from tinyseg.plan.layers import Function, Struct, Work, round_up
from tinyseg.plan.linking import Linked, array_key

# The most that GCC 12 at -O2 made of each function, with its private helpers, on any core. Numbered forms
# for two and three lanes share an entry.
_CODE_BYTES = {
    "ts_add": 580,
    "ts_add_linear": 1300,
    "ts_argmax": 240,
    "ts_average_pool": 620,
    "ts_conv": 800,
    "ts_copy": 380,
    "ts_depthwise_3x3": 540,
    "ts_depthwise_bytes": 1300,
    "ts_depthwise_pairs": 1500,
    "ts_gather_bytes": 90,
    "ts_gather_pairs": 700,
    "ts_input": 310,
    "ts_lookup": 130,
    "ts_max_pool": 700,
    "ts_multiply_bytes": 1300,
    "ts_multiply_plain": 2900,
    "ts_multiply_rectified": 1220,
    "ts_multiply_rows": 1400,
    "ts_multiply_signed": 1220,
    "ts_prelu": 440,
    "ts_reduce": 800,
    "ts_resize": 600,
    "ts_resize_argmax": 590,
    "ts_softmax": 720,
    "ts_winograd_rectified": 2400,
    "ts_winograd_signed": 2400,
    "ts_winograd_transform": 200,
}
_ALWAYS_BYTES = {"portable": 1900, "dsp": 1000, "helium": 1000}
"""The scheduler, the checksum and the program's own struct, and what they and the kernels take from libc."""
_OTHER_COMPILERS = 1.25
_LAYER_BYTES = 24

_DEEPEST_STACK_BYTES = 720


def flash_bytes(linked: Linked, kernels: Kernels) -> int:
    parameters = [entry.work.parameters for entry in linked.entries if not entry.is_repeat]
    reads = [read for entry in linked.entries for read in entry.reads]
    tables = [linked.steps, linked.constants, *(table for e in linked.entries for table in (e.slots, e.rows))]
    data = _data_bytes([linked.raw_input, *parameters, *reads], tables) + _LAYER_BYTES * len(linked.entries)
    return data + _code_bytes(linked.functions, kernels) + round(_ALWAYS_BYTES[kernels] * _OTHER_COMPILERS)


def growth_bytes(work: Work, present: Set[Function], kernels: Kernels) -> int:
    """The flash that switching to the work's larger form adds to a program with these functions."""
    assert work.larger
    data = _data_bytes([work.larger.parameters]) - _data_bytes([work.parameters])
    return data + _code_bytes(work.larger.parameters.functions - present, kernels)


def weight_bytes(parameters: Struct) -> int:
    return sum(item.nbytes for item in parameters.walk() if isinstance(item, np.ndarray))


def stack_bytes(linked: Linked, blocks: int) -> int:
    return _DEEPEST_STACK_BYTES + 4 * (linked.most_reads + blocks)


def _data_bytes(structs: Iterable[Struct], arrays: Iterable[np.ndarray] = ()) -> int:
    """Equal arrays count once, as they are written once."""
    items = [*arrays, *(item for each in structs for item in each.walk())]
    distinct = {array_key(item): item.nbytes for item in items if isinstance(item, np.ndarray)}
    words = sum(
        not isinstance(value, Struct)
        for item in items
        if isinstance(item, Struct)
        for value in item.fields.values()
    )
    return sum(round_up(size, 4) for size in distinct.values()) + 4 * words


def _code_bytes(functions: Iterable[Function], kernels: Kernels) -> int:
    total = 0
    for function in functions:
        if not function.arguments:
            size = _CODE_BYTES.get(function.name) or _CODE_BYTES[function.name.rstrip("23")]
            total += round(size * _OTHER_COMPILERS)
        elif kernels == "dsp":
            total += _slider_bytes(*function.arguments[3:7])
    return total


def _slider_bytes(in_step: int, advance: int, pixels: int, out_step: int) -> int:
    """As the macros of ts_slide_dsp.h expand, if every instruction took four bytes."""

    def access(step: int) -> int:
        return 1 + sum(step >= limit for limit in (2**8, 2**12, 2**20))

    column = 3 * access(in_step) + 1
    copies = (4 if pixels > 4 else 0) + (pixels - 1) % 4 + 1
    return 4 * (40 + 2 * column + copies * (advance * column + 12 + access(out_step)))
