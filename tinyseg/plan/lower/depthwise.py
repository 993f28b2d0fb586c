"""Depthwise convolution. Each part of a concatenated input gets a layer of its own."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import astuple, dataclass

import numpy as np

from tinyseg.plan.costs import Tally, tally
from tinyseg.plan.layers import READ_SLACK, Function, Struct, Work, round_up, struct
from tinyseg.plan.lower.packing import sixteens
from tinyseg.plan.lower.scales import ANY, Filters, as_words, in_groups, records, store_tally
from tinyseg.plan.lower.views import Builder, Part, View, clamp_struct
from tinyseg.plan.lower.windows import Axis
from tinyseg.plan.sliders import access_instructions


@dataclass(frozen=True)
class _Span:
    """A ts_span. The fields before `in_offset` are, in order, the arguments of the slider macro."""

    before: int
    columns: int
    after: int
    in_step: int
    advance: int
    pixels: int
    out_step: int
    form: int
    in_offset: int
    out_offset: int

    @property
    def all_columns(self) -> int:
        return self.before + self.columns + self.after

    def struct(self, slider: str | None) -> Struct:
        return struct("ts_span", slide=Function(slider, astuple(self)[:-2]) if slider else None, **vars(self))


@dataclass(frozen=True, eq=False)
class _Method:
    kernel: str
    weights: np.ndarray
    tally: Tally
    strip_bytes: int
    sums_bytes: int
    """For each pixel of a span."""
    slider: str | None = None


def lower_depthwise(builder: Builder, view: View, filters: Filters, down: Axis, across: Axis) -> View:
    height, width, channels = view.shape
    if len(filters) > channels:
        repeated = np.arange(len(filters)) * channels // len(filters)
        view = builder.rearrange(view, range(height), range(width), repeated.tolist())
    results: list[Part] = []
    for part, held in view.placed_parts():
        some = filters[held]
        spans = list(_spans(across, width, part.pitch, len(some), int(some.forms.max())))
        reads = [part.read(down.positions(tap), filters.input_zero) for tap in range(down.taps)]
        work = _work(builder, some, spans, across.outputs)
        results += builder.add_uniform(work, reads, across.outputs, len(some)).parts
    return View(across.outputs, tuple(results))


def _spans(across: Axis, width: int, pitch: int, channels: int, form: int) -> Iterator[_Span]:
    phases = across.dilation // math.gcd(across.stride, across.dilation)
    advance = phases * across.stride // across.dilation
    for phase in range(min(phases, across.outputs)):
        pixels = len(range(phase, across.outputs, phases))
        xs = across.positions(0)[phase] + across.dilation * np.arange((pixels - 1) * advance + across.taps)
        before, after = int((xs < 0).sum()), int((xs >= width).sum())
        columns = len(xs) - before - after
        start = int(xs[before]) * pitch if columns else 0
        in_step, out_step = across.dilation * pitch, phases * channels
        yield _Span(before, columns, after, in_step, advance, pixels, out_step, form, start, phase * channels)


def _work(builder: Builder, filters: Filters, spans: list[_Span], width: int) -> Work:
    count, height, taps, _ = filters.weights.shape
    can_slide = (height, taps) in ((3, 3), (5, 5)) and spans[0].form != ANY
    can_slide &= all(max(span.before, span.after) <= taps // 2 and span.advance <= 2 for span in spans)
    method = (_as_bytes if builder.kernels == "helium" else _sliding if can_slide else _as_pairs)(
        filters, spans
    )
    parameters = struct(
        "ts_depthwise_parameters",
        spans=[span.struct(method.slider) for span in spans],
        weights=method.weights,
        span_count=len(spans),
        channels=count,
        kernel_height=height,
        kernel_width=taps,
        padding=filters.input_zero,
        sums_offset=method.strip_bytes,
        clamp=clamp_struct(filters.limits, width * count),
    )
    scratch = method.strip_bytes + method.sums_bytes * spans[0].pixels
    return Work(method.kernel, parameters, method.tally, scratch, width * filters.weights.size)


def _sliding(filters: Filters, spans: list[_Span]) -> _Method:
    count, size, form = len(filters), filters.weights.shape[1], spans[0].form
    doubled, scale = 2 * filters.weights[..., 0], filters.scale
    pairs = as_words(in_groups(doubled[:, :-1], 2, axis=1).transpose(0, 1, 3, 2), "<i2")
    bottom = as_words(np.column_stack([doubled[:, -1, :-1], scale.shift, doubled[:, -1, -1]]), "<i2")
    scales = np.column_stack([scale.multiplier, scale.addend(form, filters.output_zero)])
    weights = records(2 * filters.folded_bias, *((scales, pairs) if size == 3 else (pairs, scales)), bottom)
    counts = tally("slide", span=len(spans))
    for span in spans:
        loops = max(span.pixels - (1 if size == 3 else 1 + -(-3 // span.advance)), 0) // 4
        a_channel = tally(
            f"slide{size}",
            channel=1,
            column=span.columns,
            padding=span.before + span.after,
            pixel=span.pixels,
            loop=loops * (loops > 1),
        )
        far = size * span.columns * (access_instructions(span.in_step) - 1) + span.pixels * (
            access_instructions(span.out_step) - 1
        )
        counts += (a_channel + tally("slide", signed=form * span.pixels, far=far)) * count
    return _Method("ts_depthwise_sliding", weights, counts, 0, 4 * (size == 5), f"ts_slide_{size}x{size}")


def _as_pairs(filters: Filters, spans: list[_Span]) -> _Method:
    pairs = in_groups(in_groups(filters.weights[..., 0], 2, axis=1), 4).transpose(0, 4, 2, 1, 3)
    (quads, taps, rows, *_), form = pairs.shape, spans[0].form
    counts = Tally()
    for span in spans:
        a_quad = tally(
            "paired_strip",
            quad=1,
            row=rows,
            column=rows * span.columns,
            pixel=span.pixels,
            tap=span.pixels * rows * taps,
        )
        counts += tally("paired_strip", span=1, padding=rows * (span.before + span.after))
        counts += (a_quad + store_tally(form, len(filters) / quads, span.pixels)) * quads
    weights = records(as_words(pairs, "<i2"), filters.quad_scales(form))
    return _Method("ts_depthwise_pairs", weights, counts, 16 * rows * max(s.all_columns for s in spans), 16)


def _as_bytes(filters: Filters, spans: list[_Span]) -> _Method:
    count, height, form = len(filters), filters.weights.shape[1], spans[0].form
    words = sixteens(filters.weights[..., 0].transpose(0, 2, 1).reshape(count, -1))
    quads, dots, dealt = len(words), words.shape[1] // 16, height * -(-count // 8)
    counts = Tally()
    for span in spans:
        counts += tally("byte_strip", span=1, padding=-(-height * (span.before + span.after) // 16))
        if height == 3 and dots == 1 and span.advance <= 2 and form != ANY and span.columns:
            counts += tally("three_strip", deal=1, column=span.columns) * -(-count // 8)
            counts += tally("three_strip", quad=1, pixel=span.pixels, signed=form * span.pixels) * quads
            counts += tally("three_strip", few=(2 - form) * span.pixels * (count % 4 > 0))
        else:
            counts += tally("byte_strip", row=dealt, column=dealt * span.columns)
            a_quad = tally("byte_strip", sweep=dots, pixel=span.pixels, resumed=(dots - 1) * span.pixels)
            counts += (a_quad + store_tally(form, 1, span.pixels)) * quads
    strips = round_up(8 * height * max(span.all_columns for span in spans) + 2 * READ_SLACK, 16)
    return _Method("ts_depthwise_bytes", records(words, filters.quad_scales(form)), counts, strips, 16)
