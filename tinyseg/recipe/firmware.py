"""What is built, and for which board."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, PositiveFloat, ValidationError, ValidationInfo, field_validator

from tinyseg.board import Size, parse_size
from tinyseg.data.reading import RecipePath, forward_slashes
from tinyseg.errors import TinysegError
from tinyseg.options import Package
from tinyseg.recipe.section import Section

_COUNT = re.compile(r"\s*(\d{1,18}(?:\.\d+)?)\s*([kmg]?)\s*", re.IGNORECASE)
_PERCENTAGE = re.compile(r"\s*(\d{1,9}(?:\.\d+)?)\s*%\s*")
_MULTIPLES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9}


def _parse_count(count: object) -> int:
    if not (match := _COUNT.fullmatch(str(count))):
        raise ValueError(f'{count!r} is not a count. Write a number, or one with K or M, such as "15M"')
    return round(float(match[1]) * _MULTIPLES[match[2].lower()])


def _parse_growth(growth: object) -> str:
    """To "5%", or to bytes as "2048B". A bare 5 could mean either."""
    if str(growth).strip() == "0":
        return "0%"
    if match := _PERCENTAGE.fullmatch(str(growth)):
        return f"{match[1]}%"
    with suppress(ValueError, OverflowError):
        if str(growth).strip()[-1:].isalpha():
            return f"{parse_size(str(growth))}B"
    raise ValueError(
        f'{growth!r} is not a growth. Write a share such as "5%", or a size such as "2K" or "512B"'
    )


class Firmware(Section):
    board: str | None = None
    runtime: Literal["native", "tflm"] | None = None
    output: Literal["mask", "logits"] = "mask"
    goal: Literal["balanced", "speed", "ram"] = "balanced"
    rows: bool = False
    name: str = "tinyseg"
    library: bool = False
    package: Package | None = None
    ram_limit: Size | None = None
    flash_limit: Size | None = None
    instruction_limit: Annotated[int, BeforeValidator(_parse_count), Field(gt=0)] | None = None
    millisecond_limit: PositiveFloat | None = None
    baseline: RecipePath | None = None
    growth_limit: Annotated[str, BeforeValidator(_parse_growth)] | None = None

    @field_validator("board")
    @classmethod
    def _from_the_recipe(cls, board: str | None, info: ValidationInfo) -> str | None:
        return (
            str((info.context or Path()) / forward_slashes(board))
            if board and is_board_file(board)
            else board
        )

    @field_validator("baseline", mode="wrap")
    @classmethod
    def _or_from_a_flag(
        cls, path: str | Path, as_in_a_recipe: Callable[[object], Path], info: ValidationInfo
    ) -> Path:
        """A flag has no recipe to be relative to, and its backslashes are no escapes."""
        return as_in_a_recipe(path) if info.context else Path(path)

    def overruled(self, options: Mapping[str, object]) -> Firmware:
        """With the options of a command in the place of its keys. None leaves a key as it is."""
        given = {key: value for key, value in options.items() if value is not None}
        try:
            checked = Firmware.model_validate(given)
        except ValidationError as error:
            fault = error.errors()[0]
            why = fault["msg"].removeprefix("Value error, ").replace("Input", repr(fault["input"]), 1)
            raise TinysegError(f"{_flag_of(str(fault['loc'][0]))}: {why}.") from error
        return self.model_copy(update={key: getattr(checked, key) for key in given})


def _flag_of(key: str) -> str:
    return f"--{key.replace('_', '-')}"


def is_board_file(board: str) -> bool:
    return board.lower().endswith(".toml")
