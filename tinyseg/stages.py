"""From a recipe to an int8 model, running only the stages whose results are not yet on disk.

A stage's folder is named for a hash of all that it depends on, the stage before it included. So nothing
is ever invalidated: a change just leads to folders that do not exist yet. Until a stage has to run, this
needs only the core install.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tinyseg.data import Dataset, open_dataset
from tinyseg.data.images import load_image
from tinyseg.data.phantoms import write_phantoms
from tinyseg.data.picture import save_picture
from tinyseg.data.shape import suggest_shape
from tinyseg.errors import TinysegError
from tinyseg.evaluate import predict_masks, score_graph
from tinyseg.files import write_atomically
from tinyseg.graph.tflite import read_tflite
from tinyseg.progress import StageScore, show_result
from tinyseg.recipe import Recipe
from tinyseg.recipe.section import Section

if TYPE_CHECKING:
    from tinyseg.trainer import Trainer

__all__ = ["StageScore", "Trained", "train"]

_VERSION = 1
"""Raise this when a change to the code makes the results on disk wrong or unreadable."""
_TRAIN_EXTRA = ("torch", "torch_pruning", "onnx", "onnx2tf", "onnxruntime", "tensorflow")
_PICTURE = "masks.png"
_PICTURE_ROWS = 4


@dataclass(frozen=True)
class Trained:
    model: Path
    """The int8 model.tflite."""
    scores: tuple[StageScore, ...]
    """In the order of the stages. The last is that of `model`."""
    sample: np.ndarray
    """A uint8 validation image at the model's input size."""
    picture: Path
    """A PNG of validation images, their truth and the model's masks."""


@dataclass(frozen=True)
class _Stage:
    """A finished stage, and the one file that it hands on."""

    file: Path
    score: StageScore


def train(recipe: Recipe, data: Path | None = None) -> Trained:
    """Run or resume the recipe's stages. `data` takes the place of the recipe's data set."""
    try:
        return _train(_Run(recipe, open_dataset(_data_folder(recipe, data))))
    except OSError as error:
        raise TinysegError(
            f"Cannot use {error.filename or recipe.work_folder}: {error.strerror or error}. "
            "Finished stages are kept, so put that right and run the command again."
        ) from error


def _train(run: _Run) -> Trained:
    recipe = run.recipe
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
    return run.ship(max(models, key=lambda stage: stage.score.validation), [*nets, graph, *models])


def _data_folder(recipe: Recipe, data: Path | None) -> Path:
    if folder := data or recipe.data.path:
        return Path(folder)
    if not recipe.data.phantoms:
        raise TinysegError("The recipe names no data. Set `path` under [data], or give --data.")
    folder = _make_folder(recipe, "phantoms", [recipe.data.phantoms])
    if not (finished := folder / "finished").exists():
        write_phantoms(folder, recipe.data.phantoms)
        finished.touch()
    return folder


def _make_folder(recipe: Recipe, name: str, depends_on: Sequence[object]) -> Path:
    def plain(value: Section | _Stage) -> object:
        return value.file.parent.name if isinstance(value, _Stage) else value.model_dump()

    key = hashlib.sha256(json.dumps([_VERSION, depends_on], default=plain).encode()).hexdigest()
    folder = recipe.work_folder / f"{name}-{key[:12]}"
    folder.mkdir(parents=True, exist_ok=True)
    if not (ignore := recipe.work_folder / ".gitignore").exists():
        ignore.write_text("*\n")
    return folder


class _Run:
    """One recipe on one data set."""

    def __init__(self, recipe: Recipe, dataset: Dataset) -> None:
        self.recipe, self.dataset = recipe, dataset
        self.classes = recipe.data.classes or dataset.classes
        if self.classes < dataset.classes:
            raise TinysegError(
                f"The masks hold class ids up to {dataset.classes - 1}, but the recipe has "
                f"`classes = {self.classes}`. Set it to {dataset.classes}, or remove the line."
            )
        height, width, channels = suggest_shape(dataset)
        given = recipe.input
        self.shape = (given.height or height, given.width or width, given.channels or channels)
        self.inputs = [*map(dataset.digest, ("train", "val")), self.shape, self.classes, recipe.training]

    @cached_property
    def trainer(self) -> Trainer:
        if missing := [name for name in _TRAIN_EXTRA if not find_spec(name)]:
            raise TinysegError(
                f"Training needs packages that are not installed: {', '.join(missing)}. "
                "Run `pip install '.[train]'` in tinyseg's source folder."
            )
        from tinyseg.trainer import Trainer

        return Trainer(self.recipe, self.dataset, self.shape, self.classes)

    def stage(self, name: str, depends_on: Sequence[object], make: Callable[[Path], StageScore]) -> _Stage:
        """The stage that makes the file `name`. Its score is written last, and so marks it as finished."""
        file = _make_folder(self.recipe, Path(name).stem, depends_on) / name
        score_file = file.with_name("score.json")
        kept = file.exists() and score_file.exists()
        if not kept:
            write_atomically(score_file, json.dumps(asdict(make(file))).encode())
        score = _read_score(score_file)
        show_result(score, kept)
        return _Stage(file, score)

    def ship(self, best: _Stage, stages: Sequence[_Stage]) -> Trained:
        """The test split is read only here, once every choice has been made."""

        def finish(file: Path) -> StageScore:
            graph = read_tflite(best.file)
            test = score_graph(graph, self.dataset.load("test", *self.shape))
            examples = self.dataset.load("val", *self.shape).spread(_PICTURE_ROWS)
            save_picture(file.with_name(_PICTURE), examples, predict_masks(graph, examples.images))
            write_atomically(file, best.file.read_bytes())
            return replace(best.score, stage="int8", test=test.score)

        model = self.stage("model.tflite", [best, self.dataset.digest("test")], finish)
        sample = load_image(self.dataset.pairs("val")[0].image, *self.shape)
        scores = tuple(stage.score for stage in (*stages, model))
        return Trained(model.file, scores, sample, model.file.with_name(_PICTURE))


def _read_score(path: Path) -> StageScore:
    try:
        return StageScore(**json.loads(path.read_bytes()))
    except (TypeError, ValueError) as error:
        raise TinysegError(f"{path} is damaged. Delete it to run that stage again.") from error
