"""From a recipe to an int8 model, running only the stages whose results are not yet on disk.

A stage's folder is named for a hash of all that it depends on, the stage before it included. So nothing
is ever invalidated: a change just leads to folders that do not exist yet. Until a stage has to run, this
needs only the core install.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import BaseModel, TypeAdapter

from tinyseg.data import Dataset
from tinyseg.data.scores import Scores
from tinyseg.data.shape import suggest_shape
from tinyseg.errors import TinysegError
from tinyseg.files import write_atomically
from tinyseg.goal import Target
from tinyseg.progress import show_result
from tinyseg.recipe import Recipe
from tinyseg.recipe.design import Design

if TYPE_CHECKING:
    from tinyseg.trainer import Trainer

_VERSION = 2
"""Raise this when a change to the code makes the results on disk wrong or unreadable."""
_TRAIN_EXTRA = ("torch", "torch_pruning", "onnx", "onnx2tf", "onnxruntime", "tensorflow")


@dataclass(frozen=True)
class Stage:
    """A finished stage, and the one file that it hands on."""

    name: str
    file: Path
    scores: Scores
    """On the validation split."""
    parameters: int
    macs: int | None = None
    size_bytes: int | None = None
    ram_bytes: int | None = None
    instructions_estimate: int | None = None


@dataclass(frozen=True)
class Outcome:
    design: Design
    stages: tuple[Stage, ...]
    float_model: Path
    model: Path
    """The int8 model that is better on validation."""
    sensitivity: tuple[tuple[str, float], ...] = ()
    """Each layer's name, and what quantising it costs."""


def run_stages(
    recipe: Recipe, dataset: Dataset, classes: int, target: Target | None, design: Design | None
) -> Outcome:
    """A given design is the recorded one, and is kept. With None, one is chosen."""
    design = design or _choose_design(recipe, dataset)
    run = _Run(recipe, dataset, classes, design)
    teacher = run.stage("teacher.pt", [run.inputs, recipe.teacher], lambda to: run.trainer.teacher(to))
    student = run.stage(
        "student.pt", [teacher, recipe.student], lambda to: run.trainer.distil(teacher.file, to)
    )
    nets = [teacher, student]
    if recipe.prune.ratio:
        nets.append(
            run.stage(
                "pruned.pt",
                [student, recipe.prune],
                lambda to: run.trainer.prune(teacher.file, student.file, to),
            )
        )
    graph = run.stage("float.tflite", [nets[-1]], lambda to: run.trainer.export(nets[-1].file, to))
    calibrated = run.stage(
        "calibrated.tflite",
        [graph, recipe.quantize.calibration_images],
        lambda to: run.trainer.calibrate(graph.file, to),
    )
    models = [calibrated]
    if recipe.quantize.steps:
        models.append(
            run.stage("qat.tflite", [graph, recipe.quantize], lambda to: run.trainer.qat(graph.file, to))
        )
    best = max(models, key=lambda stage: stage.scores.score)
    return Outcome(design, (*nets, graph, *models), graph.file, best.file)


def cache_folder(recipe: Recipe, name: str, depends_on: Sequence[object]) -> Path:
    """A folder named for a hash of `depends_on`: JSON values, pydantic models and stages."""

    def plain(value: BaseModel | Stage) -> object:
        return value.file.parent.name if isinstance(value, Stage) else value.model_dump(mode="json")

    key = hashlib.sha256(json.dumps([_VERSION, depends_on], default=plain).encode()).hexdigest()
    folder = recipe.work_folder / f"{name}-{key[:12]}"
    folder.mkdir(parents=True, exist_ok=True)
    if not (ignore := recipe.work_folder / ".gitignore").exists():
        ignore.write_text("*\n")
    return folder


def _choose_design(recipe: Recipe, dataset: Dataset) -> Design:
    suggested = dict(zip(("height", "width", "channels"), suggest_shape(dataset), strict=True))
    return Design.model_validate(suggested | recipe.input.model_dump(exclude_none=True))


class _Run:
    """One recipe on one data set."""

    def __init__(self, recipe: Recipe, dataset: Dataset, classes: int, design: Design) -> None:
        self.recipe, self.dataset, self.classes, self.shape = recipe, dataset, classes, design.shape
        self.inputs = [*map(dataset.digest, ("train", "val")), self.shape, classes, recipe.training]

    @cached_property
    def trainer(self) -> Trainer:
        if missing := [name for name in _TRAIN_EXTRA if not find_spec(name)]:
            raise TinysegError(
                f"Training needs packages that are not installed: {', '.join(missing)}. "
                "Run `pip install '.[train]'` in tinyseg's source folder."
            )
        from tinyseg.trainer import Trainer

        return Trainer(self.recipe, self.dataset, self.shape, self.classes)

    def stage(self, name: str, depends_on: Sequence[object], make: Callable[[Path], Stage]) -> Stage:
        """The stage that makes the file `name`. Its record is written last, and so marks it as finished."""
        file = cache_folder(self.recipe, Path(name).stem, depends_on) / name
        record = file.with_name("stage.json")
        kept = file.exists() and record.exists()
        if not kept:
            write_atomically(record, TypeAdapter(Stage).dump_json(replace(make(file), file=Path(name))))
        try:
            stage = replace(TypeAdapter(Stage).validate_json(record.read_bytes()), file=file)
        except ValueError as error:
            raise TinysegError(f"{record} is damaged. Delete it to run that stage again.") from error
        show_result(stage.name, stage.scores, stage.parameters, kept)
        return stage
