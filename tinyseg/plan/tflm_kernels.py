"""What each of TFLite Micro's kernels takes from a 32-bit target: code, persistent data and scratch.

The figures follow TFLite Micro 90b983c2 with CMSIS-NN 99f736a6 or 4ab83cc3, built by GCC.
"""

from __future__ import annotations

from dataclasses import dataclass

from tinyseg.graph import Node, Tensor
from tinyseg.graph.legalize import transposes_by_reversal
from tinyseg.graph.ops import FILTER_AXIS, data_inputs
from tinyseg.plan.job import Kernels
from tinyseg.plan.layers import round_up


@dataclass(frozen=True)
class Kernel:
    options_bytes: int
    """Its parsed options, for each node. Those of whole words are aligned."""
    state_bytes: int
    """What it keeps for each node, apart from per-channel arrays."""
    code_kib: int
    """The most that it adds to a link on any core, with a tenth to spare for other compilers."""
    int8_code_kib: int | None = None
    """The same for its int8-only registration, where CMSIS-NN has one."""


KERNELS = {
    "ADD": Kernel(2, 60, 21, 12),
    "ARG_MAX": Kernel(1, 0, 1),
    "AVERAGE_POOL_2D": Kernel(40, 36, 6, 5),
    "CONCATENATION": Kernel(8, 24, 6),
    "CONV_2D": Kernel(28, 60, 35, 17),
    "DEPTH_TO_SPACE": Kernel(4, 20, 2),
    "DEPTHWISE_CONV_2D": Kernel(28, 60, 26, 17),
    "FULLY_CONNECTED": Kernel(5, 72, 23, 19),
    "HARD_SWISH": Kernel(0, 20, 2),
    "LEAKY_RELU": Kernel(4, 24, 2),
    "LOGISTIC": Kernel(0, 16, 7),
    "MAX_POOL_2D": Kernel(40, 36, 6, 6),
    "MEAN": Kernel(1, 44, 6),
    "MUL": Kernel(1, 36, 18, 10),
    "PAD": Kernel(0, 56, 8, 3),
    "PADV2": Kernel(0, 56, 8),
    "PRELU": Kernel(0, 28, 4),
    "QUANTIZE": Kernel(0, 32, 4),
    "REDUCE_MAX": Kernel(1, 44, 3),
    "RELU": Kernel(0, 28, 2),
    "RELU6": Kernel(0, 8, 2),
    "RESHAPE": Kernel(36, 0, 1),
    "RESIZE_BILINEAR": Kernel(2, 0, 3),
    "RESIZE_NEAREST_NEIGHBOR": Kernel(2, 0, 4),
    "RSQRT": Kernel(0, 28, 7),
    "SLICE": Kernel(0, 0, 4),
    "SOFTMAX": Kernel(4, 64, 12, 11),
    "SPLIT": Kernel(4, 0, 2),
    "SPLIT_V": Kernel(4, 0, 2),
    "STRIDED_SLICE": Kernel(24, 84, 15),
    "SUB": Kernel(2, 52, 18),
    "TANH": Kernel(0, 16, 7),
    "TRANSPOSE_CONV": Kernel(16, 76, 21, 17),
}

_INT32 = 4
HELIUM_DEPTHWISE_CHANNELS = 124
"""CMSIS-NN gathers this many channels of four windows at a time, however few the layer has."""


def registers_int8_only(op: str, kernels: Kernels) -> bool:
    """That saves flash, but needs a library with CMSIS-NN, which one for a plain core may lack."""
    return KERNELS[op].int8_code_kib is not None and kernels != "portable"


def kernel_function(op: str, kernels: Kernels) -> str:
    return f"Register_{op}_INT8" if registers_int8_only(op, kernels) else f"Register_{op}"


def code_bytes(op: str, kernels: Kernels) -> int:
    kernel = KERNELS[op]
    int8_kib = kernel.int8_code_kib if registers_int8_only(op, kernels) else None
    return 1024 * (int8_kib or kernel.code_kib)


def channel_buffers(node: Node, kernels: Kernels) -> list[int]:
    """The sizes of the per-channel arrays that the node's kernel allocates for good."""
    arrays = 2 * (node.op in FILTER_AXIS or _is_per_channel_dense(node))
    # Sums of weights. They are here in a library built for speed, and in scratch otherwise.
    arrays += node.op == "FULLY_CONNECTED" and kernels == "helium" and not runs_as_pointwise(node)
    return [_INT32 * node.output.hwc[2]] * arrays


