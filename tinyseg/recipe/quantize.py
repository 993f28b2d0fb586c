"""Calibration and quantisation-aware training."""

from __future__ import annotations

from pydantic import (
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

from tinyseg.recipe.section import Section


class Quantize(Section):
    calibration_images: PositiveInt = 128
    steps: NonNegativeInt = 300
    learning_rate: PositiveFloat = 0.0003
    """A share of each filter's size, and so the same for every model."""
