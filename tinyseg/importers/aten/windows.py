"""Rules for convolutions, pooling and resizing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from tinyseg.graph import Tensor
from tinyseg.graph.ops import POINTWISE, leading_padding
from tinyseg.importers.aten.arithmetic import reduce
from tinyseg.importers.aten.recorder import Recorder, Unsupported, Value, floats, integers, rule
from tinyseg.importers.aten.shapes import crop, pad

_LOWEST = float(np.finfo(np.float32).min)


def _pair(values: Sequence[int]) -> list[int]:
    return [*values, *values][:2]


def _layer_name(r: Recorder, weight: torch.Tensor) -> str:
    return r.owners.get(weight.data_ptr(), r.scopes[-1])


def _frame(
    r: Recorder, source: Tensor, window: list[int], stride: list[int], before: list[int], fill: float | None
) -> tuple[Tensor, str]:
    """The input and the TFLite padding that give PyTorch's windows. A `fill` of None forbids a PAD."""
    axes = list(zip(source.shape[1:3], r.shape[1:3], window, stride, before, strict=True))
    margins = [(lead, max((out - 1) * step + taps - size - lead, 0)) for size, out, taps, step, lead in axes]
    if all(
        (lead, out) == (leading_padding("SAME", size, taps, step), -(-size // step))
        for size, out, taps, step, lead in axes
    ):
        return source, "SAME"
    if fill is None and np.any(margins):
        raise Unsupported("leaves its padding out of the average: set count_include_pad, and no ceil_mode")
    return pad(r, source, [(0, 0), *margins, (0, 0)], fill or 0.0), "VALID"


@rule("convolution")
def _convolution(r: Recorder, x: Value, weight: torch.Tensor, bias: Any, *settings: Any) -> Value:
    stride, padding, dilation, transposed, _, groups = settings[:6]
    source, filters = r.nhwc(x), floats(weight)
    if x.rank == 3:
        filters, stride, padding, dilation = filters[:, :, None], [1, *stride], [0, *padding], [1, *dilation]
    stride, padding, dilation = map(_pair, (stride, padding, dilation))
    biases = np.zeros(r.shape[3], np.float32) if bias is None else floats(bias)
    name = _layer_name(r, weight)
    if transposed:
        filters = _dense_transposed_filters(filters, groups, dilation)
        return r.value(_transposed(r, name, source, filters, biases, stride, padding))
    window = [(taps - 1) * step + 1 for taps, step in zip(filters.shape[2:], dilation, strict=True)]
    source, mode = _frame(r, source, window, stride, padding, 0.0)
    options = {"padding": mode, "stride_h": stride[0], "stride_w": stride[1]}
    options |= {"dilation_h_factor": dilation[0], "dilation_w_factor": dilation[1]}
    return r.value(
        r.emit("CONV_2D", [source, filters.transpose(0, 2, 3, 1), biases], r.shape, name, **options)
    )


def _dense_transposed_filters(filters: np.ndarray, groups: int, dilation: list[int]) -> np.ndarray:
    """As OHWI. TFLite's transposed convolution has neither groups nor dilation, so zeros stand for them."""
    inputs, outputs, height, width = filters.shape
    shape = (groups, outputs, (height - 1) * dilation[0] + 1, (width - 1) * dilation[1] + 1)
    dense = np.zeros((*shape, groups, inputs // groups), np.float32)
    for group, part in enumerate(np.split(filters, groups)):
        dense[group, :, :: dilation[0], :: dilation[1], group] = part.transpose(1, 2, 3, 0)
    return dense.reshape(-1, *shape[2:], inputs)


def _transposed(
    r: Recorder,
    name: str,
    source: Tensor,
    filters: np.ndarray,
    bias: np.ndarray,
    stride: list[int],
    cut: list[int],
) -> Tensor:
    axes = list(zip(source.shape[1:3], r.shape[1:3], filters.shape[1:3], stride, cut, strict=True))
    is_same = all(
        (lead, out) == (leading_padding("SAME", out, taps, step), size * step)
        for size, out, taps, step, lead in axes
    )
    whole = [max((size - 1) * step + taps, lead + out) for size, out, taps, step, lead in axes]
    shape = r.shape if is_same else (1, *whole, r.shape[3])
    options = {"padding": "SAME" if is_same else "VALID", "stride_h": stride[0], "stride_w": stride[1]}
    output = r.emit("TRANSPOSE_CONV", [integers(shape), filters, source, bias], shape, name, **options)
    return crop(r, output, [0, *cut, 0], r.shape)


@rule("mm")
def _linear(r: Recorder, x: Any, weight: Any, bias: Any = 0.0) -> Value:
    """As a 1x1 convolution, since the interpreters disagree on FULLY_CONNECTED."""
    filters = floats(weight).T
    if not isinstance(x, Value) or not x.layout.is_contiguous() or x.layout.numel() != x.tensor.size:
        raise Unsupported("multiplies matrices along another axis than the channels")
    outputs, inputs = filters.shape
    source = x.tensor if x.tensor.shape[3] == inputs else r.reshaped(x.tensor, (1, 1, *x.layout.shape)[-4:])
    operands: list[Any] = [source, filters[:, None, None], np.broadcast_to(floats(bias).ravel(), outputs)]
    output = r.emit("CONV_2D", operands, (*source.shape[:3], outputs), _layer_name(r, weight), **POINTWISE)
    return Value(output, torch.empty(r.result.shape, device="meta"))


@rule("bmm")
def _linear_by_rows(r: Recorder, x: Any, weight: Any) -> Value:
    if isinstance(weight, Value) or (len(weight) > 1 and weight.stride(0)):
        raise Unsupported("multiplies two batches of matrices")
    return _linear(r, x, weight[0])


@rule("addmm")
def _linear_with_bias(r: Recorder, bias: Any, x: Any, weight: Any, beta: float, alpha: float) -> Value:
    if (beta, alpha) != (1, 1):
        raise Unsupported("scales a matrix product")
    return _linear(r, x, weight, bias)


def _pool(
    r: Recorder,
    op: str,
    x: Value,
    window: list[int],
    stride: list[int],
    before: list[int],
    fill: float | None,
) -> Value:
    source, window, stride, before = r.nhwc(x), _pair(window), _pair(stride or window), _pair(before)
    if fill == 0:  # SAME would leave the zeros out of the average.
        source, before = pad(r, source, [(0, 0), *((n, n) for n in before), (0, 0)]), [0, 0]
        fill = None
    source, mode = _frame(r, source, window, stride, before, fill)
    options: dict[str, Any] = {
        "filter_height": window[0],
        "filter_width": window[1],
        "stride_h": stride[0],
        "stride_w": stride[1],
    }
    return r.value(r.emit(op, [source], r.shape, padding=mode, **options))


@rule("max_pool2d_with_indices", "max_pool2d")
def _max_pool(r: Recorder, x: Value, window: Any, stride: Any, padding: Any, dilation: Any, *_: Any) -> Value:
    if max(dilation) > 1:
        raise Unsupported("is a dilated pooling")
    return _pool(r, "MAX_POOL_2D", x, window, stride, padding, _LOWEST)


@rule("avg_pool2d")
def _average_pool(r: Recorder, x: Value, window: Any, stride: Any, padding: Any, *settings: Any) -> Value:
    _, counts_padding, divisor = settings
    if divisor:
        raise Unsupported("has a divisor of its own")
    if r.shape[1:3] == (1, 1) and _pair(window) == list(x.layout.shape[2:]) and not any(padding):
        return reduce(r, "MEAN", x, [2, 3], keep=True)
    return _pool(r, "AVERAGE_POOL_2D", x, window, stride, padding, 0.0 if counts_padding else None)


@rule("adaptive_avg_pool2d", "adaptive_max_pool2d")
def _adaptive_pool(r: Recorder, x: Value, size: list[int]) -> Value:
    is_maximum = "max" in r.operator
    if size == [1, 1]:
        return reduce(r, "REDUCE_MAX" if is_maximum else "MEAN", x, [2, 3], keep=True)
    window, remainders = np.divmod(x.layout.shape[2:], size)
    if remainders.any():
        raise Unsupported(f"pools {tuple(x.layout.shape[2:])} to {tuple(size)}: choose a size that divides")
    return _pool(r, "MAX_POOL_2D" if is_maximum else "AVERAGE_POOL_2D", x, window.tolist(), [], [0], None)


def _resize(r: Recorder, op: str, x: Value, corners: bool, half: bool) -> Value:
    if x.layout.shape == r.result.shape:
        return x
    inputs: list[Any] = [r.nhwc(x), integers(r.shape[1:3])]
    return r.value(r.emit(op, inputs, r.shape, align_corners=corners, half_pixel_centers=half))


@rule("upsample_nearest2d", "upsample_nearest_exact2d")
def _nearest(r: Recorder, x: Value, *_: Any) -> Value:
    return _resize(r, "RESIZE_NEAREST_NEIGHBOR", x, corners=False, half="exact" in r.operator)


@rule("upsample_bilinear2d")
def _bilinear(r: Recorder, x: Value, _size: Any, corners: bool, *_: Any) -> Value:
    if x.layout.shape[2:] == (1, 1):
        return _nearest(r, x)
    return _resize(r, "RESIZE_BILINEAR", x, corners, half=not corners)
