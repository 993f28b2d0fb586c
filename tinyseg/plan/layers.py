"""What the native compiler makes of a Graph: layers that each turn a few rows into one."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tinyseg.graph import Node
from tinyseg.plan.costs import Tally, tally

PADDING_ROW = -1
READ_SLACK = 16
"""Kernels load whole vectors, so this many bytes after any row must be readable."""


@dataclass(frozen=True)
class Function:
    """A C function that parameters point to. One with `arguments` is a slider, made for this model."""

    name: str
    arguments: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False)
class Struct:
    """A constant of a type in ts_kernels.h. An array, or a list of structs, stands for a pointer to it."""

    type: str
    fields: Mapping[str, int | Function | np.ndarray | Struct | list[Struct]]

    def walk(self) -> Iterator[object]:
        """The struct and all that it holds or points to."""
        yield self
        for value in self.fields.values():
            for item in value if isinstance(value, list) else [value]:
                yield from item.walk() if isinstance(item, Struct) else [item]

    @property
    def functions(self) -> set[Function]:
        return {item for item in self.walk() if isinstance(item, Function)}


def struct(type: str, /, **fields: int | Function | np.ndarray | Struct | list[Struct] | None) -> Struct:
    """Every field must be given, so that its size is known. None is a null pointer."""
    return Struct(type, {name: 0 if value is None else value for name, value in fields.items()})


@dataclass(frozen=True, eq=False)
class Rows:
    """A tensor as it is stored: rows that may each lie anywhere. With `data`, they are in flash."""

    name: str
    height: int
    row_bytes: int
    data: bytes | None = None


@dataclass(frozen=True)
class Read:
    """One of the row pointers that a kernel is handed at each step."""

    source: Rows | None
    rows: tuple[int, ...]
    offset: int = 0
    padding_value: int = 0
    padding_bytes: int = 0


@dataclass(frozen=True, eq=False)
class Work:
    """A kernel, its parameters, and what one step of it takes."""

    kernel: str
    parameters: Struct
    tally: Tally
    scratch_bytes: int = 0
    macs: float = 0
    larger: Work | None = None
    """Gives the same bytes from more flash, perhaps sooner."""


@dataclass(frozen=True, eq=False)
class Layer:
    node: Node | None
    work: Work
    reads: tuple[Read, ...]
    output: Rows
    shape: tuple[int, int, int]
    writes: tuple[int, ...]
    """The output row of each step. A row that several steps write is ready after the last."""
    steps: tuple[int, ...]
    """The steps whose rows something reads."""

    @cached_property
    def inputs(self) -> tuple[Rows, ...]:
        return tuple(dict.fromkeys(read.source for read in self.reads if read.source))

    def step_tally(self, work: Work) -> Tally:
        """One step of either form of its work, with the scheduler's share."""
        clamp = work.parameters.fields.get("clamp")
        clamped = clamp.fields["size"] if isinstance(clamp, Struct) else 0
        assert isinstance(clamped, int)
        around = tally("step", read=len(self.reads), clamp=clamped > 0, clamped_byte=clamped)
        return work.tally + tally(work.kernel, call=1) + around

    @property
    def is_input(self) -> bool:
        """Whether it reads the caller's image, which no other layer does."""
        return self.work.kernel == "ts_input"

    @property
    def has_one_step_a_row(self) -> bool:
        return len(self.writes) == self.output.height


@dataclass(frozen=True, eq=False)
class Program:
    """Layers in an order in which they could run whole. The last writes the caller's output."""

    layers: tuple[Layer, ...]
    image: Rows
    logits: Rows


def round_up(size: int, multiple: int) -> int:
    return size + -size % multiple
