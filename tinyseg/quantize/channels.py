"""Following channels through a graph, to find those that must be scaled or reordered together."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tinyseg.graph import Graph, Node, Tensor
from tinyseg.graph.ops import FILTER_AXIS, data_inputs

STUCK = 0
"""The id of the channels that have to stay as they are."""

LINEAR_BY_CHANNEL = {
    *("ADD", "SUB", "RELU", "LEAKY_RELU", "AVERAGE_POOL_2D", "MAX_POOL_2D", "MEAN", "REDUCE_MAX"),
    *("PAD", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"),
}
"""Operators that treat each channel apart, and commute with a positive factor."""


def passed_inputs(node: Node, operators: set[str]) -> tuple[Tensor, ...]:
    """The node's inputs, if it only moves their channels or is one of `operators` and keeps their count."""
    inputs, channels = data_inputs(node), node.output.shape[3]
    joins = node.op == "CONCATENATION" and node.options["axis"] in (3, -1)
    keeps = node.op in operators and all(tensor.shape[3] == channels for tensor in inputs)
    is_passed = joins or keeps or node.op == "SLICE"
    return inputs if is_passed and all(tensor.data is None for tensor in inputs) else ()


def tie_channels(
    graph: Graph, passed: Callable[[Node], tuple[Tensor, ...]], is_stuck: Callable[[Node], bool]
) -> dict[Tensor, np.ndarray]:
    """An id for each channel of each activation. A channel has one id wherever it goes.

    `passed` gives the inputs whose channels come out of a node as they went in. A convolution that passes
    none starts new ids. Other nodes hold fast what they do not pass, and those that `is_stuck` their output.
    """
    ids, parents = {graph.input: np.full(graph.input.shape[3], STUCK)}, [STUCK]

    def root(tie: int) -> int:
        while parents[tie] != tie:
            tie = parents[tie]
        return tie

    def join(first: np.ndarray, second: np.ndarray | int) -> None:
        for pair in np.broadcast(first, second):
            low, high = sorted(map(root, pair))
            parents[high] = low

    for node in graph.nodes:
        own = ids[node.output] = np.arange(len(parents), len(parents) + node.output.shape[3])
        parents.extend(own.tolist())
        sources, is_conv = passed(node), node.op in FILTER_AXIS
        if node.op == "CONCATENATION" and sources:
            join(own, np.concatenate([ids[tensor] for tensor in sources]))
        else:
            first = int(node.inputs[1].values[3]) if node.op == "SLICE" else 0
            for tensor in sources:
                join(own, ids[tensor][first : first + len(own)])
        for tensor in () if is_conv else node.inputs:
            if tensor in ids and tensor not in sources:
                join(ids[tensor], STUCK)
        if is_stuck(node) or not (sources or is_conv):
            join(own, STUCK)
    join(ids[graph.output], STUCK)
    return {tensor: np.array([root(tie) for tie in each]) for tensor, each in ids.items()}
