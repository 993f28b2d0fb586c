"""Where the images and masks come from."""

from __future__ import annotations

from pathlib import Path
from typing import Self

from pydantic import (
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from tinyseg.data.dataset import MAX_CLASSES
from tinyseg.recipe.section import Section


class Data(Section):
    path: Path | None = Field(default=None, strict=False)
    phantoms: int | None = Field(default=None, ge=10)
    classes: int | None = Field(default=None, ge=2, le=MAX_CLASSES)

    @field_validator("path")
    @classmethod
    def _from_the_recipe(cls, path: Path | None, info: ValidationInfo) -> Path | None:
        return path and (info.context or Path()) / path.expanduser()

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.path and self.phantoms:
            raise ValueError("give either path or phantoms, not both")
        return self
