"""Both resizes, and the arg-max that makes the mask."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from tinyseg.graph import Node, Tensor
from tinyseg.graph.mask import foreground_threshold
from tinyseg.graph.ops import bilinear_sources, nearest_sources
from tinyseg.plan.costs import Tally, tally
from tinyseg.plan.layers import Struct, Work, round_up, struct
from tinyseg.plan.lower.scales import in_groups
from tinyseg.plan.lower.views import Builder, View

_NEVER_FOREGROUND = 127
_SIXTEENTH = 64
"""In the 1024ths that TFLite counts in."""


class _Interval(NamedTuple):
    """A ts_interval, with its two columns counted in pixels."""

    left: int
    right: int
    pixels: int
    fraction: int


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
    is_binary = channels <= 2 and id_bytes == 1
    a_pixel = tally("argmax", binary=channels) if is_binary else tally("argmax", pixel=1, value=channels)
    work = Work("ts_argmax", parameters, a_pixel * width)
    return builder.add_uniform(work, [builder.dense(view).read(range(height))], width, id_bytes)


def _only_repeats(node: Node) -> bool:
    return node.op == "RESIZE_NEAREST_NEIGHBOR" or node.inputs[0].hwc[:2] == (1, 1)


def _repeat(builder: Builder, node: Node, view: View) -> View:
    ys, xs = (nearest_sources(node, axis).tolist() for axis in (0, 1))
    return builder.select(view, ys, xs, range(view.shape[2]))


def _interpolate(builder: Builder, node: Node, view: View, threshold: int | None) -> View:
    """With a threshold, the result is the mask."""
    height, width, channels = node.output.hwc
    top, bottom, row_fractions, _ = bilinear_sources(node, 0)
    intervals, step = _intervals(node)
    in_pairs = not (np.r_[row_fractions, step, [each.fraction for each in intervals]] % _SIXTEENTH).any()
    reads = [builder.dense(view).read(rows.tolist()) for rows in (top, bottom)]
    if threshold is not None and builder.kernels == "helium":
        return builder.add(_lane_mask_work(node, row_fractions, threshold), reads, (height, width, 1))
    if threshold is None:
        in_pairs &= builder.kernels != "helium" and all(a.right == b.left for a, b in pairwise(intervals))
    elif in_pairs:
        intervals = [
            each._replace(pixels=min(each.pixels - done, 4), fraction=each.fraction + done * step)
            for each in intervals
            for done in range(0, each.pixels, 4)
        ]
    unit = _SIXTEENTH if in_pairs else 1
    parameters = struct(
        "ts_resize_parameters",
        intervals=[
            struct(
                "ts_interval",
                left=left * channels,
                right=right * channels,
                pixels=pixels,
                fraction=fraction // unit,
            )
            for left, right, pixels, fraction in intervals
        ],
        row_fractions=(row_fractions // unit).astype(np.int16),
        interval_count=len(intervals),
        fraction_step=step // unit,
        in_width=view.width,
        width=width,
        channels=channels,
        threshold=threshold,
    )
    if threshold is None:
        work = _resize_work(builder, parameters, in_pairs, len(intervals), width, channels)
        return builder.add(work, reads, node.output.hwc)
    return builder.add(_mask_work(builder, parameters, in_pairs, intervals, view), reads, (height, width, 1))


def _intervals(node: Node) -> tuple[list[_Interval], int]:
    """And the fraction from one pixel to the next. A pixel right on a column joins the interval after it."""
    left, right, fractions, step = bilinear_sources(node, 1)
    right = np.where(fractions == 0, np.minimum(left + 1, node.inputs[0].hwc[1] - 1), right)
    intervals = []
    for columns, group in groupby(range(len(left)), lambda x: (int(left[x]), int(right[x]))):
        xs = list(group)
        intervals.append(_Interval(*columns, len(xs), int(fractions[xs[0]])))
    # When shrinking, no interval has a second pixel, and a long step would overflow its slope.
    return intervals, step if step < 16 * _SIXTEENTH else 0


def _resize_work(
    builder: Builder, parameters: Struct, in_pairs: bool, intervals: int, width: int, channels: int
) -> Work:
    def sweep(loop: str) -> Tally:
        return tally(loop, sweep=1, interval=intervals, pixel=width)

    if in_pairs:
        counts = sweep("resize_four") * -(-channels // 4) + tally(
            "resize_four", rest=width * (channels % 4 > 0)
        )
        return Work("ts_resize_pairs", parameters, counts)
    doubles = (builder.lanes(channels + 1) - 1) // 2
    counts = sweep("resize_double") * doubles + sweep("resize_single") * (
        builder.lanes(channels) - 2 * doubles
    )
    return Work("ts_resize", parameters, counts)


def _mask_work(
    builder: Builder, parameters: Struct, in_pairs: bool, intervals: Sequence[_Interval], view: View
) -> Work:
    width, channels = sum(each.pixels for each in intervals), view.shape[2]
    if in_pairs:
        fours = -(-view.width * channels // 4)
        counts = tally(
            "mask_pairs", blend=fours, interval=len(intervals), challenger=len(intervals) * channels
        )
        return Work("ts_resize_argmax_pairs", parameters, counts, 8 * fours)
    passes = sum(-(-each.pixels // 2) for each in intervals)
    counts = tally("mask_line", call=1, interval=len(intervals), passes=passes) * channels
    counts += tally(
        "mask", vector=builder.vectors(width), challenger=builder.vectors(width) * max(channels - 1, 1)
    )
    return Work("ts_resize_argmax", parameters, counts, 3 * round_up(width + 4, 16))


def _lane_mask_work(node: Node, row_fractions: np.ndarray, threshold: int) -> Work:
    _, in_width, channels = node.inputs[0].hwc
    left, right, fractions, _ = bilinear_sources(node, 1)
    fractions = np.where(left == right, 0, fractions)
    # The last column's pixels read a column past it, of which they take nothing.
    values = round_up((in_width + 1) * channels, 8)
    is_short = values <= 2**15 and not (np.r_[row_fractions, fractions] % _SIXTEENTH).any()
    bits, unit = (16, _SIXTEENTH) if is_short else (32, 1)
    parameters = struct(
        "ts_mask_parameters",
        lefts=in_groups(left * channels, 8).ravel().astype(f"int{bits}"),
        fractions=in_groups(fractions // unit, 8).ravel().astype(f"int{bits}"),
        row_fractions=(row_fractions // unit).astype(np.int16),
        in_width=in_width,
        width=len(left),
        channels=channels,
        threshold=threshold,
    )
    blends, vectors = (-(-count * bits // 128) for count in (in_width * channels, len(left)))
    counts = tally(f"mask_{bits}", blend=blends, vector=vectors, challenger=vectors * channels)
    return Work(f"ts_mask_{bits}", parameters, counts, values * bits // 8)
