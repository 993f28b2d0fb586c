"""Pooling over windows, and means and maxima over whole axes."""

from __future__ import annotations

import math
from collections.abc import Set

import numpy as np

from tinyseg.graph import Node
from tinyseg.plan.costs import Tally, tally
from tinyseg.plan.layers import Work, round_up, struct
from tinyseg.plan.lower.movement import hwc_axis, reshape
from tinyseg.plan.lower.scales import ANY, Scale, activation_limits
from tinyseg.plan.lower.views import Builder, View, clamp_struct
from tinyseg.plan.lower.windows import Axis, window_axes

# The values of ts_reduction.
_REDUCTIONS = {"MAX_POOL_2D": 0, "REDUCE_MAX": 0, "MEAN": 1, "AVERAGE_POOL_2D": 2}
_REDUCTION_NAMES = ("maximum", "mean", "average")


def lower_pool(builder: Builder, node: Node) -> View:
    view = builder.view(node.inputs[0])
    height, width, channels = view.shape
    down, across = window_axes(node, (node.options["filter_height"], node.options["filter_width"]))
    if (
        node.output.hwc[:2] == (1, 1)
        and down.first + down.taps >= height
        and across.first + across.taps >= width
    ):
        return _reduce(builder, node, view, {0, 1})
    parameters = struct(
        "ts_pool_parameters",
        in_height=height,
        in_width=width,
        out_width=across.outputs,
        channels=channels,
        kernel_height=down.taps,
        kernel_width=across.taps,
        stride_y=down.stride,
        stride_x=across.stride,
        first_y=down.first,
        first_x=across.first,
        clamp=clamp_struct(activation_limits(node), across.outputs * channels),
    )
    if node.op == "MAX_POOL_2D":
        vectors = builder.vectors(channels)
        is_halving = (down.taps, across.taps, across.stride) == (2, 2, 2)
        quick = width // 2 * is_halving
        a_pixel = tally(
            "max_pool",
            pixel=1,
            vector=vectors,
            row=vectors * down.taps,
            tap=vectors * down.taps * _mean_taps(across, width),
        )
        counts = a_pixel * (across.outputs - quick) + tally(
            "halving", column=vectors * is_halving, vector=vectors * quick
        )
        work = Work("ts_max_pool", parameters, counts)
    else:
        a_pixel = _totals_tally(channels, _mean_taps(across, width)) * _mean_taps(down, height)
        a_pixel += tally("average_pool", pixel=1, value=channels)
        work = Work("ts_average_pool", parameters, a_pixel * across.outputs, 4 * round_up(channels, 4))
    reads = [builder.dense(view).read(down.positions(tap), -128) for tap in range(down.taps)]
    return builder.add(work, reads, node.output.hwc)


def _mean_taps(axis: Axis, size: int) -> float:
    """Those of a window that lie inside the input."""
    return sum(0 <= at < size for tap in range(axis.taps) for at in axis.positions(tap)) / axis.outputs


def _totals_tally(channels: int, pixels: float) -> Tally:
    """One call of add_pixels."""
    fours = -(-channels // 4)
    return tally("totals", call=1, four=fours, pixel=fours * pixels)


def lower_reduction(builder: Builder, node: Node) -> View:
    source = node.inputs[0]
    axes = {hwc_axis(source, axis) for axis in node.inputs[1].values.ravel()}
    return reshape(builder, _reduce(builder, node, builder.view(source), axes), node.output.hwc)


def _reduce(builder: Builder, node: Node, view: View, axes: Set[int]) -> View:
    """Down the height, the layer takes a step for each input row, so that none has to wait."""
    height, width, channels = (1 if axis in axes else size for axis, size in enumerate(view.shape))
    steps, size = view.shape[0] // height, width * channels
    count = view.width * view.shape[2] // size
    outer, inner = (width, 1) if 2 in axes else (1, size)
    start = {"MEAN": -node.inputs[0].zero_point * count * steps, "AVERAGE_POOL_2D": 0}.get(node.op, -128)
    scale = _mean_scale(node, count * steps) if node.op == "MEAN" else Scale.of(1)
    parameters = struct(
        "ts_reduce_parameters",
        reduction=_REDUCTIONS[node.op],
        outer=outer,
        count=count,
        inner=inner,
        steps=steps,
        start=start,
        scale=scale.struct(ANY, node.output.zero_point),
        clamp=clamp_struct(activation_limits(node), size),
    )
    if outer == 1 and _REDUCTIONS[node.op]:
        counts = _totals_tally(inner, count)
    else:
        counts = tally("reduce", outer=outer, total=size, value=size * count)
    counts += tally("finish", **{_REDUCTION_NAMES[_REDUCTIONS[node.op]]: size / steps})
    totals = 4 * round_up(size, 4)
    reads = [builder.dense(view).read(range(view.shape[0]))]
    if steps == 1:
        return builder.add_uniform(Work("ts_reduce", parameters, counts, totals), reads, width, channels)
    return builder.add(
        Work("ts_reduce", parameters, counts), reads, (1, width, channels), [0] * steps, totals
    )


def _mean_scale(node: Node, count: int) -> Scale:
    """TFLite folds the division into the multiplier, keeping as many of its bits as it can."""
    scale = Scale.of(node.inputs[0].scale / node.output.scale)
    extra = min(int(math.log2(count)), 31 - int(scale.shift))
    return Scale(np.asarray((scale.multiplier << extra) // count), scale.shift + extra)
