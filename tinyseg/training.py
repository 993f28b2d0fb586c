"""A training run from end to end: open the data, run the stages, and test the model that they give."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tinyseg.data import Dataset, open_dataset
from tinyseg.data.images import load_image
from tinyseg.data.phantoms import write_phantoms
from tinyseg.data.picture import save_picture
from tinyseg.data.scores import Scores
from tinyseg.errors import TinysegError
from tinyseg.evaluate import predict_masks, score_graph
from tinyseg.goal import Target
from tinyseg.graph.tflite import read_tflite
from tinyseg.recipe import Recipe
from tinyseg.stages import Stage, cache_folder, run_stages

_PICTURE_ROWS = 4


@dataclass(frozen=True)
class Trained:
    model: Path
    """The int8 model.tflite."""
    stages: tuple[Stage, ...]
    test: Scores
    sample: np.ndarray
    """A uint8 validation image at the model's input size."""
    picture: Path
    """A PNG of validation images, their truth and the model's masks."""


def train(recipe: Recipe, data: Path | None = None, target: Target | None = None) -> Trained:
    """Run or resume the recipe's stages. `data` takes the place of the recipe's data set."""
    try:
        return _train(recipe, open_dataset(_data_folder(recipe, data)), target)
    except OSError as error:
        raise TinysegError(
            f"Cannot use {error.filename or recipe.work_folder}: {error.strerror or error}. "
            "Finished stages are kept, so put that right and run the command again."
        ) from error


def _train(recipe: Recipe, dataset: Dataset, target: Target | None) -> Trained:
    classes = recipe.data.classes or dataset.classes
    if classes < dataset.classes:
        raise TinysegError(
            f"The masks hold class ids up to {dataset.classes - 1}, but the recipe has "
            f"`classes = {classes}`. Set it to {dataset.classes}, or remove the line."
        )
    outcome = run_stages(recipe, dataset, classes, target, None)
    graph, shape = read_tflite(outcome.model), outcome.design.shape
    test = score_graph(graph, dataset.load("test", *shape))
    examples = dataset.load("val", *shape).spread(_PICTURE_ROWS)
    picture = cache_folder(recipe, "model", [outcome.model.parent.name]) / "masks.png"
    save_picture(picture, examples, predict_masks(graph, examples.images))
    return Trained(
        outcome.model, outcome.stages, test, load_image(dataset.pairs("val")[0].image, *shape), picture
    )


def _data_folder(recipe: Recipe, data: Path | None) -> Path:
    if folder := data or recipe.data.path:
        return Path(folder)
    if not recipe.data.phantoms:
        raise TinysegError("The recipe names no data. Set `path` under [data], or give --data.")
    folder = cache_folder(recipe, "phantoms", [recipe.data.phantoms])
    if not (finished := folder / "finished").exists():
        write_phantoms(folder, recipe.data.phantoms)
        finished.touch()
    return folder
