"""Scoring an int8 model on the oracle. Needs only the core install."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from tinyseg.data import Split, open_dataset
from tinyseg.data.scores import Scores, score_masks
from tinyseg.errors import TinysegError
from tinyseg.graph import Graph
from tinyseg.graph.mask import count_classes, to_mask
from tinyseg.graph.oracle import oracle
from tinyseg.graph.pixels import pixel_table
from tinyseg.graph.tflite import read_tflite

__all__ = ["Scores", "evaluate", "predict_masks", "score_graph"]


def evaluate(model: Path | str, data: Path | str, split: str = "test", pixels: str | None = None) -> Scores:
    """Score a .tflite file on one split of a data set."""
    graph = read_tflite(Path(model))
    _check_edges(graph, model)
    dataset, classes = open_dataset(Path(data)), count_classes(graph.output)
    if dataset.classes > classes:
        raise TinysegError(
            f"The masks in {data} hold {dataset.classes} classes, but {model} tells {classes} apart. "
            "Score it on data labelled as its training data was."
        )
    return score_graph(graph, dataset.load(split, *graph.input.hwc), pixels)


def score_graph(graph: Graph, examples: Split, pixels: str | None = None, distances: bool = False) -> Scores:
    masks = predict_masks(graph, examples.images, pixels)
    return score_masks(masks, examples.masks, count_classes(graph.output), distances)


def predict_masks(graph: Graph, images: Iterable[np.ndarray], pixels: str | None = None) -> list[np.ndarray]:
    """The masks that the device would give for uint8 images of the model's input size."""
    table = pixel_table(graph.input, pixels)
    if table is None:
        raise TinysegError("Images cannot be scored with `--pixels none`. Say how the model takes pixels.")
    run = oracle(graph)
    return [to_mask(graph.output, run(table.apply(image))) for image in images]


def _check_edges(graph: Graph, model: Path | str) -> None:
    for role, tensor in (("input", graph.input), ("output", graph.output)):
        if tensor.dtype != "int8" or not tensor.quantization or len(tensor.shape) != 4:
            raise TinysegError(
                f"The {role} of {model} is {tensor.dtype} {list(tensor.shape)}, but scoring needs int8 "
                "[1, height, width, channels]. Export the model with int8 input and output."
            )
