"""How often each loop of TFLite Micro's and CMSIS-NN's kernels runs for a node: the cost model's events."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from tinyseg.graph import Node, Tensor
from tinyseg.graph.legalize import transposes_by_reversal
from tinyseg.graph.ops import conv_window, data_inputs, strides, transposed_margins, window_margins
from tinyseg.plan.costs import Tally, tally
from tinyseg.plan.job import Job, Kernels
from tinyseg.plan.tflm_kernels import HELIUM_DEPTHWISE_CHANNELS, is_dilated, runs_as_pointwise

_VECTOR = 16
_BY_ROW = ("SLICE", "STRIDED_SLICE", "RESIZE_BILINEAR")


def node_tally(node: Node, kernels: Kernels) -> Tally:
    return tally(node.op.lower(), call=1) + _loops(node, kernels == "helium")


def input_tally(job: Job) -> Tally:
    """Our own code, from the image to the input tensor."""
    height, width, channels = job.graph.input.hwc
    pixel = tally("pixels", grey=1) if channels == 1 else tally("pixels", value=channels)
    return pixel * (height * width) if job.pixels else _memcpy(job.image_bytes)


def output_tally(job: Job) -> Tally:
    """Our own code, from the logits to the output."""
    height, width, classes = job.graph.output.hwc
    pixel = tally("mask", binary=1) if classes == 1 else tally("mask", pixel=1, value=classes - 1)
    return pixel * (height * width) if job.output == "mask" else _memcpy(job.output_bytes)


def _loops(node: Node, helium: bool) -> Tally:
    name, source, output = node.op.lower(), data_inputs(node)[0], node.output
    height, width, channels = output.hwc
    match node.op:
        case "CONV_2D":
            return _convolution(node, node.inputs[1].shape[3], helium)
        case "DEPTHWISE_CONV_2D":
            return _depthwise(node, helium)
        case "TRANSPOSE_CONV":
            return _transposed(node, helium)
        case "FULLY_CONNECTED":
            return _dense(node, helium)
        case "MAX_POOL_2D" | "AVERAGE_POOL_2D":
            return _pool(node, helium)
        case "ADD" | "SUB" | "MUL" | "PRELU":
            return _binary(node)
        case "CONCATENATION":
            return _pieces(name, node.inputs, node.options["axis"], _memcpy)
        case "SPLIT" | "SPLIT_V":
            axis = node.inputs[0 if node.op == "SPLIT" else 2].values.item()
            return _pieces(name, node.outputs, axis, lambda size: tally(name, value=size))
        case "MEAN" | "REDUCE_MAX":
            steps = source.size * len(source.shape)
            return tally(name, value=source.size, axis=steps * node.inputs[1].size, result=output.size)
        case "RESIZE_NEAREST_NEIGHBOR":
            rounds = height * width * node.options["align_corners"]
            return tally(name, row=height, pixel=height * width, rounding=rounds) + _memcpy(channels) * (
                height * width
            )
        case "PAD":
            return _pad(node, helium)
        case "SOFTMAX" if helium:
            return tally(name, pixel=1, four=channels // 4, rest=channels % 4) * (height * width)
        case "STRIDED_SLICE" if node.inputs[3].values[-1] == 1:
            return tally(name, row=height) + (tally(name, run=1) + _memcpy(channels)) * (height * width)
        case "PADV2":
            loop = name if source.hwc[2] == channels else f"{name}_channels"
            return tally(loop, pixel=height * width, inside=source.size, outside=output.size - source.size)
        case "RESHAPE":
            return Tally()
    values = source.size if node.op == "ARG_MAX" else output.size
    return tally(name, row=height * (node.op in _BY_ROW), pixel=height * width, value=values)


@dataclass(frozen=True)
class _Windows:
    """Totals over all of a layer's windows."""

    count: int
    taps: int
    """Of one window."""
    rows_inside: int
    taps_inside: int

    @property
    def taps_outside(self) -> int:
        return self.count * self.taps - self.taps_inside


def _windows(node: Node) -> _Windows:
    is_pool = "filter_height" in node.options
    shape = [node.options[f"filter_{side}"] for side in ("height", "width")] if is_pool else None
    taps, reach = shape or node.inputs[1].shape[1:3], shape or conv_window(node)
    inside = []
    for axis, (before, _) in enumerate(window_margins(node, reach)):
        starts = np.arange(node.output.hwc[axis]) * strides(node)[axis] - before
        places = starts[:, None] + np.linspace(0, reach[axis] - 1, taps[axis])
        inside.append(int(np.count_nonzero((places >= 0) & (places < node.inputs[0].hwc[axis]))))
    height, width, _ = node.output.hwc
    return _Windows(height * width, math.prod(taps), inside[0] * width, math.prod(inside))


