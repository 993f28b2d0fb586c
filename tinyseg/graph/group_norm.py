"""Group norm, and so instance norm, in operators that a device runs in int8."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tinyseg.graph.fuse import Affine, bias_values, depthwise_affine, with_weights
from tinyseg.graph.model import Graph, Node, Tensor, constant
from tinyseg.graph.ops import FILTER_AXIS, POINTWISE


@dataclass(frozen=True)
class GroupNorm:
    """Without the learned scale and shift, which are a layer of their own."""

    source: Tensor
    output: Tensor
    groups: int
    epsilon: np.ndarray | float
    """One number, or one for each channel."""
    activation: str = "NONE"

    def nodes(self) -> list[Node]:
        """The mean is taken off before squaring: 8 bits cannot hold a difference of two large squares."""
        nodes: list[Node] = []

        def add(op: str, role: str, like: Tensor, *inputs: Tensor, **options: bool) -> Tensor:
            nodes.append(Node(op, inputs, (self._tensor(role, like),), options))
            return nodes[-1].output

        def mean(role: str, values: Tensor, shift: np.ndarray | float) -> Tensor:
            axes = constant(f"{self.output.name}/axes", np.array([1, 2], np.int32))
            pixel = replace(values, shape=(1, 1, 1, values.shape[3]))
            by_channel = add("MEAN", f"channel_{role}", pixel, values, axes, keep_dims=True)
            nodes.extend(self._average(by_channel, self._tensor(role, pixel), shift))
            return nodes[-1].output

        centred = add("SUB", "centred", self.source, self.source, mean("mean", self.source, 0))
        variance = mean("variance", add("MUL", "square", centred, centred, centred), self.epsilon)
        factor = add("RSQRT", "factor", variance, variance)
        options = {"fused_activation_function": self.activation}
        return [*nodes, Node("MUL", (centred, factor), (self.output,), options)]

    def _tensor(self, role: str, like: Tensor) -> Tensor:
        return replace(like, name=f"{self.output.name}/{role}")

    def _average(self, source: Tensor, output: Tensor, shift: np.ndarray | float) -> Iterator[Node]:
        """Gives each channel the mean of its group, plus `shift`."""
        ones, members = np.ones(source.shape[3], np.float32), source.shape[3] // self.groups
        if members > 1:
            conv = Node("CONV_2D", (source, source), (output,), POINTWISE)
            yield with_weights(conv, np.full((len(ones), 1, 1, members), 1 / members), shift * ones)
        elif np.any(shift):
            yield depthwise_affine(Affine(source, ones, shift * ones), output)


def find_group_norm(graph: Graph, last: Node) -> GroupNorm | None:
    """The group norm whose nodes end in this one, if any."""
    root = graph.producers.get(last.inputs[1]) if last.op == "MUL" else None
    variance = graph.producers.get(root.inputs[0]) if root and root.op == "RSQRT" else None
    centring = graph.producers.get(last.inputs[0])
    if not (variance and centring and variance.op in FILTER_AXIS and centring.op == "SUB"):
        return None
    channels, members = last.output.shape[3], variance.inputs[1].shape[3] if variance.op == "CONV_2D" else 1
    if (
        centring.inputs[0].shape != last.output.shape
        or variance.output.shape[3] != channels
        or channels % members
    ):
        return None
    norm = GroupNorm(
        centring.inputs[0], last.output, channels // members, bias_values(variance), last.activation
    )
    wanted = Graph(tuple(norm.nodes()), norm.source, norm.output)
    return norm if _is_made_alike(graph, last.output, wanted, last.output) else None


def _is_made_alike(graph: Graph, tensor: Tensor, pattern: Graph, wanted: Tensor) -> bool:
    if wanted.data is not None:
        return tensor.data is not None and np.array_equal(tensor.data, wanted.data)
    if wanted is pattern.input:
        return tensor is wanted
    node, model = graph.producers.get(tensor), pattern.producers[wanted]
    if not node or (node.op, node.activation, len(node.inputs)) != (
        model.op,
        model.activation,
        len(model.inputs),
    ):
        return False
    return all(_is_made_alike(graph, a, pattern, b) for a, b in zip(node.inputs, model.inputs, strict=True))
