"""TFLite's operators in PyTorch. Activations are NCHW there; constants keep TFLite's layout."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from tinyseg.graph import Node
from tinyseg.graph.ops import leading_padding

FILTER_AXIS = {"CONV_2D": 0, "DEPTHWISE_CONV_2D": 3}
"""The operators that have weights, and the axis of their output channels."""

_NCHW_AXIS = (0, 2, 3, 1)


def _convolve(node: Node, source: Tensor, filters: Tensor, bias: Tensor | None = None) -> Tensor:
    filters = filters.movedim(FILTER_AXIS[node.op], 0)
    filters = filters.permute(0, 3, 1, 2) if node.op == "CONV_2D" else filters
    strides = [node.options[f"stride_{name}"] for name in "hw"]
    dilations = [node.options[f"dilation_{name}_factor"] for name in "hw"]
    (top, bottom), (left, right) = (
        _padding(node, axis, (filters.shape[axis + 2] - 1) * dilations[axis] + 1, strides[axis])
        for axis in (0, 1)
    )
    if (top, left) != (bottom, right):
        source = functional.pad(source, (0, right - left, 0, bottom - top))
    groups = source.shape[1] // filters.shape[1]
    return functional.conv2d(source, filters, bias, strides, (top, left), dilations, groups)


def _padding(node: Node, axis: int, window: int, stride: int) -> tuple[int, int]:
    size, outputs = node.inputs[0].hwc[axis], node.output.hwc[axis]
    before = leading_padding(node.options["padding"], size, window, stride)
    return before, max((outputs - 1) * stride + window - size - before, 0)


def _concatenate(node: Node, *parts: Tensor) -> Tensor:
    return torch.cat(parts, _NCHW_AXIS[node.options["axis"]])


def _pad(node: Node, source: Tensor, amounts: Tensor) -> Tensor:
    return functional.pad(source, amounts[[2, 1, 3]].flatten().tolist())


def _resize(node: Node, source: Tensor, _size: Tensor) -> Tensor:
    """One axis at a time, as a product with a matrix, which covers all of TFLite's ways of sampling."""
    rows, columns = (_resize_matrix(node, axis).to(source) for axis in (0, 1))
    return rows @ source @ columns.T


def _resize_matrix(node: Node, axis: int) -> Tensor:
    size, outputs = node.inputs[0].hwc[axis], node.output.hwc[axis]
    corners, half = node.options["align_corners"], 0.5 * node.options["half_pixel_centers"]
    step = (size - 1) / (outputs - 1) if corners and outputs > 1 else size / outputs
    positions = (torch.arange(outputs) + half) * step
    nearest = node.op == "RESIZE_NEAREST_NEIGHBOR"
    positions = (positions + 0.5 * corners).floor() if nearest else positions - half
    return (1 - (positions.clamp(0, size - 1)[:, None] - torch.arange(size)).abs()).clamp(min=0)


LAYERS: dict[str, Callable[..., Tensor]] = {
    "ADD": lambda node, first, second: first + second,
    "CONCATENATION": _concatenate,
    "CONV_2D": _convolve,
    "DEPTHWISE_CONV_2D": _convolve,
    "PAD": _pad,
    "RESIZE_BILINEAR": _resize,
    "RESIZE_NEAREST_NEIGHBOR": _resize,
}
"""Each takes the node and its inputs. The fused activation is applied afterwards."""

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "NONE": lambda values: values,
    "RELU": functional.relu,
    "RELU6": functional.relu6,
}
