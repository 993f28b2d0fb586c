"""What is too large and by how much, and what would fit. Every suggestion has been planned, and fits."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tinyseg.board import Board, list_boards
from tinyseg.emit.render import printable
from tinyseg.errors import TinysegError
from tinyseg.plan.budget import RUNTIMES, Budget, Options, Runtime, make_budget
from tinyseg.report.units import shortened, size, sizes

_PEAK_BUFFERS_NAMED = 3


def explain_misfit(budget: Budget, planned: Sequence[Budget]) -> str:
    """`planned` holds the budgets of all the runtimes that were asked for."""
    remedy = next(
        _remedies(budget, planned),
        "No one change of option or board is enough: shrink the input or the network.",
    )
    sentences = [f"{budget.runtime} does not fit {printable(budget.board.name)}.", *_excesses(budget), remedy]
    return "\n  ".join(sentences)


def _excesses(budget: Budget) -> Iterator[str]:
    if excess := budget.excess_over_limit:
        limit = budget.ram_bytes - excess
        yield f"It needs {size(budget.ram_bytes)} of RAM, {size(excess)} over the limit of {size(limit)}."
    for memory in (*budget.banks, budget.flash):
        if memory.excess:
            parts = sizes(memory.parts.items())
            yield f"The {size(memory.size)} of {memory.name} is {size(memory.excess)} short, for {parts}."
    if budget.runtime == "tflm" and any(bank.excess and "workspace" in bank.parts for bank in budget.banks):
        yield "That workspace must be in one piece."
    if not budget.fits_ram and (largest := budget.footprint.peak[:_PEAK_BUFFERS_NAMED]):
        named = sizes((f"`{shortened(printable(name))}`", count) for name, count in largest)
        yield f"Largest at the peak: {named}."


def _remedies(budget: Budget, planned: Sequence[Budget]) -> Iterator[str]:
    """The smallest change first. Each costs a plan, so they are made only as they are asked for."""
    board, options, runtime = budget.board, budget.options, budget.runtime
    for other in (name for name in RUNTIMES if name != runtime):
        known = next((each for each in planned if each.runtime == other), None)
        yield from _if_fits(known or _replan(budget, board, other, options), f"with --runtime {other}")
    if options.output == "logits":
        yield from _if_fits(
            _replan(budget, board, runtime, replace(options, output="mask")), "with --output mask"
        )
    if options.ram_limit is not None:
        limit_kib = -(-budget.ram_bytes // 1024)
        options = replace(options, ram_limit=limit_kib * 1024)
        yield from _if_fits(_replan(budget, board, runtime, options), f"with --ram-limit {limit_kib}K")
    for larger in sorted(list_boards(), key=_ram_size):
        if larger != board and _ram_size(larger) >= budget.ram_bytes:
            candidate = _replan(budget, larger, runtime, budget.options)
            yield from _if_fits(candidate, f"with --board {larger.name}")


def _replan(budget: Budget, board: Board, runtime: Runtime, options: Options) -> Budget | None:
    try:
        return make_budget(budget.job.graph, budget.job.pixels, board, runtime, options)
    except TinysegError:
        return None


def _if_fits(candidate: Budget | None, change: str) -> Iterator[str]:
    if candidate and candidate.fits:
        ram, flash = size(candidate.ram_bytes), size(candidate.footprint.flash_bytes)
        yield f"It fits {change} ({ram} of RAM, {flash} of flash)."


def _ram_size(board: Board) -> int:
    return sum(bank.size for bank in board.banks)
