"""What is too large and by how much, and what would fit. Every suggestion has been planned, and fits."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

from tinyseg.board import Board, list_boards
from tinyseg.costs import plan_runtime
from tinyseg.emit.render import printable
from tinyseg.errors import TinysegError
from tinyseg.goal import Target
from tinyseg.graph import Graph
from tinyseg.graph.shrink import at_size, smaller_sizes
from tinyseg.plan.budget import RUNTIMES, Budget, Runtime
from tinyseg.report.limits import check_limits
from tinyseg.report.units import shortened, size, sizes
from tinyseg.target.verdict import NOT_BUILT

_PEAK_BUFFERS_NAMED = 3
_NO_REMEDY = "No one change of option, board or input size is enough: shrink the network."


def explain_misfit(budget: Budget, planned: Sequence[Budget], target: Target) -> str:
    """Of a runtime that is over the board's memory or a limit. `planned` are all that were asked for."""
    verdict = "is over a limit on" if budget.fits else "does not fit"
    remedies = list(_Adviser(budget, planned, target).remedies()) or [_NO_REMEDY]
    return "\n  ".join(
        [f"{budget.runtime} {verdict} {printable(budget.board.name)}.", *_excesses(budget), *remedies]
    )


def _excesses(budget: Budget) -> Iterator[str]:
    if excess := budget.excess_over_limit:
        limit = budget.ram_bytes - excess
        yield f"It needs {size(budget.ram_bytes)} of RAM, {size(excess)} over the limit of {size(limit)}."
    for memory in (*budget.banks, budget.flash):
        if memory.excess:
            parts = sizes(memory.parts.items())
            yield f"The {size(memory.size)} of {memory.name} is {size(memory.excess)} short, for {parts}."
    if budget.runtime == "tflm" and any(bank.excess and "workspace" in bank.parts for bank in budget.banks):
        yield "Its tensors must all be in one bank."
    if not budget.fits_ram and (largest := budget.footprint.peak[:_PEAK_BUFFERS_NAMED]):
        named = sizes((f"`{shortened(printable(name))}`", count) for name, count in largest)
        yield f"Largest at the peak: {named}."


class _Adviser:
    """Tries one change at a time, and keeps those with which the runtime fits and meets every limit."""

    def __init__(self, budget: Budget, planned: Sequence[Budget], target: Target) -> None:
        self.budget, self.planned, self.target = budget, planned, target

    def remedies(self) -> Iterator[str]:
        for change, plan in (*self._other_options(), *self._other_board(), *self._smaller_input()):
            if plan:
                ram, flash = size(plan.ram_bytes), size(plan.footprint.flash_bytes)
                yield f"It fits with {change} ({ram} of RAM, {flash} of flash)."

    def _other_options(self) -> Iterator[tuple[str, Budget | None]]:
        budget, target, options = self.budget, self.target, self.target.options
        for other in (name for name in RUNTIMES if name != budget.runtime):
            alone = replace(target, runtimes=(other,))
            known = next((each for each in self.planned if each.runtime == other), None)
            yield f"--runtime {other}", _if_passing(known, alone) if known else self._try(alone, other)
        if not options.rows and budget.by_rows:
            yield "--rows", _if_passing(budget.by_rows, target)
        if budget.fits_ram and options.goal != "speed":  # A layer that is computed again takes flash too.
            yield "--goal speed", self._try(replace(target, options=replace(options, goal="speed")))
        if options.output == "logits":
            yield "--output mask", self._try(replace(target, options=replace(options, output="mask")))
        if budget.excess_over_limit and not any(memory.excess for memory in (*budget.banks, budget.flash)):
            kib = -(-budget.ram_bytes // 1024)
            yield (
                f"--ram-limit {kib}K",
                self._try(replace(target, options=replace(options, ram_limit=kib * 1024))),
            )

    def _other_board(self) -> Iterator[tuple[str, Budget | None]]:
        """The one with the least RAM, complete boards first. None helps against the user's own limits."""
        budget = self.budget
        if budget.excess_over_limit or not _meets_limits(budget, self.target):
            return
        for board in sorted(list_boards(), key=lambda each: (not each.is_complete, _ram_size(each))):
            has_room = _ram_size(board) >= budget.ram_bytes and board.flash.size >= budget.flash.used
            if has_room and board != budget.board and (plan := self._try(replace(self.target, board=board))):
                yield f"--board {board.name}", plan
                return

    def _smaller_input(self) -> Iterator[tuple[str, Budget | None]]:
        """The largest that fits, by bisection."""
        budget, graph = self.budget, self.budget.job.graph
        room = min(_ram_size(budget.board), budget.options.ram_limit or math.inf)
        # Large plans are slow, so none is made where the image alone would fill the RAM.
        most_pixels = math.inf if budget.options.rows else room / graph.input.hwc[2]
        candidates = [sides for sides in smaller_sizes(graph) if math.prod(sides) < most_pixels]

        @cache
        def plan(sides: tuple[int, int]) -> Budget | None:
            smaller = at_size(graph, *sides)
            return self._try(self.target, graph=smaller) if smaller else None

        if candidates and plan(candidates[0]):
            height, width = candidates[bisect_left(candidates, True, 1, key=lambda each: not plan(each)) - 1]
            yield f"the same network at an input of {height}x{width}", plan((height, width))

    def _try(
        self, target: Target, runtime: Runtime | None = None, graph: Graph | None = None
    ) -> Budget | None:
        job = self.budget.job
        try:
            plan = plan_runtime(graph or job.graph, job.pixels, target, runtime or self.budget.runtime)
        except TinysegError:
            return None
        return _if_passing(plan, target)


def _if_passing(budget: Budget, target: Target) -> Budget | None:
    return budget if budget.fits and _meets_limits(budget, target) else None


def _meets_limits(budget: Budget, target: Target) -> bool:
    return all(check.passed for check in check_limits(target, budget, NOT_BUILT))


def _ram_size(board: Board) -> int:
    return sum(bank.size for bank in board.banks)
