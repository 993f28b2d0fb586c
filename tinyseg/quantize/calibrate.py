"""Choosing each activation's int8 range from real images."""

from __future__ import annotations

import numpy as np
import torch

from tinyseg.graph import Graph, Node, Quantization, Tensor
from tinyseg.graph.ops import OPERATORS
from tinyseg.quantize.module import GraphModule
from tinyseg.quantize.ranges import Ranges, range_groups, span

_BATCH_SIZE = 16
_IMAGES_COVERED = 0.95
"""A range holds every value of this share of the images, so that one odd image cannot coarsen it."""


def calibrate(graph: Graph, images: torch.Tensor) -> Ranges:
    """Ranges for a float graph, from NCHW images with pixels from 0 to 1."""
    extremes = _extremes(graph, images)
    ranges: dict[Tensor, Quantization] = {}
    for group in range_groups(graph):
        makers = [t for t in group.tensors if t is graph.input or _has_own_values(graph.producers[t])]
        values = [value for tensor in makers for value in extremes[tensor]]
        ranges |= dict.fromkeys(group.tensors, group.fixed or span(min(values), max(values)))
    return ranges


def _has_own_values(node: Node) -> bool:
    return OPERATORS[node.op].output_range != "shared" or node.op == "CONCATENATION"


@torch.no_grad()
def _extremes(graph: Graph, images: torch.Tensor) -> dict[Tensor, tuple[float, float]]:
    module = GraphModule(graph)
    seen: dict[Tensor, list[torch.Tensor]] = {}
    for batch in images.split(_BATCH_SIZE):
        for tensor, values in module.activations(batch).items():
            seen.setdefault(tensor, []).append(torch.stack(values.flatten(1).aminmax(dim=1)))

    def covered(lows: np.ndarray, highs: np.ndarray) -> tuple[float, float]:
        return float(np.quantile(lows, 1 - _IMAGES_COVERED)), float(np.quantile(highs, _IMAGES_COVERED))

    return {tensor: covered(*torch.cat(batches, dim=1).cpu().numpy()) for tensor, batches in seen.items()}
