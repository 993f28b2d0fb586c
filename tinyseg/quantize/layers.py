"""TFLite's operators in PyTorch, on NHWC tensors whose first axis is a batch of any size."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from tinyseg.graph import Node
from tinyseg.graph.ops import (
    FILTER_AXIS,
    conv_window,
    nearest_sources,
    strides,
    transposed_margins,
    window_margins,
)

_NEARLY_ZERO = 1e-20
"""A variance can round to zero. Its inverse root then saturates, and the gradient must stay finite."""


def _nchw(values: Tensor) -> Tensor:
    return values.permute(0, 3, 1, 2)


def _nhwc(values: Tensor) -> Tensor:
    return values.permute(0, 2, 3, 1)


def _convolve(node: Node, source: Tensor, filters: Tensor, bias: Tensor | None = None) -> Tensor:
    filters = filters.permute(3, 0, 1, 2) if FILTER_AXIS[node.op] else _nchw(filters)
    steps, dilations = strides(node), [node.options[f"dilation_{name}_factor"] for name in "hw"]
    window = conv_window(node)
    (top, bottom), (left, right) = window_margins(node, window)
    if window == [1, 1]:  # PyTorch can crash in training a strided, channels-last 1x1 convolution on a CPU.
        source, steps = source[:, :: steps[0], :: steps[1]], [1, 1]
    if (top, left) != (bottom, right):
        source = functional.pad(source, (0, 0, 0, right - left, 0, bottom - top))
    groups = source.shape[3] // filters.shape[1]
    return _nhwc(functional.conv2d(_nchw(source), filters, bias, steps, (top, left), dilations, groups))


def _convolve_transposed(node: Node, source: Tensor, filters: Tensor, bias: Tensor | None = None) -> Tensor:
    whole = _nhwc(
        functional.conv_transpose2d(_nchw(source), filters.permute(3, 0, 1, 2), None, strides(node))
    )
    rows, columns = transposed_margins(node)
    framed = functional.pad(whole, (0, 0, *columns, *rows))
    return framed if bias is None else framed + bias


def _pool(node: Node, source: Tensor) -> Tensor:
    window = [node.options["filter_height"], node.options["filter_width"]]
    rows, columns = window_margins(node, window)

    def pooled(function: Callable[..., Tensor], values: Tensor, fill: float) -> Tensor:
        if any((*rows, *columns)):
            values = functional.pad(values, (0, 0, *columns, *rows), value=fill)
        return _nhwc(function(_nchw(values), window, strides(node)))

    if node.op == "MAX_POOL_2D":
        return pooled(functional.max_pool2d, source, -torch.inf)
    inside = torch.ones_like(source[:1, :, :, :1])
    return pooled(functional.avg_pool2d, source, 0) / pooled(functional.avg_pool2d, inside, 0)


def _concatenate(node: Node, *parts: Tensor) -> Tensor:
    batch = max(map(len, parts))
    return torch.cat([part.expand(batch, -1, -1, -1) for part in parts], node.options["axis"])


def _pad(node: Node, source: Tensor) -> Tensor:
    value = node.inputs[2].values.item() if node.op == "PADV2" else 0
    return functional.pad(source, node.inputs[1].values[:0:-1].ravel().tolist(), value=value)


def _axes(node: Node) -> list[int]:
    return node.inputs[1].values.ravel().tolist()


def _slice(node: Node, source: Tensor) -> Tensor:
    steps = node.inputs[3].values.tolist() if node.op == "STRIDED_SLICE" else [1] * 4
    axes = list(zip(node.inputs[1].values.tolist(), node.output.shape, steps, strict=True))[1:]
    return source[(slice(None), *(slice(start, start + size * step, step) for start, size, step in axes))]


def _depth_to_space(node: Node, source: Tensor) -> Tensor:
    block = node.options["block_size"]
    return source.unflatten(3, (block, block, -1)).transpose(2, 3).reshape(-1, *node.output.shape[1:])


def _nearest(node: Node, source: Tensor) -> Tensor:
    corners, half = node.options["align_corners"], node.options["half_pixel_centers"]
    if not corners:
        mode = "nearest-exact" if half else "nearest"
        return _nhwc(functional.interpolate(_nchw(source), node.output.shape[1:3], mode=mode))
    return source[:, nearest_sources(node, 0).tolist()][:, :, nearest_sources(node, 1).tolist()]


def _bilinear(node: Node, source: Tensor) -> Tensor:
    size, corners = node.output.shape[1:3], node.options["align_corners"]
    if corners or node.options["half_pixel_centers"]:
        return _nhwc(functional.interpolate(_nchw(source), size, mode="bilinear", align_corners=corners))
    rows, columns = (_corner_sampling(source.shape[axis + 1], size[axis]).to(source) for axis in (0, 1))
    return _nhwc(rows @ _nchw(source) @ columns.T)


def _corner_sampling(size: int, outputs: int) -> Tensor:
    """The matrix of TensorFlow 1's bilinear resize, which PyTorch lacks."""
    positions = (torch.arange(outputs) * (size / outputs)).clamp(max=size - 1)
    return (1 - (positions[:, None] - torch.arange(size)).abs()).clamp(min=0)


ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "NONE": lambda values: values,
    "RELU": functional.relu,
    "RELU6": functional.relu6,
    "RELU_N1_TO_1": functional.hardtanh,
}

LAYERS: dict[str, Callable[..., Tensor]] = {
    "ADD": lambda node, first, second: first + second,
    "AVERAGE_POOL_2D": _pool,
    "CONCATENATION": _concatenate,
    "CONV_2D": _convolve,
    "DEPTH_TO_SPACE": _depth_to_space,
    "DEPTHWISE_CONV_2D": _convolve,
    "HARD_SWISH": lambda node, source: functional.hardswish(source),
    "LEAKY_RELU": lambda node, source: functional.leaky_relu(source, node.options["alpha"]),
    "LOGISTIC": lambda node, source: source.sigmoid(),
    "MAX_POOL_2D": _pool,
    "MEAN": lambda node, source: source.mean(_axes(node), keepdim=True),
    "MUL": lambda node, first, second: first * second,
    "PAD": _pad,
    "PADV2": _pad,
    "PRELU": lambda node, source, slopes: source.where(source > 0, source * slopes),
    "REDUCE_MAX": lambda node, source: source.amax(_axes(node), keepdim=True),
    "RELU": lambda node, source: source.relu(),
    "RELU6": lambda node, source: functional.relu6(source),
    "RESHAPE": lambda node, source: source.reshape(-1, *node.output.shape[1:]),
    "RESIZE_BILINEAR": _bilinear,
    "RESIZE_NEAREST_NEIGHBOR": _nearest,
    "RSQRT": lambda node, source: source.clamp(min=_NEARLY_ZERO).rsqrt(),
    "SLICE": _slice,
    "SOFTMAX": lambda node, source: (source * node.options["beta"]).softmax(3),
    "STRIDED_SLICE": _slice,
    "SUB": lambda node, first, second: first - second,
    "TANH": lambda node, source: source.tanh(),
    "TRANSPOSE_CONV": _convolve_transposed,
}
"""Each takes the node and its `operands`. The fused activation is applied afterwards."""
