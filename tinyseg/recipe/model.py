"""The networks, and how they are trained and pruned."""

from __future__ import annotations

from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from tinyseg.data.shape import SIZE_STEP
from tinyseg.recipe.section import Section

_Side = Annotated[int, Field(ge=2 * SIZE_STEP, multiple_of=SIZE_STEP)]
_Width = Annotated[int, Field(ge=4, multiple_of=4)]


class Input(Section):
    height: _Side | None = None
    width: _Side | None = None
    channels: Literal[1, 3] | None = None

    @model_validator(mode="after")
    def _both_sides(self) -> Self:
        if (self.height is None) != (self.width is None):
            raise ValueError("give both height and width, or neither")
        return self


class Training(Section):
    seed: int = Field(default=0, ge=0, lt=2**32)
    batch_size: int = Field(default=8, ge=2)
    flip: Literal["none", "horizontal", "both"] = "horizontal"


class Teacher(Section):
    width: _Width = 16
    steps: PositiveInt = 6000
    learning_rate: PositiveFloat = 0.003


class Student(Section):
    width: _Width = 16
    output_stride: Literal[2, 4] = 4
    steps: PositiveInt = 8000
    learning_rate: PositiveFloat = 0.01
    temperature: PositiveFloat = 3.0
    teacher_weight: float = Field(default=0.5, ge=0, le=1)


class Prune(Section):
    ratio: float = Field(default=0.25, ge=0, le=0.9)
    steps: PositiveInt = 4000
    learning_rate: PositiveFloat = 0.005
