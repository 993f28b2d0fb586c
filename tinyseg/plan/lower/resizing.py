"""Both resizes, and the arg-max that makes the mask."""

from __future__ import annotations

from itertools import groupby

import numpy as np

from tinyseg.graph import Node, Tensor
from tinyseg.graph.mask import foreground_threshold
from tinyseg.graph.ops import bilinear_sources, nearest_sources
from tinyseg.plan.layers import Work, round_up, struct
from tinyseg.plan.lower.views import Builder, View

_NEVER_FOREGROUND = 127


def lower_resize(builder: Builder, node: Node) -> View:
    view = builder.view(node.inputs[0])
    return _repeat(builder, node, view) if _only_repeats(node) else _interpolate(builder, node, view, None)


def lower_mask(builder: Builder, logits: Tensor, view: View) -> View:
    """The class of each pixel of the graph's output, given the logits from before any last resize."""
    output = builder.graph.output
    threshold = min(foreground_threshold(output), _NEVER_FOREGROUND)
    if logits is output:
        return _arg_max(builder, view, threshold, 1)
    resize = builder.graph.producers[output]
    if _only_repeats(resize):
        return _repeat(builder, resize, _arg_max(builder, view, threshold, 1))
    return _interpolate(builder, resize, view, threshold)


def lower_arg_max(builder: Builder, node: Node) -> View:
    return _arg_max(
        builder, builder.view(node.inputs[0]), _NEVER_FOREGROUND, np.dtype(node.output.dtype).itemsize
    )


def _arg_max(builder: Builder, view: View, threshold: int, id_bytes: int) -> View:
    height, width, channels = view.shape
    parameters = struct(
        "ts_argmax_parameters", width=width, channels=channels, threshold=threshold, id_bytes=id_bytes
    )
    work = Work("ts_argmax", parameters, 30 + width * (7 if channels <= 2 else 4 + 8 * channels))
    return builder.add_uniform(work, [builder.dense(view).read(range(height))], width, id_bytes)


def _only_repeats(node: Node) -> bool:
    return node.op == "RESIZE_NEAREST_NEIGHBOR" or node.inputs[0].hwc[:2] == (1, 1)


def _repeat(builder: Builder, node: Node, view: View) -> View:
    ys, xs = (nearest_sources(node, axis).tolist() for axis in (0, 1))
    return builder.select(view, ys, xs, range(view.shape[2]))


def _interpolate(builder: Builder, node: Node, view: View, threshold: int | None) -> View:
    """With a threshold, the result is the mask."""
    height, width, channels = node.output.hwc
    (top, bottom, row_fractions, _), (left, right, fractions, step) = (
        bilinear_sources(node, a) for a in (0, 1)
    )
    right = np.where(
        fractions == 0, np.minimum(left + 1, view.width - 1), right
    )  # Joins the interval after it.
    intervals = []
    for (first, second), group in groupby(range(width), lambda x: (int(left[x]), int(right[x]))):
        xs = list(group)
        edges = {"left": first * channels, "right": second * channels}
        intervals.append(struct("ts_interval", **edges, pixels=len(xs), fraction=int(fractions[xs[0]])))
    parameters = struct(
        "ts_resize_parameters",
        intervals=intervals,
        row_fractions=row_fractions.astype(np.int16),
        interval_count=len(intervals),
        fraction_step=step,
        width=width,
        channels=channels,
        threshold=threshold,
    )
    reads = [builder.dense(view).read(rows.tolist()) for rows in (top, bottom)]
    if threshold is None:
        cost = -(-channels // builder.by_core(1, 4)) * (20 + 20 * len(intervals) + 7 * width)
        return builder.add(Work("ts_resize", parameters, cost), reads, node.output.hwc)
    cost = channels * (30 + 24 * len(intervals) + builder.by_core(8, 2.5) * width)
    work = Work("ts_resize_argmax", parameters, cost, 3 * round_up(width + 4, 16))
    return builder.add(work, reads, (height, width, 1))
