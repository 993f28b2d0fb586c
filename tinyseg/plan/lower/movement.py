"""Operators that only move values: most become views, and the rest become copies."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np

from tinyseg.graph import Node, Tensor
from tinyseg.plan.lower.views import Builder, Move, Shape, View, pixel_moves


def hwc_axis(tensor: Tensor, axis: int) -> int:
    """0, 1 or 2 for an axis of the tensor's own shape, and less than 0 for its batch."""
    return int(axis) % len(tensor.shape) + 3 - len(tensor.shape)


def reshape(builder: Builder, view: View, shape: Shape) -> View:
    if view.shape == shape:
        return view
    part, (height, width, channels) = builder.dense(view), shape
    if len(part.rows) == height:
        return View(width, (replace(part, channels=channels, pitch=channels),))
    old, new = view.width * part.channels, width * channels
    pieces = list(pairwise(sorted({*range(0, height * new + 1, new), *range(0, height * new, old)})))
    work = builder.copying([[Move(0, start % old, start % new, end - start)] for start, end in pieces])
    read = part.read(start // old for start, _ in pieces)
    return builder.add(work, [read], shape, writes=[start // new for start, _ in pieces])


def lower_reshape(builder: Builder, node: Node) -> View:
    return reshape(builder, builder.view(node.inputs[0]), node.output.hwc)


def lower_concatenation(builder: Builder, node: Node) -> View:
    views = [builder.view(tensor) for tensor in node.inputs]
    axis, (height, width, channels) = hwc_axis(node.output, node.options["axis"]), node.output.hwc
    if axis == 2 or len(views) == 1:
        return View(width, tuple(part for view in views for part in view.parts))
    parts = [builder.dense(view) for view in views]
    starts = [0, *accumulate(view.shape[axis] for view in views)]
    if axis == 1:
        moves = [Move(at, 0, starts[at] * channels, view.width * channels) for at, view in enumerate(views)]
        reads = [part.read(range(height)) for part in parts]
        return builder.add_uniform(builder.copying([moves]), reads, width, channels)
    phases = [[Move(at, 0, 0, width * channels)] for at, part in enumerate(parts) for _ in part.rows]
    reads = [part.read(range(-starts[at], height - starts[at])) for at, part in enumerate(parts)]
    return builder.add(builder.copying(phases), reads, node.output.hwc)


def lower_split(builder: Builder, node: Node) -> list[View]:
    source, axis = (
        (node.inputs[1], node.inputs[0]) if node.op == "SPLIT" else (node.inputs[0], node.inputs[2])
    )
    along = int(axis.values.item()) % len(source.shape)
    views = []
    for start, stop in pairwise([0, *accumulate(output.shape[along] for output in node.outputs)]):
        indices = [range(start, stop) if at == along else range(size) for at, size in enumerate(source.shape)]
        views.append(_select(builder, source, indices))
    return views


def lower_slice(builder: Builder, node: Node) -> View:
    begin = node.inputs[1].values.tolist()
    indices = [range(start, start + size) for start, size in zip(begin, node.output.shape, strict=True)]
    return _select(builder, node.inputs[0], indices)


def lower_strided_slice(builder: Builder, node: Node) -> View:
    source, indices = node.inputs[0], [range(size) for size in node.inputs[0].shape]
    bounds = zip(*(tensor.values.tolist() for tensor in node.inputs[1:]), strict=True)
    for axis, (begin, end, stride) in enumerate(bounds):
        begins, ends, shrinks = (
            node.options.get(f"{mask}_mask", 0) >> axis & 1 for mask in ("begin", "end", "shrink_axis")
        )
        taken = indices[axis][None if begins else begin : None if ends or shrinks else end : stride]
        indices[axis] = taken[:1] if shrinks else taken
    return reshape(builder, _select(builder, source, indices), node.output.hwc)


def lower_pad(builder: Builder, node: Node) -> View:
    source = node.inputs[0]
    value = int(node.inputs[2].values.item()) if len(node.inputs) > 2 else node.output.zero_point
    margins = node.inputs[1].values.tolist()
    indices = [
        range(-before, size + after) for size, (before, after) in zip(source.shape, margins, strict=True)
    ]
    return builder.rearrange(builder.view(source), *_last_three(indices), value)


def lower_depth_to_space(builder: Builder, node: Node) -> View:
    view, block = builder.view(node.inputs[0]), node.options["block_size"]
    height, _, channels = node.output.hwc
    taken = np.arange(view.shape[2]).reshape(block, block * channels).tolist()
    work = builder.copying([list(pixel_moves(view, range(view.width), each)) for each in taken])
    reads = [part.read(y // block for y in range(height)) for part in view.parts]
    return builder.add(work, reads, node.output.hwc)


def _select(builder: Builder, source: Tensor, indices: Sequence[range]) -> View:
    return builder.select(builder.view(source), *_last_three(indices))


def _last_three(indices: Sequence[range]) -> tuple[range, range, range]:
    *_, ys, xs, cs = (range(1), range(1), *indices)
    return ys, xs, cs
