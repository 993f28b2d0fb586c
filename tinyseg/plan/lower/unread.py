"""Drops the channels that no later layer reads. Weight decay and sparsity training leave many."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tinyseg.graph import Graph, Node, Tensor
from tinyseg.plan.lower.tables import is_pointwise


def drop_unread_channels(graph: Graph) -> Graph:
    """From the end backwards, since a dropped filter may have been the only reader of an earlier channel."""
    narrowed: dict[Node, Node] = {}
    for reader in filter(_mixes_channels, reversed(graph.nodes)):
        chain, old = _makers(graph, reader.inputs[0]), narrowed.get(reader, reader)
        kept = np.flatnonzero(old.inputs[1].values.any(axis=(0, 1, 2)))
        if not chain or not 0 < len(kept) < old.inputs[0].shape[3]:
            continue
        source = chain[0].inputs[0]
        for node in chain:
            narrowed[node] = _with_outputs(node, source, kept)
            source = narrowed[node].output
        narrowed[reader] = replace(old, inputs=(source, _take(old.inputs[1], kept, 3), *old.inputs[2:]))
    return graph.rewrite(lambda node: [narrowed.get(node, node)])


def _mixes_channels(node: Node) -> bool:
    return node.op == "CONV_2D" and node.inputs[1].shape[3] == node.inputs[0].shape[3]


def _makers(graph: Graph, tensor: Tensor) -> list[Node]:
    """A convolution and the layers from it to the tensor, if they keep channels apart and have no branch."""
    chain: list[Node] = []
    while (node := graph.producers.get(tensor)) and len(graph.consumers[tensor]) == 1:
        chain.insert(0, node)
        if _mixes_channels(node):
            return chain
        tensor = node.inputs[0]
        keeps_apart = node.op == "DEPTHWISE_CONV_2D" or is_pointwise(node)
        if not keeps_apart or tensor.shape[3:] != node.output.shape[3:]:
            break
        if any(other.data is None for other in node.inputs[1:]):
            break
    return []


def _with_outputs(node: Node, source: Tensor, kept: np.ndarray) -> Node:
    constants = node.inputs[1:]
    if node.op in ("CONV_2D", "DEPTHWISE_CONV_2D"):
        weights = _take(constants[0], kept, 0 if node.op == "CONV_2D" else 3, with_scales=True)
        constants = (weights, *(_take(bias, kept, 0, with_scales=True) for bias in constants[1:]))
    return replace(node, inputs=(source, *constants), outputs=(_take(node.output, kept, 3),))


def _take(tensor: Tensor, kept: np.ndarray, axis: int, with_scales: bool = False) -> Tensor:
    ranges, shape = tensor.quantization, (*tensor.shape[:axis], len(kept), *tensor.shape[axis + 1 :])
    if with_scales and ranges and len(ranges.scales) > 1:
        ranges = replace(ranges, scales=tuple(ranges.scales[c] for c in kept), zero_points=(0,) * len(kept))
    data = None if tensor.data is None else tensor.data.take(kept, axis)
    return replace(tensor, shape=shape, quantization=ranges, data=data)