def opened_tensors(node: Node) -> list[Tensor]:
    """Those that the node's kernel may open while it prepares, as often as it opens them."""
    once = [*node.inputs, *node.outputs]
    if node.op in FILTER_AXIS:
        return [*once, *data_inputs(node), node.inputs[1], node.output]
    if node.op in ("SPLIT", "SPLIT_V"):
        return list(node.inputs)
    if node.op in ("AVERAGE_POOL_2D", "MEAN", "REDUCE_MAX"):
        return 2 * once
    return [*once, once[0]] if node.op in ("CONCATENATION", "TANH") else once


def scratch_buffers(node: Node, kernels: Kernels) -> list[int]:
    """The sizes that the node's kernel needs while it runs, in the order in which it asks."""
    match node.op:
        case "CONV_2D":
            return _conv_scratch(node, node.inputs[1].shape[3], kernels)
        case "DEPTHWISE_CONV_2D":
            return _depthwise_scratch(node, kernels)
        case "TRANSPOSE_CONV":
            return _transposed_scratch(node, kernels)
        case "FULLY_CONNECTED":
            return _dense_scratch(node, kernels)
        case "AVERAGE_POOL_2D" if kernels == "dsp":
            return [_INT32 * node.output.hwc[2]]
        case "MEAN" | "REDUCE_MAX":
            sums = [_INT32 * node.output.size] if node.op == "MEAN" else []
            return [*sums, _INT32 * len(node.inputs[0].shape), _INT32 * node.inputs[1].size]
    return []


def _is_per_channel_dense(node: Node) -> bool:
    ranges = node.inputs[1].quantization if node.op == "FULLY_CONNECTED" else None
    return ranges is not None and len(ranges.scales) > 1


def is_dilated(node: Node) -> bool:
    return max(node.options.get("dilation_h_factor", 1), node.options.get("dilation_w_factor", 1)) > 1


def runs_as_pointwise(dense: Node) -> bool:
    """Whether CMSIS-NN runs this FULLY_CONNECTED as a 1x1 convolution."""
    return len(dense.output.shape) > 2 and dense.inputs[1].shape[1] % 4 == 0


def _column_buffer(window_bytes: int, kernels: Kernels) -> int:
    """Four int8 windows with Helium; two, widened to int16, without."""
    return 4 * round_up(window_bytes, 16 if kernels == "helium" else 4)


def _conv_scratch(node: Node, group_channels: int, kernels: Kernels) -> list[int]:
    _, height, width, _ = node.inputs[1].shape
    channels = node.inputs[0].shape[3]
    if height == width == 1 and group_channels == channels and not is_dilated(node):
        return []
    return [_column_buffer(height * width * channels, kernels)]


def _depthwise_scratch(node: Node, kernels: Kernels) -> list[int]:
    source, weights = node.inputs[:2]
    _, height, width, channels = weights.shape
    if kernels == "helium" and source.shape[3] == 1 and channels > 1:
        # It runs as a plain convolution, on a transposed copy of the weights.
        return [sum(_conv_scratch(node, 1, kernels)) + weights.nbytes]
    if source.shape[3] != channels or is_dilated(node):
        return []
    if kernels == "helium":
        return [4 * HELIUM_DEPTHWISE_CHANNELS * height * width]
    return [2 * weights.size] if kernels == "dsp" and (height, width) != (3, 3) else []


def _transposed_scratch(node: Node, kernels: Kernels) -> list[int]:
    _, weights, source, *_ = node.inputs
    channels, height, width, depth = weights.shape
    stride_h, stride_w = node.options["stride_h"], node.options["stride_w"]
    if transposes_by_reversal(node):
        sizes = [_column_buffer(height * width * depth, kernels), weights.nbytes]
    else:
        columns = (source.shape[2] - 1) * stride_w + max(width, stride_h)
        sizes = [_INT32 * columns * channels * max(height, stride_h), 0]
    if kernels == "portable":
        # The library may have the reference kernel, which sums the whole output at once.
        sizes[0] = max(sizes[0], _INT32 * node.output.size)
    return sizes


def _dense_scratch(node: Node, kernels: Kernels) -> list[int]:
    channels = node.inputs[1].shape[0]
    if runs_as_pointwise(node):
        return [] if _is_per_channel_dense(node) else [2 * _INT32 * channels]
    return [_INT32 * channels] if kernels == "helium" else []
