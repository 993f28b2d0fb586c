"""Gives a runtime's planner its room on a board, and judges what it answers."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from importlib import import_module
from itertools import product
from typing import Literal, Protocol, get_args

from tinyseg.board import Board
from tinyseg.errors import TinysegError
from tinyseg.graph import Graph, Tensor
from tinyseg.graph.check import for_mask
from tinyseg.graph.pixels import PixelTable
from tinyseg.plan.job import BLOCK_ALIGNMENT, Footprint, Goal, Job, Output

Runtime = Literal["native", "tflm"]
RUNTIMES: tuple[Runtime, ...] = get_args(Runtime)

# What the demo application needs beside the library. The stack includes one interrupt's frame.
DEMO_STACK_BYTES = 512
DEMO_VARIABLE_BYTES = 64
DEMO_CODE_BYTES = 3840
LEAST_TEST_IMAGE_BYTES = 256

_FIRST_GUESS_OF_STACK_AND_STATE = 2048


class Plan(Protocol):
    @property
    def footprint(self) -> Footprint: ...

    @property
    def logits(self) -> Tensor: ...


@dataclass(frozen=True)
class Options:
    output: Output = "mask"
    goal: Goal = "balanced"
    ram_limit: int | None = None
    """A gate on `ram_bytes`, below what the board has."""

    def __post_init__(self) -> None:
        require_choice("output", self.output, get_args(Output))
        require_choice("goal", self.goal, get_args(Goal))


@dataclass(frozen=True)
class Usage:
    """One memory of the board, and the bytes of each thing in it."""

    name: str
    size: int
    parts: Mapping[str, int]

    @property
    def used(self) -> int:
        return sum(self.parts.values())

    @property
    def excess(self) -> int:
        return max(self.used - self.size, 0)


@dataclass(frozen=True, eq=False)
class Budget:
    runtime: Runtime
    board: Board
    options: Options
    job: Job
    plan: Plan
    image_bank: str
    output_bank: str

    @property
    def footprint(self) -> Footprint:
        return self.plan.footprint

    @property
    def block_bytes(self) -> int:
        return sum(self.footprint.blocks.values())

    @property
    def workspace_bytes(self) -> int:
        return self.block_bytes + self.footprint.state_bytes + self.footprint.stack_bytes

    @property
    def ram_bytes(self) -> int:
        return self.workspace_bytes + self.job.image_bytes + self.job.output_bytes

    @cached_property
    def banks(self) -> tuple[Usage, ...]:
        fastest = self.board.banks[0].name
        placed = [
            *((bank, "workspace", max(size, 1)) for bank, size in self.footprint.blocks.items()),
            (self.image_bank, "image", self.job.image_bytes),
            (self.output_bank, "output", self.job.output_bytes),
            (fastest, "stack", self.footprint.stack_bytes),
            (fastest, "state", self.footprint.state_bytes),
            (fastest, "demo", DEMO_STACK_BYTES + DEMO_VARIABLE_BYTES),
        ]
        return tuple(
            Usage(
                bank.name,
                bank.size,
                {what: _padded(size) for name, what, size in placed if name == bank.name},
            )
            for bank in self.board.banks
        )

    @property
    def flash(self) -> Usage:
        parts = {"model": self.footprint.flash_bytes, "demo": DEMO_CODE_BYTES + LEAST_TEST_IMAGE_BYTES}
        return Usage("flash", self.board.flash.size, parts)

    @property
    def test_image_bytes(self) -> int:
        """As much of a whole image as the flash has room for."""
        return min(self.job.image_bytes, LEAST_TEST_IMAGE_BYTES + max(self.flash.size - self.flash.used, 0))

    @property
    def excess_over_limit(self) -> int:
        limit = self.options.ram_limit
        return 0 if limit is None else max(self.ram_bytes - limit, 0)

    @property
    def fits_ram(self) -> bool:
        return not self.excess_over_limit and not any(bank.excess for bank in self.banks)

    @property
    def fits(self) -> bool:
        return self.fits_ram and not self.flash.excess


def require_choice(name: str, value: str, choices: Iterable[str]) -> None:
    if value not in choices:
        raise TinysegError(f"The {name} {value!r} is not one of {', '.join(choices)}.")


def make_budget(
    graph: Graph, pixels: PixelTable | None, board: Board, runtime: Runtime, options: Options
) -> Budget:
    """Stack and state take from the room, but only a plan tells their size: a wrong guess means a second."""
    require_choice("runtime", runtime, RUNTIMES)
    graph = for_mask(graph) if options.output == "mask" else graph
    flash_room = board.flash.size - DEMO_CODE_BYTES - LEAST_TEST_IMAGE_BYTES
    job = Job(graph, options.output, pixels, board.core, {}, options.goal, flash_room)
    budget = _plan_beside(_FIRST_GUESS_OF_STACK_AND_STATE, job, board, runtime, options)
    if budget.fits_ram:
        return budget
    needed = _padded(budget.footprint.stack_bytes) + _padded(budget.footprint.state_bytes)
    return _plan_beside(needed, job, board, runtime, options)


def _plan_beside(stack_and_state: int, job: Job, board: Board, runtime: Runtime, options: Options) -> Budget:
    free = {bank.name: bank.size for bank in board.banks}
    free[board.banks[0].name] -= stack_and_state + DEMO_STACK_BYTES + DEMO_VARIABLE_BYTES
    in_one_piece = runtime == "tflm"
    image_bank, output_bank = _place_image_and_output(free, job, in_one_piece)
    room = _less_image_and_output(free, job, image_bank, output_bank)
    if options.ram_limit is not None and not in_one_piece:
        room = _fastest_part(room, options.ram_limit - stack_and_state - job.image_bytes - job.output_bytes)
    job = replace(job, room={bank: max(size - size % BLOCK_ALIGNMENT, 0) for bank, size in room.items()})
    planner = getattr(import_module(f"tinyseg.plan.{runtime}"), f"plan_{runtime}")
    return Budget(runtime, board, options, job, planner(job), image_bank, output_bank)


def _place_image_and_output(free: Mapping[str, int], job: Job, in_one_piece: bool) -> tuple[str, str]:
    """The banks that leave the workspace the largest piece, or else the most of the fastest RAM."""

    def merit(banks: tuple[str, str]) -> tuple[int, ...]:
        left = list(_less_image_and_output(free, job, *banks).values())
        overflow = sum(size for size in left if size < 0)
        return overflow, max(left) if in_one_piece else 0, *left

    return max(product(free, free), key=merit)


def _less_image_and_output(
    free: Mapping[str, int], job: Job, image_bank: str, output_bank: str
) -> dict[str, int]:
    left = dict(free)
    left[image_bank] -= _padded(job.image_bytes)
    left[output_bank] -= _padded(job.output_bytes)
    return left


def _fastest_part(room: Mapping[str, int], total: int) -> dict[str, int]:
    part = {}
    for bank, size in room.items():
        part[bank] = max(min(size, total), 0)
        total -= part[bank]
    return part


def _padded(size: int) -> int:
    return size + -size % BLOCK_ALIGNMENT
