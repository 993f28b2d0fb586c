"""Rules for activations, sums, products and reductions. Passes later fold most into a convolution."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from tinyseg.graph import Tensor
from tinyseg.graph.group_norm import GroupNorm
from tinyseg.graph.lower import clamp_steps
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

_FUNCTIONS = {"relu": "RELU", "sigmoid": "LOGISTIC", "tanh": "TANH", "hardswish": "HARD_SWISH"}


def _apply(r: Recorder, op: str, x: Value, *numbers: float, **options: Any) -> Value:
    """A function of single values, for which the layout does not matter."""
    operands = [np.full((1, 1, 1, 1), number, np.float32) for number in numbers]
    return Value(r.emit(op, [x.tensor, *operands], x.tensor.shape, **options), x.layout)


@rule(*_FUNCTIONS)
def _function(r: Recorder, x: Value) -> Value:
    return _apply(r, _FUNCTIONS[r.operator], x)


@rule("leaky_relu")
def _leaky_relu(r: Recorder, x: Value, slope: float) -> Value:
    return _apply(r, "LEAKY_RELU", x, alpha=float(slope))


@rule("prelu_kernel")
def _prelu(r: Recorder, x: Value, slopes: torch.Tensor) -> Value:
    return r.value(r.emit("PRELU", [r.nhwc(x), floats(slopes).reshape(1, 1, -1)], r.shape))


@rule("silu")
def _silu(r: Recorder, x: Value) -> Value:
    return Value(r.emit("MUL", [x.tensor, _apply(r, "LOGISTIC", x).tensor], x.tensor.shape), x.layout)


@rule("hardsigmoid")
def _hard_sigmoid(r: Recorder, x: Value) -> Value:
    return _apply(r, "MUL", _apply(r, "RELU6", _apply(r, "ADD", x, 3)), 1 / 6)


@rule("hardtanh", "clamp", "clamp_min")
def _clamp(r: Recorder, x: Value, low: Any, high: Any = None) -> Value:
    ends = (
        default if end is None else floats(end).item()
        for end, default in ((low, -math.inf), (high, math.inf))
    )
    for op, numbers in clamp_steps(*ends):
        x = _apply(r, op, x, *numbers)
    return x


@rule("neg")
def _negate(r: Recorder, x: Value) -> Value:
    return _apply(r, "MUL", x, -1)


@rule("softmax")
def _softmax(r: Recorder, x: Value, dim: int, *_: Any) -> Value:
    if dim % x.rank != 1:
        raise Unsupported("takes a softmax over another axis than the channels")
    return r.value(r.emit("SOFTMAX", [r.nhwc(x)], r.shape, beta=1.0))


def _binary(r: Recorder, op: str, first: Any, second: Any) -> Value:
    first, second = (first, second) if isinstance(first, Value) else (second, first)
    if not isinstance(second, Value) and floats(second).size == 1 and first.layout.shape == r.result.shape:
        return _apply(r, op, first, floats(second).item())
    if not isinstance(second, Value) and second.ndim == 1 and _has_channels_last(first):
        return Value(
            r.emit(op, [first.tensor, floats(second)[None, None, None]], first.tensor.shape), first.layout
        )
    operands = [_operand(r, each) for each in (first, second)]
    shape = np.broadcast_shapes(*(each.shape for each in operands))
    tensor = r.emit(op, operands, shape)
    return Value(tensor, r.value(tensor).layout.expand(r.result.shape))


def _has_channels_last(x: Value) -> bool:
    """As a linear layer over pixels leaves them."""
    return x.layout.shape == x.tensor.shape and x.layout.is_contiguous() and x.tensor.shape[3] > 1


def _operand(r: Recorder, x: Any) -> Tensor | np.ndarray:
    """As NHWC, without the repeats of an `expand`, which broadcasting gives for nothing."""
    values = x.layout if isinstance(x, Value) else torch.as_tensor(x)
    values = values[(None,) * (r.result.ndim - values.ndim)]
    values = values[tuple(slice(None if stride else 1) for stride in values.stride())]
    return r.nhwc(Value(x.tensor, values)) if isinstance(x, Value) else floats(to_nhwc(values))


def _times(r: Recorder, x: Any, factor: float) -> Any:
    if factor == 1:
        return x
    return _apply(r, "MUL", x, factor) if isinstance(x, Value) else x * factor


@rule("add")
def _add(r: Recorder, first: Any, second: Any, alpha: float = 1) -> Value:
    return _binary(r, "ADD", first, _times(r, second, alpha))


@rule("sub")
def _subtract(r: Recorder, first: Any, second: Any, alpha: float = 1) -> Value:
    if isinstance(first, Value) and isinstance(second, Value):
        return _binary(r, "SUB", first, _times(r, second, alpha))
    return _add(r, first, second, -alpha)


@rule("rsub")
def _subtract_from(r: Recorder, first: Any, second: Any, alpha: float = 1) -> Value:
    return _subtract(r, second, first, alpha)


@rule("mul")
def _multiply(r: Recorder, first: Any, second: Any) -> Value:
    return _binary(r, "MUL", first, second)


@rule("div")
def _divide(r: Recorder, first: Any, second: Any, rounding: str | None = None) -> Value:
    if isinstance(second, Value) or rounding:
        raise Unsupported("divides by a tensor that depends on the image, or rounds")
    return _binary(r, "MUL", first, 1 / second)


@rule("native_batch_norm", "native_batch_norm_legit")
def _batch_norm(r: Recorder, x: Value, *arguments: Any) -> Value:
    """Instance norm arrives as a batch norm that keeps no statistics."""
    if len(arguments) != 7 or arguments[2] is None:
        weight, bias, *_, epsilon = arguments
        return _normalize_groups(r, x, weight, bias, r.shape[3], epsilon)
    if arguments[4]:
        raise Unsupported("is in training mode: export the model after `eval()`")
    return _normalize(r, x, *arguments[:4], *arguments[5:])


@rule("native_batch_norm_legit_no_training", "batch_norm_no_update")
def _normalize(r: Recorder, x: Value, *arguments: Any) -> Value:
    weight, bias, mean, variance, _momentum, epsilon = arguments
    gain = (1 if weight is None else floats(weight)) / np.sqrt(floats(variance) + np.float32(epsilon))
    shift = (0 if bias is None else floats(bias)) - floats(mean) * gain
    return _scale_and_shift(r, r.nhwc(x), gain, shift)


@rule("native_group_norm")
def _group_norm(r: Recorder, x: Value, weight: Any, bias: Any, *settings: Any) -> Value:
    return _normalize_groups(r, x, weight, bias, *settings[-2:])


def _normalize_groups(r: Recorder, x: Value, weight: Any, bias: Any, groups: int, epsilon: float) -> Value:
    gain, shift = floats(1 if weight is None else weight), floats(0 if bias is None else bias)
    norm = GroupNorm(r.nhwc(x), r.new_tensor("norm", r.shape), groups, epsilon)
    r.nodes += norm.nodes()
    return _scale_and_shift(r, norm.output, gain, shift)


def _scale_and_shift(r: Recorder, source: Tensor, gain: np.ndarray, shift: np.ndarray) -> Value:
    scaled = r.emit("MUL", [source, gain.reshape(1, 1, 1, -1)], r.shape)
    return r.value(r.emit("ADD", [scaled, shift.reshape(1, 1, 1, -1)], r.shape))


def reduce(r: Recorder, op: str, x: Value, dims: list[int] | None, keep: bool) -> Value:
    source, dims = r.nhwc(x), [dim % x.rank for dim in dims or range(x.rank)]
    axes = sorted(NHWC_AXIS[x.rank][dim] for dim in dims if dim)
    shape = [1 if axis in axes else size for axis, size in enumerate(source.shape)]
    value = Value.of(r.emit(op, [source, integers(axes)], shape, keep_dims=True), x.rank)
    return value if keep else Value(value.tensor, value.layout.squeeze(dims))


@rule("mean")
def _mean(r: Recorder, x: Value, dims: list[int] | None = None, keep: bool = False, *_: Any) -> Value:
    return reduce(r, "MEAN", x, dims, keep)


@dataclass(frozen=True)
class Stack(Value):
    """Tensors on a new first axis. Only their sum can be had: any other reader meets a refused layer."""

    parts: list[Value]


@rule("stack")
def _stack(r: Recorder, parts: list[Any], dim: int) -> Value:
    if dim or not all(isinstance(part, Value) for part in parts):
        raise Unsupported("adds an axis: use cat")
    refused = r.stand_in(parts, r.result, "adds an axis, for anything but a sum over it")
    return Stack(refused.tensor, refused.layout, parts)


@rule("sum")
def _sum(r: Recorder, x: Value, dims: list[int] | None = None, keep: bool = False, *_: Any) -> Value:
    if isinstance(x, Stack) and dims == [0] and not keep:
        return functools.reduce(lambda total, part: _add(r, total, part), x.parts)
    return _times(r, reduce(r, "MEAN", x, dims, keep), x.layout.numel() / r.result.numel())


@rule("amax", "max")
def _maximum(r: Recorder, x: Value, dims: Any = None, keep: bool = False) -> Value:
    if isinstance(dims, Value | torch.Tensor):
        raise Unsupported("takes the larger of two tensors")
    return reduce(r, "REDUCE_MAX", x, [dims] if isinstance(dims, int) else dims, keep)
