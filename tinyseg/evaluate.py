"""Scoring an int8 model on the oracle, and its float twin on LiteRT. Needs only the core install."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from tinyseg.data import Dataset, Split, open_dataset
from tinyseg.data.scores import Scores, agreement, score_masks
from tinyseg.data.storage import Masks
from tinyseg.errors import TinysegError
from tinyseg.graph import Graph
from tinyseg.graph.load import is_int8, load_int8
from tinyseg.graph.mask import count_classes, to_mask
from tinyseg.graph.oracle import oracle
from tinyseg.graph.pixels import PixelTable, pixel_table
from tinyseg.graph.tflite import read_tflite

__all__ = ["Scores", "compare_with_float", "evaluate", "predict_masks", "read_for_scoring", "score_graph"]


def evaluate(model: Path | str, data: Path | str, split: str = "test", pixels: str | None = None) -> Scores:
    """Score a .tflite file on one split of a data set that needs no recipe."""
    dataset = open_dataset(Path(data))
    graph = read_for_scoring(Path(model), dataset)
    return score_graph(graph, dataset.load(split, *graph.input.hwc), pixels, distances=True)


def read_for_scoring(model: Path, dataset: Dataset) -> Graph:
    graph = read_tflite(model)
    graph = load_int8(model) if is_int8(graph) else graph
    _check_edges(graph, model)
    if dataset.classes > (classes := count_classes(graph.output)):
        raise TinysegError(
            f"{dataset.folder} has {dataset.classes} classes, but {model} tells {classes} apart. "
            "Score it on data labelled as its training data was."
        )
    return graph


def score_graph(
    graph: Graph, examples: Split, pixels: str | None = None, distances: bool = False, classes: int = 0
) -> Scores:
    """`classes` is for labels that have more than the model has."""
    masks = predict_masks(graph, examples.images, pixels)
    return score_masks(masks, examples.masks, max(count_classes(graph.output), classes), distances)


def compare_with_float(
    graph: Graph, float_model: Path, examples: Split, pixels: str | None = None
) -> tuple[Scores, Scores, float]:
    """The scores of an int8 graph, those of the float .tflite behind it, and their agreement."""
    masks = predict_masks(graph, examples.images, pixels)
    floats = predict_float_masks(graph, float_model, examples.images, pixels)
    int8, real = (
        score_masks(each, examples.masks, count_classes(graph.output), distances=True)
        for each in (masks, floats)
    )
    return int8, real, agreement(masks, floats)


def predict_masks(
    graph: Graph, images: Iterable[np.ndarray], pixels: str | None = None
) -> Sequence[np.ndarray]:
    """The masks that the device would give for uint8 images of the model's input size."""
    table, run = _require_table(graph, pixels), oracle(graph)
    return Masks.of(to_mask(graph.output, run(table.apply(image))) for image in images)


def predict_float_masks(
    graph: Graph, float_model: Path, images: Iterable[np.ndarray], pixels: str | None = None
) -> Sequence[np.ndarray]:
    """From LiteRT. The int8 `graph` says what the float model's input and output mean."""
    from ai_edge_litert import interpreter as litert

    kernels = litert.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = litert.Interpreter(
        model_content=float_model.read_bytes(), experimental_op_resolver_type=kernels
    )
    interpreter.allocate_tensors()
    table = _require_table(graph, pixels)

    def predict(image: np.ndarray) -> np.ndarray:
        real = (table.apply(image)[None].astype(np.float32) - graph.input.zero_point) * np.float32(
            graph.input.scale
        )
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], real)
        interpreter.invoke()
        output = interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
        return to_mask(graph.output, output / graph.output.scale + graph.output.zero_point)

    return Masks.of(map(predict, images))


def _require_table(graph: Graph, pixels: str | None) -> PixelTable:
    if (table := pixel_table(graph.input, pixels)) is None:
        raise TinysegError("Images cannot be scored with `--pixels none`. Say how the model takes pixels.")
    return table


def _check_edges(graph: Graph, model: Path | str) -> None:
    for role, tensor in (("input", graph.input), ("output", graph.output)):
        if tensor.dtype != "int8" or not tensor.quantization or len(tensor.shape) != 4:
            raise TinysegError(
                f"The {role} of {model} is {tensor.dtype} {list(tensor.shape)}, but scoring needs int8 "
                "[1, height, width, channels]. Export the model with int8 input and output."
            )
