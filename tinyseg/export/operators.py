"""TFLite's NHWC operators as ONNX's NCHW ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tinyseg.graph import Node
from tinyseg.graph.ops import conv_window, strides, transposed_margins, window_margins

NCHW = (0, 3, 1, 2)

_PLAIN = {
    "ADD": "Add",
    "HARD_SWISH": "HardSwish",
    "LOGISTIC": "Sigmoid",
    "MUL": "Mul",
    "PRELU": "PRelu",
    "RELU": "Relu",
    "SUB": "Sub",
    "TANH": "Tanh",
}


@dataclass(frozen=True)
class Step:
    """One ONNX node. It reads the step before it, or else the layer's operands, and then its constants."""

    op: str
    constants: Sequence[np.ndarray | str] = ()
    attributes: dict[str, Any] = field(default_factory=dict)


def onnx_steps(node: Node) -> list[Step]:
    return [Step(_PLAIN[node.op])] if node.op in _PLAIN else _RULES[node.op](node)


def _by_axis(values: Any) -> np.ndarray:
    return np.array(values, np.int64)[list(NCHW)]


def _pads(margins: Sequence[Sequence[int]]) -> list[int]:
    return np.transpose(margins).ravel().tolist()


def _conv(node: Node) -> list[Step]:
    groups = node.inputs[0].shape[3] // (node.inputs[1].shape[3] if node.op == "CONV_2D" else 1)
    attributes = {
        "kernel_shape": node.inputs[1].shape[1:3],
        "strides": strides(node),
        "dilations": [node.options[f"dilation_{name}_factor"] for name in "hw"],
        "pads": _pads(window_margins(node, conv_window(node))),
    }
    return [Step("Conv", (), attributes | {"group": groups})]


def _transposed_conv(node: Node) -> list[Step]:
    margins = np.array(transposed_margins(node))
    attributes = {
        "kernel_shape": node.inputs[1].shape[1:3],
        "strides": strides(node),
        "pads": _pads(np.maximum(-margins, 0).tolist()),
        "output_padding": np.maximum(margins[:, 1], 0).tolist(),
    }
    return [Step("ConvTranspose", (), attributes)]


def _pool(node: Node) -> list[Step]:
    window = [node.options["filter_height"], node.options["filter_width"]]
    attributes = {
        "kernel_shape": window,
        "strides": strides(node),
        "pads": _pads(window_margins(node, window)),
    }
    return [Step("MaxPool" if node.op == "MAX_POOL_2D" else "AveragePool", (), attributes)]


def _reduce(node: Node) -> list[Step]:
    axes = sorted(NCHW.index(axis % 4) for axis in node.inputs[1].values.ravel().tolist())
    return [Step("ReduceMean" if node.op == "MEAN" else "ReduceMax", (), {"axes": axes})]


def _pad(node: Node) -> list[Step]:
    value = [np.array(tensor.values.item(), np.float32) for tensor in node.inputs[2:]]
    return [Step("Pad", [_by_axis(node.inputs[1].values).T.ravel(), *value])]


def _slice(node: Node) -> list[Step]:
    begin = _by_axis(node.inputs[1].values)
    steps = _by_axis(node.inputs[3].values if node.op == "STRIDED_SLICE" else [1] * 4)
    return [Step("Slice", [begin, begin + steps * _by_axis(node.output.shape), np.arange(4), steps])]


def _reshape(node: Node) -> list[Step]:
    shape = np.array(node.output.shape, np.int64)
    return [
        Step("Transpose", (), {"perm": (0, 2, 3, 1)}),
        Step("Reshape", [shape]),
        Step("Transpose", (), {"perm": NCHW}),
    ]


def _resize(node: Node) -> list[Step]:
    corners, half = node.options["align_corners"], node.options["half_pixel_centers"]
    attributes = {
        "mode": "linear" if node.op == "RESIZE_BILINEAR" else "nearest",
        "coordinate_transformation_mode": "align_corners"
        if corners
        else "half_pixel"
        if half
        else "asymmetric",
        "nearest_mode": "round_prefer_ceil" if corners or half else "floor",
    }
    return [Step("Resize", ["", "", _by_axis(node.output.shape)], attributes)]


_RULES: dict[str, Callable[[Node], list[Step]]] = {
    "AVERAGE_POOL_2D": _pool,
    "CONCATENATION": lambda node: [Step("Concat", (), {"axis": NCHW.index(node.options["axis"] % 4)})],
    "CONV_2D": _conv,
    "DEPTH_TO_SPACE": lambda node: [Step("DepthToSpace", (), {"blocksize": node.options["block_size"]})],
    "DEPTHWISE_CONV_2D": _conv,
    "LEAKY_RELU": lambda node: [Step("LeakyRelu", (), {"alpha": node.options["alpha"]})],
    "MAX_POOL_2D": _pool,
    "MEAN": _reduce,
    "PAD": _pad,
    "PADV2": _pad,
    "REDUCE_MAX": _reduce,
    "RELU6": lambda node: [Step("Clip", [np.array(end, np.float32) for end in (0, 6)])],
    "RESHAPE": _reshape,
    "RESIZE_BILINEAR": _resize,
    "RESIZE_NEAREST_NEIGHBOR": _resize,
    "RSQRT": lambda node: [Step("Sqrt"), Step("Reciprocal")],
    "SLICE": _slice,
    "SOFTMAX": lambda node: [Step("Softmax", (), {"axis": 1})],
    "STRIDED_SLICE": _slice,
    "TRANSPOSE_CONV": _transposed_conv,
}
