"""Many small graphs as one, so that a single build runs them all."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from benchmarks.builder import PIXELS
from tinyseg.graph import Graph, Node, Tensor, constant
from tinyseg.graph.legalize import split_wide_concatenations


def bundle(graphs: Sequence[Graph]) -> Graph:
    """Each reads the start of one flat input, and their outputs follow one another in one flat output.

    RESHAPE copies bytes whatever the ranges on its two sides, so every graph keeps its own.
    """
    image, nodes, outputs = _flat("image", max(graph.input.size for graph in graphs)), [], []
    for graph in graphs:
        start, end = _flat("start", graph.input.size), _flat("end", graph.output.size)
        nodes.append(Node("SLICE", (image, _integers((0, 0, 0, 0)), _integers(start.shape)), (start,)))
        nodes += [_reshape(start, graph.input), *graph.nodes, _reshape(graph.output, end)]
        outputs.append(end)
    output = replace(image, name="all", shape=(1, 1, 1, sum(each.size for each in outputs)))
    nodes.append(Node("CONCATENATION", tuple(outputs), (output,), {"axis": 3}))
    return split_wide_concatenations(Graph(tuple(nodes), image, output))


def _flat(name: str, size: int) -> Tensor:
    return Tensor(name, (1, 1, 1, size), "int8", PIXELS)


def _reshape(source: Tensor, result: Tensor) -> Node:
    return Node("RESHAPE", (source, _integers(result.shape)), (result,))


def _integers(values: Sequence[int]) -> Tensor:
    return constant("setting", np.array(values, np.int32))
