"""Other operators that give an int8 node's very bytes, and that TFLite Micro often runs faster."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tinyseg.graph.layout import reshape
from tinyseg.graph.legalize import transposed_as_plain
from tinyseg.graph.model import Node, Quantization, Tensor, constant
from tinyseg.graph.ops import POINTWISE, conv_window, pool_options, reduces_height_and_width


def dense_as_convolution(node: Node) -> list[Node] | None:
    """FULLY_CONNECTED as a 1x1 convolution, which rounds as TFLite Micro's own does."""
    if node.op != "FULLY_CONNECTED":
        return None
    source, weights, *bias = node.inputs
    (count, depth), seen, ranges = weights.shape, source.quantization, weights.quantization
    assert ranges
    if len(ranges.scales) == 1:
        # It multiplies one pair of scales in float32, and a convolution would do so in float64.
        ranges = Quantization.per_tensor(source.scale * weights.scale, 0)
        seen = Quantization.per_tensor(1, source.zero_point)
    rows = Tensor(f"{node.name}/rows", (1, source.size // depth, 1, depth), "int8", seen)
    sums = replace(node.output, name=f"{node.name}/sums", shape=(*rows.shape[:3], count))
    filters = constant(weights.name, weights.values.reshape(count, 1, 1, depth), ranges)
    options = {**POINTWISE, "fused_activation_function": node.activation}
    conv = Node("CONV_2D", (rows, filters, *bias), (sums,), options)
    return [reshape(source, rows), conv, reshape(sums, node.output)]


def _spread_operand(node: Node) -> list[Node] | None:
    """CMSIS-NN adds and multiplies only tensors of one shape, and leaves the rest to slow reference code."""
    if node.op not in ("ADD", "MUL") or len(node.output.shape) != 4:
        return None
    small = [tensor for tensor in node.inputs if tensor.shape != node.output.shape]
    channels = node.output.shape[3]
    if len(small) != 1:
        return None
    operand = source = small[0]
    if operand.data is not None and operand.hwc[:2] == (1, 1):
        values = np.broadcast_to(operand.values.ravel(), (1, 1, 1, channels)).copy()
        source = constant(operand.name, values, operand.quantization)
    if source.shape != (1, 1, 1, channels):
        return None
    spread = Tensor(f"{node.name}/spread", node.output.shape, "int8", operand.quantization)
    size = constant(f"{spread.name}/size", np.array(spread.shape[1:3], np.int32))
    options = {"align_corners": False, "half_pixel_centers": False}
    return [
        Node("RESIZE_NEAREST_NEIGHBOR", (source, size), (spread,), options),
        replace(node, inputs=tuple(spread if tensor is operand else tensor for tensor in node.inputs)),
    ]


def _undilate(node: Node) -> list[Node] | None:
    """A dilated depthwise layer has only a generic kernel. Zeros between its taps do the same."""
    if node.op != "DEPTHWISE_CONV_2D" or conv_window(node) == list(node.inputs[1].shape[1:3]):
        return None
    filters = np.zeros((1, *conv_window(node), node.output.shape[3]), np.int8)
    down, across = node.options["dilation_h_factor"], node.options["dilation_w_factor"]
    filters[:, ::down, ::across] = node.inputs[1].values
    options = {**node.options, "dilation_h_factor": 1, "dilation_w_factor": 1}
    return [_with_filters(replace(node, options=options), filters)]


def _ungroup(node: Node) -> list[Node] | None:
    """A grouped convolution as a plain one, whose filters are zero outside their own group."""
    if node.op != "CONV_2D" or node.inputs[1].shape[3] == node.inputs[0].shape[3]:
        return None
    count, height, width, depth = node.inputs[1].shape
    groups = node.inputs[0].shape[3] // depth
    filters = np.zeros((count, height, width, groups, depth), np.int8)
    filters[np.arange(count), :, :, np.arange(count) // (count // groups)] = node.inputs[1].values
    return [_with_filters(node, filters.reshape(count, height, width, -1))]


def _pool_maximum(node: Node) -> list[Node] | None:
    if node.op != "REDUCE_MAX" or not reduces_height_and_width(node):
        return None
    if node.inputs[0].quantization != node.output.quantization:
        return None
    return [Node("MAX_POOL_2D", node.inputs[:1], node.outputs, pool_options(*node.inputs[0].shape[1:3]))]


def _with_filters(node: Node, filters: np.ndarray) -> Node:
    source, old, *bias = node.inputs
    return replace(node, inputs=(source, constant(old.name, filters, old.quantization), *bias))


EQUIVALENTS: tuple[Callable[[Node], list[Node] | None], ...] = (
    transposed_as_plain,
    _spread_operand,
    _undilate,
    _ungroup,
    _pool_maximum,
)
"""Rules for `Graph.rewrite`."""
