"""Correcting each convolution's bias for the mean error that rounding its filters brings."""

from __future__ import annotations

import torch

from tinyseg.graph import Graph, Node
from tinyseg.graph.fuse import bias_values, with_weights
from tinyseg.graph.ops import FILTER_AXIS
from tinyseg.quantize.probe import batch_size, float_module
from tinyseg.quantize.ranges import Ranges


@torch.no_grad()
def correct_biases(graph: Graph, ranges: Ranges, images: torch.Tensor) -> Graph:
    """Each layer reads exact inputs. Rounded ones would bring in the error of values that are clipped
    because they do not matter, and making up for that shifts those that do."""
    module = float_module(graph, images)
    shifts = {node: images.new_zeros(node.output.shape[3]) for node in graph.nodes if node.op in FILTER_AXIS}
    for batch in images.split(batch_size(graph)):
        values = module.activations(batch)
        for node, shift in shifts.items():
            errors = module.compute(node, values, {}) - module.compute(node, values, ranges)
            shift += errors.mean((1, 2)).sum(0) / len(images)

    def rule(node: Node) -> list[Node] | None:
        if node not in shifts:
            return None
        return [with_weights(node, node.inputs[1].values, bias_values(node) + shifts[node].cpu().numpy())]

    return graph.rewrite(rule)
