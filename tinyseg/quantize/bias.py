"""Correcting each convolution's bias for the typical error that rounding brings to it."""

from __future__ import annotations

import torch

from tinyseg.graph import Graph, Node
from tinyseg.graph.fuse import bias_values, with_weights
from tinyseg.graph.ops import FILTER_AXIS
from tinyseg.quantize.layers import ACTIVATIONS
from tinyseg.quantize.probe import float_module
from tinyseg.quantize.ranges import Ranges, makes_values
from tinyseg.quantize.rounding import round_activations

_MOST_VALUES = 2**25
"""Of the largest activation, over all the images, which go through together."""
_MEDIAN_PIXELS = 20_000


@torch.no_grad()
def correct_biases(graph: Graph, ranges: Ranges, images: torch.Tensor) -> Graph:
    """Layer by layer, so that each makes up for what the corrected ones before it leave."""
    images = images[: max(_MOST_VALUES // max(node.output.size for node in graph.nodes), 1)]
    module, corrected = float_module(graph, images), dict[Node, list[Node]]()
    exact = {graph.input: images.permute(0, 2, 3, 1).contiguous()}
    rounded = dict(exact)
    for node in graph.nodes:
        wanted, given = module.compute(node, exact, {}), module.compute(node, rounded, ranges)
        if node.op in FILTER_AXIS:
            shift = _typical(wanted - given)
            given += shift
            corrected[node] = [
                with_weights(node, node.inputs[1].values, bias_values(node) + shift.cpu().numpy())
            ]
        exact[node.output], given = map(ACTIVATIONS[node.activation], (wanted, given))
        rounded[node.output] = round_activations(given, ranges[node.output]) if makes_values(node) else given
        for tensor in graph.last_read_by(node):
            del exact[tensor], rounded[tensor]
    return graph.rewrite(corrected.get)


def _typical(errors: torch.Tensor) -> torch.Tensor:
    """The median of each channel. A mean would spread the few errors of clipping over every pixel."""
    pixels = errors.flatten(0, 2)
    # An odd step does not keep to the same few columns.
    return pixels[:: len(pixels) // _MEDIAN_PIXELS | 1].median(0).values
