"""Holding a model's scores to the recipe's gates."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pydantic import TypeAdapter

from tinyseg.checks import Check, require_pass
from tinyseg.data.names import normalised
from tinyseg.data.scores import Scores
from tinyseg.errors import TinysegError
from tinyseg.recipe.gates import Gates

_NO_FOREGROUND = "neither the truth nor the masks have any foreground"
_NO_FLOAT = "the float model behind this one is not here. `tinyseg train` makes both"
_NO_TEACHER = (
    "no teacher has been scored on these validation images. `tinyseg train` does so, if the recipe has one"
)


@dataclass(frozen=True)
class Evaluation:
    """An int8 model on one split, and what it was compared with."""

    split: str
    class_names: tuple[str, ...]
    scores: Scores
    float_scores: Scores | None = None
    agreement: float | None = None
    """The percentage of pixels on which the int8 and the float masks agree."""
    drop_from_teacher: float | None = None
    """In points of `Scores.score`, on validation."""
    previous: Scores | None = None
    """Of the model that the project had before this one."""
    previous_is_comparable: bool = True
    """False where `previous` is from other test data, since that model is not here to be scored again."""
    checks: tuple[Check, ...] = ()

    def held_to(self, gates: Gates) -> Evaluation:
        return replace(self, checks=tuple(_check_gates(gates, self)))

    def require_pass(self) -> None:
        require_pass(self.checks)

    def as_dict(self) -> dict[str, Any]:
        fields = TypeAdapter(Evaluation).dump_python(self, mode="json")
        scores, checks = fields.pop("scores"), fields.pop("checks")
        return {"split": self.split, **scores, **fields, "gates": checks}


def agreement_checks(gates: Gates, agreement: float) -> tuple[Check, ...]:
    """For images without labels, on which no other gate can be evaluated."""
    limits = gates.model_dump(exclude_none=True)
    what, why_not = "agreement with the float masks", "--data has no labels for this model"
    return tuple(
        _check(
            gate,
            limit if isinstance(limit, float) else 0,
            what,
            agreement if gate == "min_agreement" else None,
            why_not,
        )
        for gate, limit in limits.items()
    )


def require_known_classes(gates: Gates, names: Sequence[str]) -> None:
    for key in [*(gates.min_class_dice or ()), *(gates.min_class_iou or ())]:
        _class_id(key, names)


def _class_id(key: str, names: Sequence[str]) -> int:
    known = {str(number): number for number in range(len(names))} | {
        name: at for at, name in enumerate(names)
    }
    if normalised(key) not in known:
        raise TinysegError(f"A gate names the class '{key}'. The classes are {', '.join(names)}.")
    return known[normalised(key)]


def _check_gates(gates: Gates, evaluation: Evaluation) -> Iterator[Check]:
    scores, floats, split = evaluation.scores, evaluation.float_scores, evaluation.split
    figures = {
        "min_dice": (f"{split} Dice", scores.dice, ""),
        "min_mean_iou": (f"{split} mIoU", scores.mean_iou, ""),
        "min_f_measure": (f"{split} F-measure", scores.f_measure, ""),
        "max_hd95": (f"{split} HD95", scores.hd95, _NO_FOREGROUND),
        "max_surface_distance": (f"{split} surface distance", scores.surface_distance, _NO_FOREGROUND),
        "max_false_alarms": (
            f"share of the {scores.empty_images} empty {split} images with a false alarm",
            scores.false_alarms,
            f"no {split} image is all background. Add some",
        ),
        "max_drop_from_teacher": (
            f"drop in validation {scores.metric} from the teacher",
            evaluation.drop_from_teacher,
            _NO_TEACHER,
        ),
        "max_drop_from_float": (
            f"drop in {split} {scores.metric} from the float model",
            floats.score - scores.score if floats else None,
            _NO_FLOAT,
        ),
        "min_agreement": ("agreement with the float masks", evaluation.agreement, _NO_FLOAT),
    }
    for gate, figure in figures.items():
        if (limit := getattr(gates, gate)) is not None:
            yield _check(gate, limit, *figure)
    for gate, measure, values in (
        ("min_class_dice", "Dice", scores.class_dice),
        ("min_class_iou", "IoU", scores.iou),
    ):
        for key, limit in (getattr(gates, gate) or {}).items():
            value = values[_class_id(key, evaluation.class_names)]
            absent = f"no {split} image has that class. Add some"
            yield _check(f"{gate}.{key}", limit, f"{split} {measure} of class {key}", value, absent)


def _check(gate: str, limit: float, what: str, value: float | None, why_not: str) -> Check:
    key = f"gates.{gate}"
    if value is None:
        return Check(key, limit, None, None, f"`{key}` cannot be evaluated: {why_not}.")
    passed = value >= limit if gate.startswith("min") else value <= limit
    return Check(key, limit, value, passed, f"The {what} is {value:.2f}, and `{key}` is {limit:g}.")
