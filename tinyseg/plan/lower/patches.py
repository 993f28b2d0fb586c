"""One plain convolution along a row: how its patches are gathered, and in which chunks and lanes."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import accumulate, product

from tinyseg.plan.costs import Tally, tally
from tinyseg.plan.layers import READ_SLACK, Function, Struct, round_up, struct
from tinyseg.plan.lower import packing
from tinyseg.plan.lower.scales import Filters
from tinyseg.plan.lower.views import View
from tinyseg.plan.lower.windows import Axis

# Gathering more at once saves little, and the scratch counts in the workspace.
_SCRATCH_BYTES = 4096


@dataclass(frozen=True, eq=False)
class Convolution:
    view: View
    filters: Filters
    across: Axis
    first_read: int
    reads_a_source: int
    out_offset: int
    out_step: int


@dataclass(frozen=True, eq=False)
class Part:
    """A ts_conv_part."""

    struct: Struct
    tally: Tally
    scratch_bytes: int
    macs: int


@dataclass(frozen=True)
class _Walk:
    """How the gathered columns make patches. The fields up to `window` are those of ts_conv_part."""

    passes: int
    gap: int
    advance: int
    window: int
    pixels: int = 1
    """Output pixels from one patch."""
    spare_columns: int = 0
    """Left free after each group of passes."""


_WINOGRAD = _Walk(passes=2, gap=2, advance=1, window=2, pixels=2, spare_columns=2)


def direct_part(conv: Convolution, paired: bool) -> Part:
    across, sources = conv.across, [channels for _, channels in conv.view.placed_parts()]
    taps = packing.patch_weights(conv.filters, sources, paired).reshape(len(conv.filters), -1)
    walk = _Walk(across.taps, across.stride, 1, 1)
    if across.dilation == 1 and across.stride < across.taps:
        walk = _Walk(1, 1, across.stride, across.taps)
    if not paired:
        return _part(conv, walk, 1, -(-taps.shape[1] // 16), list(packing.byte_blocks(conv.filters, taps)))
    depth = -(-taps.shape[1] // 4)
    lanes = _best_lanes(across.outputs, depth)
    return _part(conv, walk, lanes, depth, list(packing.pair_blocks(conv.filters, taps, lanes)))


def winograd_part(conv: Convolution) -> Part | None:
    """Two pixels from four products in place of six, where the kernel and its sums allow."""
    across, sources = conv.across, [channels for _, channels in conv.view.placed_parts()]
    if (across.taps, across.stride, across.dilation) != (3, 1, 1) or across.outputs < 2:
        return None
    columns = packing.patch_weights(conv.filters, sources, paired=True)
    depth = -(-columns.shape[2] // 4)
    lanes = _best_lanes(-(-across.outputs // 2), 4 * depth)
    blocks = packing.winograd_blocks(conv.filters, columns, lanes)
    part = _part(conv, _WINOGRAD, lanes, depth, blocks) if blocks else None
    return part if part and part.scratch_bytes <= _SCRATCH_BYTES + 2 * READ_SLACK else None


def _best_lanes(patches: int, depth: int) -> int:
    return min((3, 2), key=lambda lanes: -(-patches // lanes) * (depth * (5 * lanes + 2) + 10 * lanes + 10))


def _part(conv: Convolution, walk: _Walk, lanes: int, depth: int, blocks: list[packing.Block]) -> Part:
    across, paired = conv.across, lanes > 1
    sources, sizes = _sources(conv, lanes)
    is_inside = across.first >= 0 and across.positions(0)[-1] < conv.view.width
    gathers = paired or len(sources) > 1 or across.taps > 1 or not is_inside
    column = 8 * lanes * depth if walk is _WINOGRAD else sum(sizes) * gathers
    group, spare = (walk.spare_columns + walk.passes) * column, walk.spare_columns * column
    overlap = walk.window - walk.advance
    scatters = not paired and _can_scatter(conv.view, walk, group)
    gather = f"ts_gather_pairs{lanes}" if paired else "ts_scatter_bytes" if scatters else "ts_gather_bytes"

    length = -(-across.outputs // (lanes * walk.pixels))
    sums = 16 * lanes * any(block.needs_sums for block in blocks)
    a_patch = max(walk.advance * group + sums, 1)
    chunks = -(-length // max((_SCRATCH_BYTES - overlap * group + spare) // a_patch, 1))
    chunk = -(-length // chunks)
    sums_offset = round_up((chunk * walk.advance + overlap) * group - spare + READ_SLACK, 16)
    third_lane = across.outputs - length * walk.pixels
    second_lane = min(length * walk.pixels, third_lane)
    part = struct(
        "ts_conv_part",
        gather=Function(gather) if gathers else None,
        transform=Function("ts_winograd_transform") if walk is _WINOGRAD else None,
        sources=sources,
        blocks=[block.struct for block in blocks],
        source_count=len(sources),
        block_count=len(blocks),
        in_width=conv.view.width,
        first_x=across.first,
        stride=across.stride * walk.pixels,
        passes=walk.passes,
        dilation=across.dilation,
        gap=walk.gap,
        advance=walk.advance,
        window=walk.window,
        column_bytes=column,
        group_bytes=group,
        depth=depth,
        lanes=lanes,
        lane_length=length,
        second_x=second_lane * across.stride,
        third_x=third_lane * across.stride,
        second_out=second_lane * conv.out_step,
        third_out=third_lane * conv.out_step,
        chunk=chunk,
        sums_offset=sums_offset,
        out_offset=conv.out_offset,
        out_step=conv.out_step * walk.pixels,
    )

    counts = tally("conv", part=1, chunk=chunks)
    patches = length
    if not paired:  # Those loops take two patches at a time.
        patches += (chunks - 1) * (chunk % 2) + (length - (chunks - 1) * chunk) % 2
    for block in blocks:
        counts += block.a_chunk * chunks + block.a_patch * patches
    if gathers:
        counts += _gather_tally(conv, walk, lanes, length, chunk, third_lane * across.stride, scatters)
    if walk is _WINOGRAD:
        counts += tally("transform", patch=length, byte=length * column)
    return Part(part, counts, sums_offset + sums * (chunk + 1), across.outputs * conv.filters.weights.size)


def _can_scatter(view: View, walk: _Walk, group_bytes: int) -> bool:
    """Whether ts_scatter_bytes serves. A scatter is slow for each byte, so it takes only few channels."""
    return walk.gap == 1 and all(
        part.pitch == part.channels <= 4 and 15 // part.channels * group_bytes + part.channels <= 256
        for part in view.parts
    )


def _gather_tally(
    conv: Convolution, walk: _Walk, lanes: int, length: int, chunk: int, third_x: int, scatters: bool
) -> Tally:
    """Follows `gather` of ts_conv.c, where each column at an edge is a run of its own."""
    across, last_x = conv.across, conv.view.width - 1 - third_x
    passes = list(product(range(0, length, chunk), range(walk.passes)))
    lengths: list[int] = []
    for done, number in passes:
        first = across.first + done * across.stride * walk.pixels + number * across.dilation
        count = (min(chunk, length - done) - 1) * walk.advance + walk.window
        inside = sum(0 <= first + at * walk.gap <= last_x for at in range(count))
        lengths += [1] * (count - inside) + [inside] * (inside > 0)
    columns, runs = sum(lengths), len(lengths)
    counts = tally("gather", passes=len(passes), run=runs)
    for part in conv.view.parts:
        if scatters:
            a_row = tally("scatter", call=runs, vector=sum(-(-n // (16 // part.channels)) for n in lengths))
        elif lanes == 1:
            vectors = part.channels // 16 and -(-part.channels // 16)
            masked = columns * (part.channels < 16)
            a_row = tally(
                "gather_bytes", call=runs, loop=runs * vectors, vector=columns * vectors, masked=masked
            )
        else:
            fours, two = divmod(len(packing.pair_order(part.channels)) // 2, 2)
            loops = fours + two > 2
            a_column = tally(
                f"gather{lanes}", column=1, four=fours, two=two, loop=loops, again=loops * fours // 2
            )
            a_row = a_column * columns + tally(f"gather{lanes}", call=runs)
        counts += a_row * conv.filters.weights.shape[1]
    return counts


def _sources(conv: Convolution, lanes: int) -> tuple[list[Struct], list[int]]:
    """A ts_conv_source for each kernel row of each part of the input, and its bytes in a column."""
    height = conv.filters.weights.shape[1]
    rows = [
        (conv.first_read + index * conv.reads_a_source + row, part)
        for index, part in enumerate(conv.view.parts)
        for row in range(height)
    ]
    sizes = [2 * lanes * len(packing.pair_order(p.channels)) if lanes > 1 else p.channels for _, p in rows]
    return [
        struct("ts_conv_source", read=read, channels=part.channels, pitch=part.pitch, offset=end - size)
        for (read, part), size, end in zip(rows, sizes, accumulate(sizes), strict=True)
    ], sizes
