"""Rules for operators that only move values."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch

from tinyseg.graph import Tensor
from tinyseg.graph.ops import POINTWISE
from tinyseg.importers.aten.recorder import (
    NHWC_AXIS,
    Recorder,
    Unsupported,
    Value,
    floats,
    integers,
    rule,
    to_nhwc,
)

Margins = Sequence[Sequence[int]]
"""What lies before and after the tensor on each of its four axes."""


@rule("alias", "clone", "detach", "to_copy")
def _same(r: Recorder, x: Value, *_: Any) -> Value:
    if not r.result.is_floating_point():
        raise Unsupported(f"converts to {r.result.dtype}")
    return x


@rule("permute", "transpose", "t", "expand")
def _restride(r: Recorder, x: Value, *arguments: Any) -> Value:
    return Value(
        x.tensor, getattr(torch.ops.aten, r.operator)(x.layout, *arguments[: 1 + (r.operator != "expand")])
    )


@rule("view", "unsafe_view", "reshape_alias", "squeeze", "unsqueeze")
def _view(r: Recorder, x: Value, *_: Any) -> Value:
    try:
        return Value(x.tensor, x.layout.view(r.result.shape))
    except RuntimeError as error:
        raise Unsupported("merges the channels with another axis") from error


@rule("as_strided")
def _as_strided(r: Recorder, x: Value, *_: Any) -> Value:
    """Global pooling uses it to mark its result as channels-last."""
    if x.layout.shape != r.result.shape or max(r.result.shape) != r.result.numel():
        raise Unsupported("sets a tensor's strides")
    return x


def crop(r: Recorder, source: Tensor, begin: Sequence[int], shape: Sequence[int]) -> Tensor:
    if tuple(shape) == source.shape:
        return source
    return r.emit("SLICE", [source, integers(begin), integers(shape)], shape)


def pad(r: Recorder, source: Tensor, margins: Margins, value: float = 0.0) -> Tensor:
    """Negative margins crop."""
    added, removed = np.maximum(margins, 0), np.maximum(np.negative(margins), 0)
    source = crop(r, source, removed[:, 0].tolist(), (source.shape - removed.sum(axis=1)).tolist())
    if not added.any():
        return source
    inputs: list[Any] = [source, integers(added), *([floats([value])] if value else [])]
    return r.emit("PADV2" if value else "PAD", inputs, (source.shape + added.sum(axis=1)).tolist())


@rule("constant_pad_nd")
def _constant_pad(r: Recorder, x: Value, amounts: list[int], value: float) -> Value:
    source, margins = r.nhwc(x), np.zeros((4, 2), int)
    for axis, pair in zip(reversed(NHWC_AXIS[x.rank]), np.reshape(amounts, (-1, 2)), strict=False):
        margins[axis] = pair
    return r.value(pad(r, source, margins.tolist(), value))


@rule("slice")
def _slice(r: Recorder, x: Value, dim: int, start: int | None, end: int | None, step: int = 1) -> Value:
    taken = range(x.layout.shape[dim])[start:end:step]
    if len(taken) == x.layout.shape[dim]:
        return x
    source, axis = r.nhwc(x), NHWC_AXIS[x.rank][dim]
    begin, shape, steps = [0] * 4, list(source.shape), [1] * 4
    begin[axis], shape[axis], steps[axis] = taken.start, len(taken), step
    if step == 1:
        return Value.of(crop(r, source, begin, shape), x.rank)
    ends = [taken.stop if at == axis else size for at, size in enumerate(shape)]
    return Value.of(r.emit("STRIDED_SLICE", [source, *map(integers, (begin, ends, steps))], shape), x.rank)


@rule("select")
def _select(r: Recorder, x: Value, dim: int, index: int) -> Value:
    part = _slice(r, x, dim, index, index + 1 or None)
    return Value(part.tensor, part.layout.squeeze(dim))


@rule("split", "split_with_sizes", "unsafe_split")
def _split(r: Recorder, x: Value, sizes: int | list[int], dim: int) -> list[Value]:
    sizes = sizes if isinstance(sizes, list) else [sizes] * -(-x.layout.shape[dim] // sizes)
    return [_slice(r, x, dim, start, end) for start, end in pairwise([0, *accumulate(sizes)])]


@rule("cat")
def _concatenate(r: Recorder, parts: list[Any], dim: int) -> Value:
    if len(parts) == 1:
        return parts[0]
    inputs = [r.nhwc(part) if isinstance(part, Value) else floats(to_nhwc(part)) for part in parts]
    return r.value(r.emit("CONCATENATION", inputs, r.shape, axis=NHWC_AXIS[r.result.ndim][dim]))


@rule("pixel_shuffle")
def _pixel_shuffle(r: Recorder, x: Value, block: int) -> Value:
    """PyTorch keeps a block's positions together, and TFLite a position's channels."""
    source = r.nhwc(x)
    channels = source.shape[3]
    order = np.arange(channels).reshape(-1, block * block).T.ravel()
    if (order != np.arange(channels)).any():
        filters = np.eye(channels, dtype=np.float32)[order, None, None]
        source = r.emit(
            "CONV_2D", [source, filters, np.zeros(channels, np.float32)], source.shape, **POINTWISE
        )
    return r.value(r.emit("DEPTH_TO_SPACE", [source], r.shape, block_size=block))
