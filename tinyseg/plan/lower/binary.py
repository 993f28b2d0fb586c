"""Adding, subtracting and multiplying two tensors, and PReLU, with broadcasting."""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import product

import numpy as np

from tinyseg.graph import Node, Tensor
from tinyseg.plan.costs import tally
from tinyseg.plan.layers import Read, Struct, Work, round_up, struct
from tinyseg.plan.lower.scales import ANY, FORM_NAMES, SIGNED, Scale, activation_limits
from tinyseg.plan.lower.views import Builder, View, clamp_struct, constant_view

_CHUNK_BYTES = 192
"""An operand that is the same all along the row is repeated to about this length."""
_ADD_HEADROOM = 20
_LINEAR_SHIFTS = (22, 21, 20, 19)
_NUDGES = sorted(product(range(-3, 4), repeat=2), key=lambda pair: math.hypot(*pair))


@dataclass(frozen=True)
class _Arithmetic:
    kernel: str
    a: Struct
    b: Struct
    out: Struct
    loop: str
    """Which of the kernel's, for the cost model."""
    form: int = ANY


def lower_binary(builder: Builder, node: Node) -> View:
    _, width, channels = node.output.hwc
    a, b = node.inputs
    arithmetic = {"ADD": _sum, "SUB": _sum, "MUL": _product, "PRELU": _prelu}[node.op](node)
    pixels = width
    if min(a.hwc[1], b.hwc[1]) < width:
        pixels = min(round_up(-(-_CHUNK_BYTES // channels), 8 // math.gcd(8, channels)), width)
    size, chunk = width * channels, pixels * channels
    parameters = struct(
        "ts_binary_parameters",
        size=size,
        chunk=chunk,
        a_step=chunk if a.hwc[1] == width else 0,
        b_step=chunk if b.hwc[1] == width else 0,
        a_zero=a.zero_point,
        b_zero=b.zero_point,
        a=arithmetic.a,
        b=arithmetic.b,
        out=arithmetic.out,
        form=arithmetic.form,
        clamp=clamp_struct(activation_limits(node), size),
    )
    chunks = -(-size // chunk)
    counts = tally(arithmetic.loop, vector=builder.lanes(size)) + tally(
        "binary", chunk=chunks, rest=builder.lanes(size % 8)
    )
    reads = [_operand(builder, tensor, node.output, pixels) for tensor in (a, b)]
    return builder.add_uniform(Work(arithmetic.kernel, parameters, counts), reads, width, channels)


def _operand(builder: Builder, tensor: Tensor, output: Tensor, chunk_pixels: int) -> Read:
    """The tensor with all the output's channels, and either its whole width or one chunk's."""
    (height, width, channels), (out_height, out_width, out_channels) = tensor.hwc, output.hwc
    xs = range(width) if width == out_width else [0] * chunk_pixels
    cs = [c % channels for c in range(out_channels)]
    if tensor.data is None:
        view = builder.select(builder.view(tensor), range(height), xs, cs)
    else:
        view = constant_view(tensor.name, tensor.data.reshape(tensor.hwc)[np.ix_(range(height), xs, cs)])
    return builder.dense(view).read(y % height for y in range(out_height))


def _product(node: Node) -> _Arithmetic:
    scale = Scale.of(node.inputs[0].scale * node.inputs[1].scale / node.output.scale)
    form = SIGNED if scale.has_short_form else ANY
    out = scale.struct(form, node.output.zero_point)
    return _Arithmetic("ts_multiply_rows", out, out, out, f"multiply_{FORM_NAMES[form]}", form)


def _prelu(node: Node) -> _Arithmetic:
    source, slopes = node.inputs
    positive = Scale.of(source.scale / node.output.scale).struct()
    negative = Scale.of(source.scale * slopes.scale / node.output.scale).struct(ANY, node.output.zero_point)
    return _Arithmetic("ts_prelu", positive, positive, negative, "prelu")


def _sum(node: Node) -> _Arithmetic:
    a, b = node.inputs
    sign, real = (1, np.float64) if node.op == "ADD" else (-1, np.float32)  # TFLite Micro divides so.
    common = real(2 * max(a.scale, b.scale))
    first, second = Scale.of(real(a.scale) / common), Scale.of(real(b.scale) / common)
    last = Scale.of(common / real(2**_ADD_HEADROOM * node.output.scale))
    values = np.arange(-128, 128, dtype=np.int64)
    sums = first.apply((values - a.zero_point) << _ADD_HEADROOM)[:, None]
    sums = sums + sign * second.apply((values - b.zero_point) << _ADD_HEADROOM)
    slopes = a.scale / node.output.scale, sign * b.scale / node.output.scale
    results, limits = last.apply(sums) + node.output.zero_point, activation_limits(node)
    for shift in _LINEAR_SHIFTS:
        if linear := _fit_linear(results, slopes, limits, shift):
            x, y, out = (
                struct("ts_scale", multiplier=m, addend=linear[2], shift=shift) for m in (*linear[:2], 0)
            )
            return _Arithmetic("ts_add_linear", x, y, out, "add_22" if shift == 22 else "add_linear")
    out = last.struct(ANY, node.output.zero_point)
    return _Arithmetic("ts_add", first.struct(), second.struct(ANY, sign), out, "add")


def _fit_linear(
    results: np.ndarray, slopes: tuple[float, float], limits: tuple[int, int], shift: int
) -> tuple[int, int, int] | None:
    """A, B and C for which (a * A + b * B + C) >> shift is, once clamped, the result of every pair (a, b)."""
    one, values = 2**shift, np.arange(-128, 128, dtype=np.int64)
    guess = [round(slope * one) for slope in slopes]
    if np.abs(results).max() * one >= 2**31 or results.min() >= limits[1] or results.max() <= limits[0]:
        return None
    results = np.clip(results, *limits)
    least = results * one - values[:, None] * guess[0] - values * guess[1]
    # Each pair bounds C from below and from above, unless it is clamped. Only the tightest can matter.
    lower, upper = (
        np.where(results > limits[0], least, -(2**40)),
        np.where(results < limits[1], least + one, 2**40),
    )
    reach = 2 * 128 * 2 * _NUDGES[-1][0]
    below, above = np.nonzero(lower >= lower.max() - reach), np.nonzero(upper <= upper.min() + reach)
    for nudge in _NUDGES:
        low = int((lower[below] - values[below[0]] * nudge[0] - values[below[1]] * nudge[1]).max())
        high = int((upper[above] - values[above[0]] * nudge[0] - values[above[1]] * nudge[1]).min())
        a, b = guess[0] + nudge[0], guess[1] + nudge[1]
        if low < high and abs(low) + 128 * (abs(a) + abs(b)) < 2**31:
            return a, b, low
    return None
