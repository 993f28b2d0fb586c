"""TFLite's rules for int8 ranges: which tensors share one, and which have theirs fixed."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tinyseg.graph import Graph, Node, Quantization, Tensor
from tinyseg.graph.fuse import as_affine
from tinyseg.graph.ops import OPERATORS, data_inputs

Ranges = Mapping[Tensor, Quantization]
"""The scale and zero point of every activation."""

PIXELS = Quantization.per_tensor(1 / 255, -128)
"""An input from 0 to 1, stored as the pixel minus 128."""

_NARROWEST = 1e-6
"""A tensor that spans less is dead, and a range that fitted it would overflow the multipliers."""


@dataclass(frozen=True)
class Group:
    """Activations that TFLite's kernels need quantised alike, such as those around a concatenation."""

    tensors: tuple[Tensor, ...]
    fixed: Quantization | None


def range_groups(graph: Graph) -> list[Group]:
    """In the order of the graph."""
    activations = [tensor for tensor in graph.tensors if tensor.data is None]
    sharers = {tensor: frozenset([tensor]) for tensor in activations}
    fixed = {graph.input: PIXELS}
    for node in graph.nodes:
        kind = OPERATORS[node.op].output_range
        if kind == "shared":
            joined = frozenset().union(*(sharers.get(t, ()) for t in (*data_inputs(node), node.output)))
            sharers |= dict.fromkeys(joined, joined)
        elif isinstance(kind, Quantization):
            fixed[node.output] = kind
    for node in graph.nodes:
        gate = _hard_sigmoid_gate(graph, node)
        if gate and len(sharers[gate]) == len(sharers[node.output]) == 1:
            fixed |= {gate: span(0, 6), node.output: span(0, 1)}
    members: dict[frozenset[Tensor], list[Tensor]] = {}
    for tensor in activations:
        members.setdefault(sharers[tensor], []).append(tensor)
    return [Group(tuple(ts), next((fixed[t] for t in ts if t in fixed), None)) for ts in members.values()]


def _hard_sigmoid_gate(graph: Graph, node: Node) -> Tensor | None:
    """The ReLU6 result that the node divides by 6. With full ranges the bytes stay, so it costs nothing."""
    affine = as_affine(node) if node.op == "MUL" else None
    before = graph.producers.get(affine.source) if affine and np.allclose(affine.gain, 1 / 6) else None
    return before.output if before and before.activation == "RELU6" else None


def span(low: float, high: float) -> Quantization:
    """Zero is always in range and exact, because padding and ReLU produce it."""
    low, high = min(low, 0.0), max(high, 0.0)
    scale = (high - low if high - low > _NARROWEST else 1.0) / 255
    return Quantization.per_tensor(scale, round(-128 - low / scale))


def limits(quantization: Quantization) -> tuple[float, float]:
    (scale,), (zero_point,) = quantization.scales, quantization.zero_points
    return (-128 - zero_point) * scale, (127 - zero_point) * scale


def stored_operand(node: Node, operand: Tensor, output: Quantization) -> tuple[np.ndarray, Quantization]:
    """A constant other than a convolution's, as int8. One that is only moved takes the output's range."""
    values = operand.values.astype(np.float64)
    is_moved = OPERATORS[node.op].output_range == "shared"
    ranges = output if is_moved else span(values.min(), values.max())
    steps = np.rint(values / ranges.scales[0]) + ranges.zero_points[0]
    return np.clip(steps, -128, 127).astype(np.int8), ranges


def makes_values(node: Node) -> bool:
    """Whether the output can hold values that no input holds, so that it is rounded afresh."""
    is_moved = OPERATORS[node.op].output_range == "shared" and node.activation == "NONE"
    return not is_moved or node.op in ("AVERAGE_POOL_2D", "RESIZE_BILINEAR", "PADV2", "RELU6")
