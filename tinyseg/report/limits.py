"""Holding each runtime to the recipe's limits on flash, instructions and time."""

from __future__ import annotations

from collections.abc import Iterator

from tinyseg.checks import Check
from tinyseg.goal import Target
from tinyseg.plan.budget import Budget
from tinyseg.plan.timing import milliseconds
from tinyseg.report.units import amount, size
from tinyseg.target.verdict import Verdict

ESTIMATE_ERROR = 0.03
"""How far the emulator's count may lie from the planner's estimate."""


def instruction_range(budget: Budget, verdict: Verdict) -> tuple[int, int] | None:
    """The measured count, or else the estimate less and plus its error."""
    if verdict.instructions is not None:
        return verdict.instructions, verdict.instructions
    if (estimate := budget.footprint.instructions_estimate) is None:
        return None
    return round(estimate * (1 - ESTIMATE_ERROR)), round(estimate * (1 + ESTIMATE_ERROR))


def time_range(budget: Budget, verdict: Verdict) -> tuple[float, float] | None:
    """Milliseconds at the board's clock. Modelled, even where the instructions are measured."""
    if (counts := instruction_range(budget, verdict)) is None:
        return None
    return milliseconds(counts[0], budget.board)[0], milliseconds(counts[1], budget.board)[1]


def check_limits(target: Target, budget: Budget, verdict: Verdict) -> Iterator[Check]:
    runtime = budget.runtime
    if target.flash_limit is not None:
        used, key = budget.footprint.flash_bytes, "firmware.flash_limit"
        message = f"{runtime} takes {size(used)} of flash, and `{key}` is {size(target.flash_limit)}."
        yield Check(key, target.flash_limit, used, used <= target.flash_limit, message)
    if runtime != target.runtimes[0]:  # Of both runtimes, native is the one whose time counts.
        return
    counts, times = instruction_range(budget, verdict), time_range(budget, verdict)
    if (most := target.instruction_limit) is not None:
        how = "measured" if verdict.instructions is not None else "estimated"
        taken = counts and f"{' to '.join(dict.fromkeys(map(amount, counts)))} instructions ({how})"
        yield _check_range("instruction_limit", most, amount(most), runtime, counts, taken)
    if (longest := target.millisecond_limit) is not None:
        taken = times and f"{times[0]:,.1f} to {times[1]:,.1f} ms at {budget.board.clock_mhz} MHz (modelled)"
        slow_ends = counts and (
            milliseconds(counts[0], budget.board)[1],
            milliseconds(counts[1], budget.board)[1],
        )
        yield _check_range("millisecond_limit", longest, f"{longest:g}", runtime, slow_ends, taken)


def _check_range(
    gate: str, limit: float, shown: str, runtime: str, values: tuple[float, float] | None, taken: str | None
) -> Check:
    """A limit that lies within the estimate's error is neither met nor missed."""
    key = f"firmware.{gate}"
    if values is None:
        message = (
            f"`{key}` cannot be evaluated for {runtime}, which has no estimate and was not run in the "
            "emulator. Give --runtime native, or convert with TFLM_ROOT and TFLM_LIBRARY set."
        )
        return Check(key, limit, None, None, message)
    message = f"{runtime} takes {taken}, and `{key}` is {shown}."
    if values[0] <= limit < values[1]:
        message += " The estimate is too close to tell: `tinyseg convert` counts them in the emulator."
        return Check(key, limit, values[1], None, message)
    return Check(key, limit, values[1], values[1] <= limit, message)
