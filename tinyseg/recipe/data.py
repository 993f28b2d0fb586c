"""Where the images and masks come from."""

from __future__ import annotations

from typing import Self

from pydantic import Field, model_validator

from tinyseg.data.reading import Reading, RecipePath
from tinyseg.recipe.section import Section


class Data(Reading, Section):
    path: RecipePath | None = None
    phantoms: int | None = Field(default=None, ge=10)

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.path and self.phantoms:
            raise ValueError("give either path or phantoms, not both")
        return self
