"""Upper bounds on the native runtime's flash and stack, without compiling."""

from __future__ import annotations

import numpy as np

from tinyseg.plan.job import Kernels
from tinyseg.plan.layers import Function, Struct, round_up
from tinyseg.plan.linking import Linked


def flash_bytes(linked: Linked, kernels: Kernels) -> int:
    items = linked.walk()
    arrays = sum(round_up(item.nbytes, 4) for item in items if isinstance(item, np.ndarray))
    structs = sum(4 * len(item.fields) + 8 for item in items if isinstance(item, Struct))
    functions = {item for item in items if isinstance(item, Function)}
    return arrays + structs + linked.steps.nbytes + 24 * len(linked.entries) + 1500 * len(functions) + 3000


def weight_bytes(parameters: Struct) -> int:
    return sum(item.nbytes for item in parameters.walk() if isinstance(item, np.ndarray))


def stack_bytes(linked: Linked, blocks: int) -> int:
    return 800 + 4 * (linked.most_reads + blocks)
