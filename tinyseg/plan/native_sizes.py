"""Upper bounds on the native runtime's flash and stack, without compiling. Every self-test checks them."""

from __future__ import annotations

from collections.abc import Iterable, Set
from typing import get_args

import numpy as np

from tinyseg.board import XTENSA, Core
from tinyseg.plan.job import Job, Kernels
from tinyseg.plan.layers import Function, Struct, Work, round_up
from tinyseg.plan.linking import Linked, array_key
from tinyseg.plan.sliders import slider_bytes

# The most that GCC 12 at -O2 made of each function, with all that it calls: portable, DSP and Helium.
CODE_BYTES = {
    "ts_add": (710, 590, 690),
    "ts_add_linear": (1360, 990, 930),
    "ts_argmax": (350, 230, 240),
    "ts_average_pool": (1420, 820, 510),
    "ts_conv": (1180, 830, 850),
    "ts_copy": (720, 380, 360),
    "ts_depthwise_bytes": (2060, 1630, 2360),
    "ts_depthwise_pairs": (1720, 1560, 1780),
    "ts_depthwise_sliding": (200, 260, 280),
    "ts_gather_bytes": (100, 90, 100),
    "ts_gather_pairs2": (200, 530, 530),
    "ts_gather_pairs3": (210, 700, 700),
    "ts_input": (200, 270, 310),
    "ts_lookup": (240, 240, 100),
    "ts_mask_16": (370, 350, 390),
    "ts_mask_32": (370, 350, 390),
    "ts_max_pool": (460, 810, 740),
    "ts_multiply_bytes_any": (500, 340, 1080),
    "ts_multiply_bytes_last1": (500, 340, 580),
    "ts_multiply_bytes_last2": (500, 340, 730),
    "ts_multiply_bytes_last3": (500, 340, 890),
    "ts_multiply_bytes_rectified": (500, 340, 1020),
    "ts_multiply_bytes_signed": (500, 340, 1030),
    "ts_multiply_plain": (2200, 2810, 2980),
    "ts_multiply_rectified2": (660, 870, 870),
    "ts_multiply_rectified3": (710, 1170, 1170),
    "ts_multiply_rows": (1500, 950, 920),
    "ts_multiply_signed2": (650, 900, 900),
    "ts_multiply_signed3": (700, 1210, 1210),
    "ts_prelu": (460, 410, 560),
    "ts_reduce": (1540, 820, 720),
    "ts_resize": (540, 500, 600),
    "ts_resize_argmax": (470, 520, 600),
    "ts_resize_argmax_pairs": (720, 400, 400),
    "ts_resize_pairs": (1070, 670, 670),
    "ts_scatter_bytes": (100, 100, 80),
    "ts_slide_3x3": (510, 0, 0),
    "ts_slide_5x5": (620, 0, 0),
    "ts_softmax": (800, 450, 500),
    "ts_winograd_rectified2": (1480, 1630, 1630),
    "ts_winograd_rectified3": (1940, 2220, 2220),
    "ts_winograd_signed2": (1470, 1680, 1680),
    "ts_winograd_signed3": (1930, 2290, 2290),
    "ts_winograd_transform": (380, 130, 130),
}
_ALWAYS_BYTES = {"portable": 1900, "dsp": 1000, "helium": 1000}
"""The scheduler, the checksum and the program's own struct, and what they and the kernels take from libc."""
_ROWS_BYTES = 600
_OTHER_COMPILERS = 1.25
_LAYER_BYTES = 24

_DEEPEST_STACK_BYTES = 720
_EXTRA_STACK_BYTES = 256
"""For the Xtensa's register windows, and for the vectors that Clang spills with Helium."""
_ROWS_STATE_WORDS = 5


def flash_bytes(linked: Linked, job: Job) -> int:
    parameters = [entry.work.parameters for entry in linked.entries if not entry.is_repeat]
    reads = [read for entry in linked.entries for read in entry.reads]
    tables = [linked.steps, linked.constants, *(table for e in linked.entries for table in (e.slots, e.rows))]
    data = _data_bytes([linked.raw_input, *parameters, *reads], tables) + _LAYER_BYTES * len(linked.entries)
    around = _ALWAYS_BYTES[job.kernels] + _ROWS_BYTES * job.rows
    return data + _code_bytes(linked.functions, job.kernels) + round(around * _OTHER_COMPILERS)


def growth_bytes(work: Work, present: Set[Function], kernels: Kernels) -> int:
    """The flash that switching to the work's larger form adds to a program with these functions."""
    assert work.larger
    data = _data_bytes([work.larger.parameters]) - _data_bytes([work.parameters])
    return data + _code_bytes(work.larger.parameters.functions - present, kernels)


def weight_bytes(parameters: Struct) -> int:
    return sum(item.nbytes for item in parameters.walk() if isinstance(item, np.ndarray))


def stack_bytes(linked: Linked, blocks: int, core: Core) -> int:
    extra = _EXTRA_STACK_BYTES * (core == XTENSA or core.kernels == "helium")
    return _DEEPEST_STACK_BYTES + extra + 4 * (linked.most_reads + blocks)


def state_bytes(blocks: int, by_rows: bool) -> int:
    """The size of a tinyseg_model, but for a camera's part."""
    return 4 * (blocks + _ROWS_STATE_WORDS * by_rows)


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


def code_bytes(name: str, kernels: Kernels) -> int:
    return CODE_BYTES[name][get_args(Kernels).index(kernels)]


def _code_bytes(functions: Set[Function], kernels: Kernels) -> int:
    assembled = {function for function in functions if function.arguments and kernels == "dsp"}
    compiled = sum(
        code_bytes(name, kernels) for name in {function.name for function in functions - assembled}
    )
    return round(compiled * _OTHER_COMPILERS) + sum(map(slider_bytes, assembled))
