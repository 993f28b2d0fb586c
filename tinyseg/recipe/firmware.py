"""What is built, and for which board."""

from __future__ import annotations

from pathlib import Path
from typing import Literal

from pydantic import (
    PositiveInt,
    ValidationInfo,
    field_validator,
)

from tinyseg.recipe.section import Section


class Firmware(Section):
    board: str | None = None
    runtime: Literal["native", "tflm"] | None = None
    output: Literal["mask", "logits"] = "mask"
    goal: Literal["balanced", "speed", "ram"] = "balanced"
    ram_limit: PositiveInt | None = None

    @field_validator("board")
    @classmethod
    def _from_the_recipe(cls, board: str | None, info: ValidationInfo) -> str | None:
        return str((info.context or Path()) / board) if board and is_board_file(board) else board


def is_board_file(board: str) -> bool:
    return board.lower().endswith(".toml")
