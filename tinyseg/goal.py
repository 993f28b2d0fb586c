"""What a model is made for: a board, the runtimes on it, and the limits that it must keep."""

from __future__ import annotations

from dataclasses import dataclass, fields
from pathlib import Path

from tinyseg.board import Board, load_board
from tinyseg.errors import TinysegError
from tinyseg.plan.budget import RUNTIMES, Options, Runtime
from tinyseg.recipe.firmware import Firmware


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
    growth_limit: str | None = None
    """Over a baseline: a share such as "5%", or bytes such as "2048B"."""


def choose_target(firmware: Firmware, board: Path | str | None = None) -> Target:
    """Each of the planner's options is the recipe's key of that name."""
    if not (board := board or firmware.board):
        raise TinysegError("Give --board: a name from `tinyseg boards`, or the path of a board file.")
    runtime = firmware.runtime or ("native" if firmware.rows else None)
    runtimes = (runtime,) if runtime else RUNTIMES
    options = Options(
        **{
            each.name: getattr(firmware, each.name)
            for each in fields(Options)
            if each.name in Firmware.model_fields
        }
    )
    limits = firmware.flash_limit, firmware.instruction_limit, firmware.millisecond_limit
    return Target(load_board(board), runtimes, options, *limits, firmware.growth_limit)
