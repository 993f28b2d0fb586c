"""What a model must score. See docs/scores.md."""

from __future__ import annotations

from typing import Annotated

from pydantic import AfterValidator, Field, NonNegativeFloat

from tinyseg.recipe.section import Section


def _in_per_cent(floor: float) -> float:
    """A floor of 0.9 would pass any model."""
    if 0 < floor <= 1:
        raise ValueError(f"scores are in per cent: write {100 * floor:g}, not {floor:g}")
    return floor


_Percentage = Annotated[float, Field(ge=0, le=100)]
_Floor = Annotated[_Percentage, AfterValidator(_in_per_cent)]


class Gates(Section):
    min_dice: _Floor | None = None
    min_mean_iou: _Floor | None = None
    min_f_measure: _Floor | None = None
    max_hd95: NonNegativeFloat | None = None
    max_surface_distance: NonNegativeFloat | None = None
    min_class_dice: dict[str, _Floor] | None = None
    min_class_iou: dict[str, _Floor] | None = None
    max_false_alarms: _Percentage | None = None
    max_drop_from_teacher: _Percentage | None = None
    max_drop_from_float: _Percentage | None = None
    min_agreement: _Floor | None = None

    @property
    def any_set(self) -> bool:
        return self != Gates()