def _vectors(size: int, lanes: int = _VECTOR) -> int:
    return -(-size // lanes)


def _memcpy(size: int) -> Tally:
    """Newlib's. Pieces that are not whole words mostly lie at odd addresses, and take another path."""
    if size % 4 == 0:
        return tally("memcpy", call=1, block=size // 64, quad=size % 64 // 16, word=size % 16 // 4)
    if size < 8:
        return tally("memcpy_short", call=1, byte=size)
    return tally("memcpy_odd", call=1, block=size // 64, quad=size % 64 // 16, word=size % 16 // 4)


def _copy(size: int, helium: bool) -> Tally:
    return tally("copy", vector=_vectors(size)) if helium else _memcpy(size)


def _fill(size: int, helium: bool) -> Tally:
    if helium:
        return tally("fill", vector=_vectors(size))
    return tally("memset", call=1, quad=size // 16, word=size % 16 // 4, byte=size % 4)


def _product(rows: int, filters: int, depth: int, helium: bool) -> Tally:
    """arm_nn_mat_mult_nt_t_s8."""
    if helium:
        sums = rows // 4 * filters
        fours = tally("product", call=1, four=rows // 4, sums=sums, step=sums * _vectors(depth))
        return fours + tally("product_rest", row=1, sum=filters, step=filters * _vectors(depth)) * (rows % 4)
    steps = {"sums": 1, "sixteen": depth // 16, "four": depth % 16 // 4, "one": depth % 4}
    steps |= {"any_sixteen": depth >= 16, "any_four": depth % 16 >= 4, "any_one": depth % 4 > 0}
    pair = tally("product", pair=1, weight=depth) + tally("product_2x2", **steps) * (rows // 2)
    pair += tally("product_1x2", **steps) * (rows % 2)
    odd = tally("product_odd", sum=1, step=depth) * (rows * (filters % 2))
    return tally("product", call=1) + pair * (filters // 2) + odd


def _convolution(node: Node, depth: int, helium: bool) -> Tally:
    (height, width, filters), (_, tall, wide, _) = node.output.hwc, node.inputs[1].shape
    groups = node.inputs[0].shape[3] // depth
    if tall == wide == groups == 1 and not is_dilated(node):
        calls = 1 if strides(node) == [1, 1] else height
        return _product(height * width // calls, filters, depth, helium) * calls
    if helium and node.inputs[0].shape[1] == tall == groups == 1 and strides(node)[1] * depth % 4 == 0:
        return _product(width, filters, wide * depth, helium)
    windows = _windows(node)
    gather = tally(
        "gather",
        window=windows.count,
        row=windows.count * tall,
        tap=windows.taps_inside,
        padding=windows.taps_outside,
    )
    gather += _copy(depth, helium) * windows.taps_inside + _fill(depth, helium) * windows.taps_outside
    return (gather + _columns(windows.count, filters // groups, windows.taps * depth, helium)) * groups


def _columns(count: int, filters: int, depth: int, helium: bool) -> Tally:
    """The products of arm_convolve_s8, once its windows are gathered."""
    if helium:
        return _product(4, filters, depth, helium) * (count // 4) + _product(
            count % 4, filters, depth, helium
        )
    steps = {"sums": 1, "four": depth // 4, "one": depth % 4, "any_one": depth % 4 > 0}
    two = tally("columns_2x2", **steps) * (filters // 2) + tally("columns_2x1", **steps) * (filters % 2)
    last = tally("columns_1x1", **steps) * (filters * (count % 2))
    return tally("widen", **steps) * count + two * (count // 2) + last


def _depthwise(node: Node, helium: bool) -> Tally:
    inputs, channels, windows = node.inputs[0].shape[3], node.output.shape[3], _windows(node)
    if helium and inputs == 1 < channels:
        return _convolution(node, 1, helium) + tally("transpose", value=node.inputs[1].size)
    clipped = {"sum": windows.count, "row": windows.rows_inside, "tap": windows.taps_inside}
    if is_dilated(node) or channels > inputs:
        by_fours = channels // inputs % 4 == 0 and not is_dilated(node)
        loop = "multiplied" if by_fours else "dilated" if is_dilated(node) else "plain_depthwise"
        outer = tally(loop, window=windows.count, input=windows.count * inputs)
        return outer + tally(loop, **clipped) * (channels // 4 if by_fours else channels)
    if helium:
        whole, rest = divmod(channels, HELIUM_DEPTHWISE_CHANNELS)
        return _helium_depthwise(windows, HELIUM_DEPTHWISE_CHANNELS) * whole + _helium_depthwise(
            windows, rest
        )
    if node.inputs[1].shape[1:3] == (3, 3):
        fours, ones = tally("3x3_four", **clipped), tally("3x3_one", **clipped)
        return tally("3x3", window=windows.count) + fours * (channels // 4) + ones * (channels % 4)
    gather = tally("widen_tap", call=1, four=channels // 4, one=channels % 4) * windows.taps_inside
    gather += tally("zero_tap", call=1, value=channels) * windows.taps_outside
    window = tally("window", call=1, row=node.inputs[1].shape[1])
    window += tally("window_four", sum=1, pair=windows.taps // 2, tap=windows.taps % 2) * (channels // 4)
    window += tally("window_one", sum=1, tap=windows.taps) * (channels % 4)
    return gather + window * windows.count


def _helium_depthwise(windows: _Windows, channels: int) -> Tally:
    if not channels:
        return Tally()
    gather = tally("block", window=windows.count, tap=windows.taps_inside, padding=windows.taps_outside)
    gather += _copy(channels, True) * windows.taps_inside + _fill(channels, True) * windows.taps_outside
    sums = {"sum": _vectors(channels, 4), "tap": _vectors(channels, 4) * windows.taps}
    fours, rest = divmod(windows.count, 4)
    return gather + tally("block_four", **sums) * fours + tally("block_one", **sums) * rest


def _transposed(node: Node, helium: bool) -> Tally:
    (filters, tall, wide, depth), (height, width, _) = node.inputs[1].shape, node.inputs[2].hwc
    count, stride_h = node.output.size // filters, strides(node)[0]
    if transposes_by_reversal(node):
        reached = [
            size * taps + sum(min(margin, 0) for margin in margins)
            for size, taps, margins in zip(
                (height, width), (tall, wide), transposed_margins(node), strict=True
            )
        ]
        rows = reached[0] * node.output.hwc[1]
        gather = tally("spread", window=count, row=count * tall, tap=rows * wide, copy=math.prod(reached))
        gather += _copy(depth, helium) * (math.prod(reached) + filters * tall * wide)
        gather += _fill(tall * wide * depth, helium) * count
        return gather + _columns(count, filters, tall * wide * depth, helium)
    steps = {"tap": 1} if helium else {"tap": 1, "four": depth // 4, "one": depth % 4}
    total = tally(
        "scatter", row=height, pixel=count, value=count * (_vectors(filters, 4) if helium else filters)
    )
    for columns, times in ((4, width // 4), (2, width % 4 // 2), (1, width % 2)):
        loop = f"scatter_{columns}"
        each = tally(loop, filter=1, row=tall) + tally(loop, **steps) * (tall * wide)
        total += each * (times * height * filters)
    biases = ((width - 1) * strides(node)[1] + wide) * (height * stride_h + max(tall, stride_h))
    return total + (tally("scatter", bias=1) + _copy(4 * filters, helium)) * biases


def _dense(node: Node, helium: bool) -> Tally:
    filters, depth = node.inputs[1].shape
    rows = node.output.size // filters
    if runs_as_pointwise(node):
        return _product(rows, filters, depth, helium)
    steps = {"step": _vectors(depth)} if helium else {"four": depth // 4, "one": depth % 4}
    sums = tally("dense", weight=filters * depth) if helium else Tally()
    return sums + (tally("dense", row=1) + tally("dense", sum=1, **steps) * filters) * rows


def _pool(node: Node, helium: bool) -> Tally:
    name, windows, channels = node.op.lower(), _windows(node), node.output.shape[3]
    steps = {"vector": _vectors(channels)} if helium else {"four": channels // 4, "one": channels % 4}
    rows = windows.rows_inside * (_vectors(channels) if helium and node.op == "AVERAGE_POOL_2D" else 1)
    total = tally(name, row=rows) + tally(f"{name}_window", call=1, **steps) * windows.count
    return total + tally(f"{name}_tap", call=1, **steps) * windows.taps_inside


def _binary(node: Node) -> Tally:
    name, shape = node.op.lower(), node.output.shape
    first, second = ((1,) * (len(shape) - len(t.shape)) + t.shape for t in node.inputs)
    if first == second:
        return tally(name, value=node.output.size)
    # The reference kernels merge neighbouring axes along which both operands behave alike.
    axes = [(a == b, a > 1, size) for a, b, size in zip(first, second, shape, strict=True)]
    axes = [axis for axis in axes[:-1] if axis[2] > 1] + axes[-1:]
    merged = [(kind[0], math.prod(a[2] for a in run)) for kind, run in groupby(axes, lambda axis: axis[:2])]
    *outer, (is_paired, _) = merged
    runs = [math.prod(size for _, size in outer[:depth]) for depth in range(1, len(outer) + 1)]
    values = {"paired" if is_paired else "held": node.output.size}
    return tally(f"{name}_broadcast", call=1, **values, run=sum(runs[-1:]), outer=sum(runs[:-1]))


def _pieces(name: str, parts: tuple[Tensor, ...], axis: int, move: Callable[[int], Tally]) -> Tally:
    total = tally(name, part=len(parts))
    for part in parts:
        size = math.prod(part.shape[axis:])
        total += (tally(name, piece=1) + move(size)) * (part.size / size)
    return total


def _pad(node: Node, helium: bool) -> Tally:
    (height, width, channels), padded = node.inputs[0].hwc, node.output.hwc
    pieces, size = (height, width * channels) if padded[2] == channels else (height * width, channels)
    added = _fill((node.output.size - node.inputs[0].size) // pieces // 2, helium) * 2
    return (tally("pad", piece=1) + _copy(size, helium) + added) * pieces
