"""The arguments of `convert` and `report`, checked and merged with the recipe before any work starts."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tinyseg.adopt import UserModel
from tinyseg.emit.naming import Label
from tinyseg.goal import Target, choose_target
from tinyseg.options import FirmwareOptions, PlanOptions
from tinyseg.recipe import Recipe
from tinyseg.recipe.finding import recipe_for_model
from tinyseg.report.baseline import Snapshot, read_baseline

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True)
class Request:
    recipe: Recipe
    """With the options in the place of its keys."""
    target: Target
    model: UserModel | None
    """None for the one that the recipe trains."""
    pixels: str | None
    baseline: Snapshot | None

    @property
    def name(self) -> str:
        return self.model.name if self.model else "model.tflite"


def make_request(
    model: Path | str | nn.Module | None,
    board: Path | str | None,
    recipe: Path | str | None,
    options: PlanOptions,
) -> Request:
    if unknown := options.keys() - PlanOptions.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    loaded = recipe_for_model(recipe, model is not None).with_camera(options.get("camera"))
    firmware = loaded.firmware.overruled({key: options.get(key) for key in FirmwareOptions.__annotations__})
    settled = loaded.model_copy(update={"firmware": firmware})
    Label(firmware.name)  # Refuses a bad name.
    reading = options.get("size"), options.get("model_output"), options.get("weights")
    return Request(
        settled,
        choose_target(settled, board),
        None if model is None else UserModel(model, *reading),
        options.get("pixels"),
        read_baseline(firmware.baseline) if firmware.baseline else None,
    )
