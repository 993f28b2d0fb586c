"""Plain, grouped and transposed convolutions, and fully connected layers, as parts of one kernel."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np

from tinyseg.graph import Node, Tensor
from tinyseg.graph.ops import leading_padding
from tinyseg.plan.layers import READ_SLACK, Function, Read, Struct, Work, round_up, struct
from tinyseg.plan.lower.depthwise import lower_depthwise
from tinyseg.plan.lower.movement import reshape
from tinyseg.plan.lower.packing import byte_blocks, pair_blocks, pair_order, patch_weights
from tinyseg.plan.lower.scales import Filters
from tinyseg.plan.lower.views import Builder, View, clamp_struct, padding_read
from tinyseg.plan.lower.windows import Axis, padded_input

# Gathering more at once saves little, and the scratch counts in the workspace.
_SCRATCH_BYTES = 4096


@dataclass(frozen=True)
class _Part:
    struct: Struct
    instructions: float
    scratch_bytes: int
    macs: int


def lower_conv(builder: Builder, node: Node) -> View:
    """CONV_2D and DEPTHWISE_CONV_2D, each by whichever kernel suits its groups."""
    weights = node.inputs[1].values
    if node.op == "DEPTHWISE_CONV_2D":
        weights = weights.transpose(3, 1, 2, 0)
    filters = Filters.of(node, node.inputs[0], weights, _bias(node, 2))
    view, down, across = padded_input(builder, node)
    if weights.shape[3] == 1 and (view.shape[2] > 1 or len(filters) == 1):
        return lower_depthwise(builder, view, filters, down, across)
    return _convolve(builder, view, filters, down, across)


def lower_fully_connected(builder: Builder, node: Node) -> View:
    source, (count, depth) = node.inputs[0], node.inputs[1].shape
    filters = Filters.of(node, source, node.inputs[1].values.reshape(count, 1, 1, depth), _bias(node, 2))
    shape = source.hwc if source.hwc[2] == depth else (1, source.size // depth, depth)
    view = reshape(builder, builder.view(source), shape)
    result = _convolve(builder, view, filters, Axis(0, shape[0], 1), Axis(0, shape[1], 1))
    return reshape(builder, result, node.output.hwc)


def _convolve(builder: Builder, view: View, filters: Filters, down: Axis, across: Axis) -> View:
    depth = filters.weights.shape[3]
    count = len(filters) * depth // view.shape[2]
    reads: list[Read] = []
    parts = []
    for group in range(view.shape[2] // depth):
        inputs = view.with_channels(group * depth, (group + 1) * depth)
        some = filters[group * count : (group + 1) * count]
        parts.append(_part(builder, inputs, some, across, len(reads), down.taps, group * count, len(filters)))
        reads += _reads(inputs, [down.positions(tap) for tap in range(down.taps)], filters)
    work = _work([parts], reads, view, filters, across.outputs)
    return builder.add_uniform(work, reads, across.outputs, len(filters))


def lower_transposed_conv(builder: Builder, node: Node) -> View:
    """Output pixels at one position of the stride's grid see a small plain convolution of their own."""
    source, shape = node.inputs[2], node.output.hwc
    view, strides = builder.view(source), (node.options["stride_h"], node.options["stride_w"])
    filters = Filters.of(node, source, node.inputs[1].values, _bias(node, 3))
    count, *kernel, _ = filters.weights.shape
    top, left = (leading_padding(node.options["padding"], shape[a], kernel[a], strides[a]) for a in (0, 1))
    grown = np.pad(filters.weights, [(0, 0), *((0, max(strides[a] - kernel[a], 0)) for a in (0, 1)), (0, 0)])
    most_rows = -(-grown.shape[1] // strides[0])

    def parts(y: int) -> list[_Part]:
        rows = grown[:, (y + top) % strides[0] :: strides[0]]
        phases = []
        for x in range(min(strides[1], shape[1])):
            taps = rows[:, :, (x + left) % strides[1] :: strides[1]][:, :, ::-1]
            first = (x + left) // strides[1] - taps.shape[2] + 1
            phases.append((Axis(first, len(range(x, shape[1], strides[1])), taps.shape[2]), taps))
        if len({axis for axis, _ in phases}) == 1:  # They read the same patches, so they can share them.
            phases = [(phases[0][0], np.concatenate([taps for _, taps in phases]))]
        repeated = filters[np.arange(len(phases[0][1])) % count]
        return [
            _part(
                builder,
                view,
                replace(repeated, weights=taps),
                axis,
                0,
                most_rows,
                x * count,
                strides[1] * count,
            )
            for x, (axis, taps) in enumerate(phases)
        ]

    nearest = [(y + top) // strides[0] for y in range(shape[0])]
    reads = _reads(view, [[row - back for row in nearest] for back in range(most_rows)], filters)
    return builder.add(
        _work([parts(y) for y in range(strides[0])], reads, view, filters, shape[1]), reads, shape
    )


def _bias(node: Node, position: int) -> Tensor | None:
    return node.inputs[position] if len(node.inputs) > position else None


def _reads(view: View, rows: Sequence[Sequence[int]], filters: Filters) -> list[Read]:
    return [part.read(each, filters.input_zero) for part in view.parts for each in rows]


def _work(phases: list[list[_Part]], reads: list[Read], view: View, filters: Filters, width: int) -> Work:
    """Also appends the row of padding to `reads`."""
    reads.append(padding_read(len(reads[0].rows), filters.input_zero, view.shape[2]))
    parts = [part for phase in phases for part in phase]
    parameters = struct(
        "ts_conv_parameters",
        parts=[part.struct for part in parts],
        phases=len(phases),
        part_count=len(phases[0]),
        padding_read=len(reads) - 1,
        clamp=clamp_struct(filters.limits, width * len(filters)),
    )
    instructions = sum(part.instructions for part in parts) / len(phases)
    macs = sum(part.macs for part in parts) / len(phases)
    return Work("ts_conv", parameters, instructions, max(part.scratch_bytes for part in parts), macs)


def _part(
    builder: Builder,
    view: View,
    filters: Filters,
    across: Axis,
    first_read: int,
    reads_per_source: int,
    out_offset: int,
    out_step: int,
) -> _Part:
    paired, height = builder.kernels != "helium", filters.weights.shape[1]
    taps = patch_weights(filters, [channels for _, channels in view.placed_parts()], paired)
    depth = -(-taps.shape[1] // (4 if paired else 16))
    lanes = (
        min((3, 2), key=lambda n: -(-across.outputs // n) * (depth * (5 * n + 2) + 10 + 10 * n))
        if paired
        else 1
    )
    length = -(-across.outputs // lanes)
    blocks = list(pair_blocks(filters, taps, lanes) if paired else byte_blocks(filters, taps))

    rows = [(index, part, row) for index, part in enumerate(view.parts) for row in range(height)]
    sizes = [2 * lanes * len(pair_order(part.channels)) if paired else part.channels for _, part, _ in rows]
    sources = [
        struct(
            "ts_conv_source",
            read=first_read + index * reads_per_source + row,
            channels=part.channels,
            pitch=part.pitch,
            offset=end - size,
        )
        for (index, part, row), size, end in zip(rows, sizes, accumulate(sizes), strict=True)
    ]
    slides = across.dilation == 1 and across.stride < across.taps
    passes, gap, advance, window = (
        (1, 1, across.stride, across.taps) if slides else (across.taps, across.stride, 1, 1)
    )
    is_inside = across.first >= 0 and across.positions(0)[-1] < view.width
    gathers = paired or len(sources) > 1 or across.taps > 1 or not is_inside

    column = passes * sum(sizes) * gathers
    sums = 16 * lanes * any(block.needs_sums for block in blocks)
    most = max((_SCRATCH_BYTES - (window - advance) * column) // (advance * column + sums), 1)
    chunks = -(-length // most)
    chunk = -(-length // chunks)
    sums_offset = round_up(((chunk - 1) * advance + window) * column + READ_SLACK, 16)
    part = struct(
        "ts_conv_part",
        gather=Function(f"ts_gather_pairs{lanes}" if paired else "ts_gather_bytes") if gathers else None,
        sources=sources,
        blocks=[block.struct for block in blocks],
        source_count=len(sources),
        block_count=len(blocks),
        in_width=view.width,
        first_x=across.first,
        stride=across.stride,
        passes=passes,
        dilation=across.dilation,
        gap=gap,
        advance=advance,
        window=window,
        column_bytes=sum(sizes),
        depth=depth,
        lanes=lanes,
        lane_length=length,
        second_lane=min(length, across.outputs - length),
        third_lane=across.outputs - length,
        chunk=chunk,
        sums_offset=sums_offset,
        out_offset=out_offset,
        out_step=out_step,
    )
    columns = passes * (length * advance + chunks * (window - advance))
    per_column = sum(6 + size * 0.46 if paired else 6 * -(-size // 16) for size in sizes)
    gathering = gathers * (
        columns * per_column + passes * (chunks + across.taps - 1) * (40 + 50 * len(sources))
    )
    calls = chunks * (50 + 50 * len(blocks) + (0 if paired else 20 * len(filters)))
    instructions = gathering + calls + length * sum(block.instructions for block in blocks)
    return _Part(part, instructions, sums_offset + sums * (chunk + 1), across.outputs * filters.weights.size)
