"""Passes that fold batch norm, other constant arithmetic and activations into a float graph's layers."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from tinyseg.graph.model import Graph, Node, Tensor, constant
from tinyseg.graph.ops import FILTER_AXIS, POINTWISE, conv_bias, data_inputs

_TAKES_ACTIVATION = {*FILTER_AXIS, "ADD", "SUB", "MUL"}
_ACTIVATIONS = ("RELU", "RELU6", "RELU_N1_TO_1")


@dataclass(frozen=True)
class Affine:
    """source * gain + shift, with one gain and one shift for each channel."""

    source: Tensor
    gain: np.ndarray
    shift: np.ndarray

    @property
    def is_identity(self) -> bool:
        return bool((self.gain == 1).all() and not self.shift.any())

    @property
    def is_uniform(self) -> bool:
        return not np.ptp(self.gain) and not np.ptp(self.shift)


def as_affine(node: Node) -> Affine | None:
    """What the node computes before its activation, if each channel is only scaled and shifted."""
    if node.op == "DEPTHWISE_CONV_2D" and node.inputs[0].shape == node.output.shape:
        is_pointwise = node.inputs[1].shape[1:3] == (1, 1)
        return (
            Affine(node.inputs[0], node.inputs[1].values.ravel(), bias_values(node)) if is_pointwise else None
        )
    if node.op not in ("ADD", "SUB", "MUL") or sum(tensor.data is None for tensor in node.inputs) != 1:
        return None
    source, operand = sorted(node.inputs, key=lambda tensor: tensor.data is not None)
    if operand.hwc[:2] != (1, 1) or source.shape != node.output.shape:
        return None
    ones = np.ones(source.shape[-1], np.float32)
    values = operand.values.ravel() * ones
    if node.op == "MUL":
        return Affine(source, values, 0 * ones)
    sign = -1 if node.op == "SUB" else 1
    return (
        Affine(source, ones, sign * values)
        if source is node.inputs[0]
        else Affine(source, sign * ones, values)
    )


def bias_values(conv: Node) -> np.ndarray:
    bias = conv_bias(conv)
    return bias.values if bias else np.zeros(conv.output.shape[3], np.float32)


def with_weights(conv: Node, filters: np.ndarray, bias: np.ndarray) -> Node:
    inputs = list(conv.inputs[: 2 + (conv.op == "TRANSPOSE_CONV")])
    inputs[1] = constant(f"{conv.name}/weights", np.ascontiguousarray(filters, np.float32))
    return replace(conv, inputs=(*inputs, constant(f"{conv.name}/bias", bias.astype(np.float32))))


def scale_outputs(conv: Node, gain: np.ndarray, shift: np.ndarray | float = 0.0) -> Node:
    """The convolution with each channel scaled and shifted before its activation."""
    spread = gain if FILTER_AXIS[conv.op] else gain[:, None, None, None]
    return with_weights(conv, conv.inputs[1].values * spread, bias_values(conv) * gain + shift)


def scale_inputs(conv: Node, gain: np.ndarray, shift: np.ndarray | float = 0.0) -> Node:
    """The convolution as if each input channel were scaled and shifted, its padding included."""
    filters, zeros = conv.inputs[1].values, np.zeros_like(gain)
    gain, shift = (by_filter_input(conv, values) for values in (gain, shift + zeros))
    others = (0, 1, 2) if FILTER_AXIS[conv.op] else (1, 2, 3)
    return with_weights(conv, filters * gain, bias_values(conv) + (filters * shift).sum(others))


def by_filter_input(conv: Node, values: np.ndarray) -> np.ndarray:
    """One value for each input channel, shaped to broadcast over the filters."""
    outputs, *_, inputs = conv.inputs[1].shape
    if conv.op == "DEPTHWISE_CONV_2D":
        return np.repeat(values, inputs // len(values))
    groups = values.reshape(-1, 1, 1, inputs)
    return np.repeat(groups, outputs // len(groups), axis=0)


def with_activation(node: Node, activation: str) -> Node:
    return replace(node, options={**node.options, "fused_activation_function": activation})


def fuse_into_producers(graph: Graph) -> Graph:
    """A layer absorbs the scaling, shifting and activation that follow it, if nothing else reads between."""
    nodes: list[Node] = []
    merged: dict[Tensor, Tensor] = {}
    # The position of the layer that would absorb an operation on each tensor.
    makers: dict[Tensor, int] = {}
    for node in graph.nodes:
        affine = as_affine(node)
        source = affine.source if affine else node.inputs[0]
        maker = makers.get(source)
        fused = None if maker is None else _fused(nodes[maker], node, affine)
        if maker is not None and fused:
            nodes[maker], merged[node.output] = fused, merged.get(source, source)
        elif affine and affine.is_identity and node.activation == "NONE" and len(graph.nodes) > 1:
            merged[node.output] = merged.get(source, source)
        else:
            is_crop = node.op == "SLICE" and source.shape[3] == node.output.shape[3]
            maker = maker if is_crop else len(nodes)
            nodes.append(node)
        if maker is not None and len(graph.consumers[node.output]) == 1:
            makers[node.output] = maker
    return Graph(tuple(nodes), graph.input, graph.output).substitute(merged)


def _fused(maker: Node, node: Node, affine: Affine | None) -> Node | None:
    if maker.op not in _TAKES_ACTIVATION or maker.activation != "NONE":
        return None
    if node.op in _ACTIVATIONS:
        return with_activation(maker, node.op)
    if affine and maker.op in FILTER_AXIS:
        return with_activation(scale_outputs(maker, affine.gain, affine.shift), node.activation)
    return None


def affine_to_depthwise(graph: Graph) -> Graph:
    """A 1x1 depthwise layer scales and shifts channels in one step, and keeps their constants exact."""

    def rule(node: Node) -> list[Node] | None:
        affine = as_affine(node)
        if not affine or affine.is_uniform or node.op == "DEPTHWISE_CONV_2D":
            return None
        return [depthwise_affine(affine, node.output, node.activation)]

    return graph.rewrite(rule)


def depthwise_affine(affine: Affine, output: Tensor, activation: str = "NONE") -> Node:
    options = {**POINTWISE, "depth_multiplier": 1, "fused_activation_function": activation}
    layer = Node("DEPTHWISE_CONV_2D", (affine.source, affine.source), (output,), options)
    return with_weights(layer, affine.gain.reshape(1, 1, 1, -1), affine.shift)


def fold_scaling_into_readers(graph: Graph) -> Graph:
    """A convolution absorbs the scaling before it, and the shift too where it reads no padding."""

    def rule(node: Node) -> list[Node] | None:
        before = graph.producers.get(data_inputs(node)[0]) if node.op in FILTER_AXIS else None
        affine = as_affine(before) if before and before.activation == "NONE" else None
        if not affine or (affine.shift.any() and not _reads_no_padding(node)):
            return None
        folded = scale_inputs(node, affine.gain, affine.shift)
        inputs = tuple(affine.source if tensor.data is None else tensor for tensor in folded.inputs)
        return [replace(folded, inputs=inputs)]

    return graph.rewrite(rule)


def _reads_no_padding(conv: Node) -> bool:
    is_pointwise = conv.inputs[1].shape[1:3] == (1, 1)
    return conv.op != "TRANSPOSE_CONV" and (is_pointwise or conv.options["padding"] == "VALID")
