"""Depthwise convolution. Each part of a concatenated input gets a layer of its own."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import astuple, dataclass

import numpy as np

from tinyseg.plan.layers import READ_SLACK, Function, Struct, Work, round_up, struct
from tinyseg.plan.lower.packing import sixteens
from tinyseg.plan.lower.scales import ANY, SIGNED, Filters, as_words, in_groups, records
from tinyseg.plan.lower.views import Builder, Part, View, clamp_struct
from tinyseg.plan.lower.windows import Axis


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

    def struct(self, slides: bool) -> Struct:
        slider = Function("ts_slide", astuple(self)[:-2]) if slides else None
        return struct("ts_span", slide=slider, **vars(self))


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
    form, quads = spans[0].form, -(-count // 4)
    longest, columns = max(span.all_columns for span in spans), sum(span.columns for span in spans)
    can_slide = (height, taps) == (3, 3) and form != ANY
    can_slide &= all(span.before <= 1 and span.after <= 1 and span.advance <= 2 for span in spans)
    if builder.kernels == "helium":
        kernel, strips = "ts_depthwise_bytes", 8 * height * longest + 2 * READ_SLACK
        words = sixteens(filters.weights[..., 0].transpose(0, 2, 1).reshape(count, -1))
        weights = records(words, filters.quad_scales(form))
        dots = words.shape[1] // 16
        cost = -(-count // 8) * height * (5 * columns + 22 * len(spans))
        cost += quads * (width * (15 * dots + 9 + 2 * form) + (50 + 30 * dots) * len(spans))
    elif can_slide:
        kernel, strips, weights = "ts_depthwise_3x3", 0, _slide_records(filters, form)
        cost = count * (4 * columns + (12 + form) * width + width * 3 // 4 + 18 * len(spans))
    else:
        pairs = in_groups(in_groups(filters.weights[..., 0], 2, axis=1), 4).transpose(0, 4, 2, 1, 3)
        kernel, strips = "ts_depthwise_pairs", 16 * pairs.shape[2] * longest
        weights = records(as_words(pairs, "<i2"), filters.quad_scales(form))
        cost = quads * (pairs.shape[2] * (16 * columns + 7 * taps * width) + 52 * width + 200 * len(spans))
    sums_offset = round_up(strips, 16)
    parameters = struct(
        "ts_depthwise_parameters",
        spans=[span.struct(slides=not strips) for span in spans],
        weights=weights,
        span_count=len(spans),
        channels=count,
        kernel_height=height,
        kernel_width=taps,
        padding=filters.input_zero,
        sums_offset=sums_offset,
        clamp=clamp_struct(filters.limits, width * count),
    )
    scratch = sums_offset + 16 * spans[0].pixels if strips else 0
    return Work(kernel, parameters, cost + 50 * len(spans), scratch, width * filters.weights.size)


def _slide_records(filters: Filters, form: int) -> np.ndarray:
    assert form <= SIGNED
    doubled, scale = 2 * filters.weights[..., 0], filters.scale
    top_pairs = doubled[:, :2].transpose(0, 2, 1).reshape(len(filters), 6)
    halves = np.column_stack([top_pairs, doubled[:, 2, :2], scale.shift, doubled[:, 2, 2]])
    addend = scale.addend(form, filters.output_zero)
    return records(2 * filters.folded_bias, scale.multiplier, addend, as_words(halves, "<i2"))
