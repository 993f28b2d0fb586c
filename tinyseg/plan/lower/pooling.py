"""Pooling over windows, and means and maxima over whole axes."""

from __future__ import annotations

import math
from collections.abc import Set

import numpy as np

from tinyseg.graph import Node
from tinyseg.plan.layers import Work, round_up, struct
from tinyseg.plan.lower.movement import hwc_axis, reshape
from tinyseg.plan.lower.scales import ANY, Scale, activation_limits
from tinyseg.plan.lower.views import Builder, View, clamp_struct
from tinyseg.plan.lower.windows import window_axes

# The values of ts_reduction.
_REDUCTIONS = {"MAX_POOL_2D": 0, "REDUCE_MAX": 0, "MEAN": 1, "AVERAGE_POOL_2D": 2}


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
    taps, vectors = down.taps * across.taps, -(-channels // builder.by_core(4, 16))
    if node.op == "MAX_POOL_2D":
        per_pixel = 16 * vectors if taps == 4 else 25 + vectors * (8 + 7 * taps + 6 * down.taps)
        work = Work("ts_max_pool", parameters, 40 + across.outputs * per_pixel)
    else:
        per_pixel = 30 * down.taps + channels * (12 + builder.by_core(2.5, 1) * taps + 6 * down.taps)
        work = Work("ts_average_pool", parameters, 40 + across.outputs * per_pixel, 4 * round_up(channels, 4))
    reads = [builder.dense(view).read(down.positions(tap), -128) for tap in range(down.taps)]
    return builder.add(work, reads, node.output.hwc)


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
    per_value = builder.by_core(2.3, 1) if outer == 1 and _REDUCTIONS[node.op] else 6
    instructions, totals = 60 + size * (count * per_value + 8 + 20 / steps), 4 * round_up(size, 4)
    reads = [builder.dense(view).read(range(view.shape[0]))]
    if steps == 1:
        return builder.add_uniform(
            Work("ts_reduce", parameters, instructions, totals), reads, width, channels
        )
    return builder.add(
        Work("ts_reduce", parameters, instructions), reads, (1, width, channels), [0] * steps, totals
    )


def _mean_scale(node: Node, count: int) -> Scale:
    """TFLite folds the division into the multiplier, keeping as many of its bits as it can."""
    scale = Scale.of(node.inputs[0].scale / node.output.scale)
    extra = min(int(math.log2(count)), 31 - int(scale.shift))
    return Scale(np.asarray((scale.multiplier << extra) // count), scale.shift + extra)
