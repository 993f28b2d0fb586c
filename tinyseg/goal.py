"""What a model is made for: a board, the runtimes on it, and the limits that it must keep."""

from __future__ import annotations

from dataclasses import dataclass

from tinyseg.board import Board
from tinyseg.plan.budget import Options, Runtime


@dataclass(frozen=True)
class Target:
    board: Board
    runtimes: tuple[Runtime, ...]
    options: Options
    """These hold the RAM limit, which steers the planner."""
    flash_limit: int | None = None
    """On `flash_bytes`: the model and its runtime."""
    instruction_limit: int | None = None
    millisecond_limit: float | None = None
    """On the slow end of the modelled range."""
