"""Choosing among equivalent operators, by TFLite Micro's cost model and the memory that each takes."""

from __future__ import annotations

from collections.abc import Iterator

from tinyseg.graph import Graph, Node
from tinyseg.graph.equivalents import EQUIVALENTS, dense_as_convolution
from tinyseg.graph.legalize import mend_convolutions, tflm_fault
from tinyseg.plan.job import Job, Kernels
from tinyseg.plan.tflm_arena import least_buffer_bytes
from tinyseg.plan.tflm_costs import estimate
from tinyseg.plan.tflm_kernels import runs_as_pointwise

_LEAST_GAIN = 0.001
"""Of the whole model's instructions. Less is not worth a node's records, or another kernel's code."""
_LEAST_GAIN_A_WEIGHT = 16
"""Instructions saved for each byte that the filters grow by."""

Swaps = dict[Node, list[Node]]


def settle_dense_layers(graph: Graph, kernels: Kernels) -> Graph:
    """With Helium, FULLY_CONNECTED's memory depends on the library's build. A convolution's does not."""

    def rule(node: Node) -> list[Node] | None:
        others = dense_as_convolution(node)
        return None if not others or runs_as_pointwise(node) or any(map(tflm_fault, others)) else others

    return mend_convolutions(graph.rewrite(rule)) if kernels == "helium" else graph


def faster_graphs(graph: Graph, job: Job) -> Iterator[Graph]:
    """Graphs with the same output bytes, the fastest first. Each may need more memory than the next."""
    swaps = _worthwhile_swaps(graph, job)
    if not swaps:
        return
    yield _swapped(graph, swaps)
    peak = least_buffer_bytes(graph, job.kernels)
    lean = {
        node: others
        for node, others in swaps.items()
        if least_buffer_bytes(graph.rewrite({node: others}.get), job.kernels) <= peak
    }
    if lean and len(lean) < len(swaps):
        yield _swapped(graph, lean)
    # Each node that a swap adds has records of its own, so the swaps that gain least go first.
    ranked = list(lean.items())
    while ranked := ranked[: len(ranked) // 2]:
        yield _swapped(graph, dict(ranked))


def _swapped(graph: Graph, swaps: Swaps) -> Graph:
    return mend_convolutions(graph.rewrite(swaps.get))


def _worthwhile_swaps(graph: Graph, job: Job) -> Swaps:
    """The one that gains most comes first."""
    total, found = estimate(graph.nodes, job.core), []
    if total is None:
        return {}
    for node in graph.nodes:
        for others in filter(None, (rule(node) for rule in EQUIVALENTS)):
            gain = (estimate([node], job.core) or 0) - (estimate(others, job.core) or 0)
            growth = sum(map(constant_bytes, others)) - constant_bytes(node)
            least = max(_LEAST_GAIN * total, _LEAST_GAIN_A_WEIGHT * growth)
            if gain > least and not any(map(tflm_fault, others)):
                found.append((gain, node, others))
    return {node: others for _, node, others in sorted(found, key=lambda each: -each[0])}


def constant_bytes(node: Node) -> int:
    return sum(tensor.nbytes for tensor in node.inputs if tensor.data is not None)
