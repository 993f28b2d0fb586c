"""Choosing each activation's int8 range from real images."""

from __future__ import annotations

import numpy as np
import torch

from tinyseg.graph import Graph, Quantization, Tensor
from tinyseg.graph.ops import OPERATORS
from tinyseg.quantize.module import GraphModule, Ranges

PIXELS = Quantization.per_tensor(1 / 255, -128)
"""An input from 0 to 1, stored as the pixel minus 128."""

_BATCH_SIZE = 16
_IMAGES_COVERED = 0.95
"""A range holds every value of this share of the images, so that one odd image cannot coarsen it."""


def calibrate(graph: Graph, images: torch.Tensor) -> Ranges:
    """Ranges for a float graph, from NCHW images with pixels from 0 to 1."""
    extremes = _extremes(graph, images)
    ranges: dict[Tensor, Quantization] = {}
    for group in _shared_ranges(graph):
        values = [value for tensor in group for value in extremes[tensor]]
        ranges |= dict.fromkeys(group, PIXELS if graph.input in group else _span(min(values), max(values)))
    return ranges


@torch.no_grad()
def _extremes(graph: Graph, images: torch.Tensor) -> dict[Tensor, tuple[float, float]]:
    module = GraphModule(graph)
    seen: dict[Tensor, list[torch.Tensor]] = {}
    for batch in images.split(_BATCH_SIZE):
        for tensor, values in module.activations(batch).items():
            seen.setdefault(tensor, []).append(torch.stack(values.flatten(1).aminmax(dim=1)))

    def covered(lows: np.ndarray, highs: np.ndarray) -> tuple[float, float]:
        return float(np.quantile(lows, 1 - _IMAGES_COVERED)), float(np.quantile(highs, _IMAGES_COVERED))

    return {tensor: covered(*torch.cat(batches, dim=1).numpy()) for tensor, batches in seen.items()}


def _shared_ranges(graph: Graph) -> set[frozenset[Tensor]]:
    """Groups of activations that TFLite's kernels need quantised alike, such as around a concatenation."""
    groups = {tensor: frozenset([tensor]) for tensor in graph.tensors if tensor.data is None}
    for node in graph.nodes:
        if OPERATORS[node.op].output_range == "shared":
            joined = frozenset().union(*(groups.get(t, ()) for t in (*node.inputs, *node.outputs)))
            groups |= dict.fromkeys(joined, joined)
    return set(groups.values())


def _span(low: float, high: float) -> Quantization:
    """Zero is always in range and exact, because padding and ReLU produce it."""
    low, high = min(low, 0.0), max(high, 0.0)
    scale = (high - low or 1.0) / 255
    return Quantization.per_tensor(scale, round(-128 - low / scale))
