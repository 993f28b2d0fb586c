"""A convolution's weights in the order of the inner loops. ts_kernels.h describes the layouts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from tinyseg.plan.costs import Tally, tally
from tinyseg.plan.layers import Function, Struct, struct
from tinyseg.plan.lower.scales import (
    ANY,
    FORM_NAMES,
    RECTIFIED,
    SIGNED,
    Filters,
    as_words,
    in_groups,
    records,
    store_tally,
)

# With the patches, a block's weights stay inside a 16 KiB data cache.
_BLOCK_BYTES = 8192
# The second channel of a mixed pair is summed times 256, and in the rectified form shifted 7 bits further.
_LARGEST_MIXED_SUM = 2**23 - 1
_LONGEST_MIXED_SHIFT = 16
# RUN and LOOP of ts_conv_helium.S, in sixteens of a patch.
_STRAIGHT_RUN, _LOOP = 9, 4


@dataclass(frozen=True)
class Block:
    struct: Struct
    a_patch: Tally
    """For one patch of every lane."""
    a_chunk: Tally
    needs_sums: bool


def pair_order(channels: int) -> list[int]:
    """The channels of a pixel as gathering pairs them. Those past the end are whatever follows."""
    fours = [first + c for first in range(0, channels - 2, 4) for c in (0, 2, 1, 3)]
    return fours + ([len(fours), len(fours) + 1] if len(fours) < channels else [])


def patch_weights(filters: Filters, sources: Sequence[slice], paired: bool) -> np.ndarray:
    """[channel, column, tap], with a column's taps by source, then row, then channel."""
    columns = []
    for channels in sources:
        weights = filters.weights[..., channels].transpose(0, 2, 1, 3)
        if paired:
            order = pair_order(weights.shape[3])
            weights = in_groups(weights, 4, axis=3).reshape(*weights.shape[:3], -1)[..., order]
        columns.append(weights.reshape(*weights.shape[:2], -1))
    return np.concatenate(columns, axis=2)


@dataclass(frozen=True, eq=False)
class _Run:
    """Consecutive pairs of channels that one inner loop serves."""

    channels: np.ndarray
    """[pair, 2]"""
    form: int
    is_mixed: bool

    def block(self, function: str, weights: np.ndarray, a_pair: Tally, a_chunk: Tally) -> Block:
        first, last = int(self.channels[0, 0]), int(self.channels[-1, 1])
        struct = _block(function, weights, first, last - first + 1, self.form)
        return Block(
            struct, a_pair * len(self.channels) + tally("block", patch=1), a_chunk, not self.is_mixed
        )


def _runs(filters: Filters, taps: np.ndarray, bytes_a_pair: int) -> Iterator[_Run]:
    """An odd last channel shares its pair with the channel before it, which is simply written twice."""
    count = len(filters)
    firsts = np.minimum(np.arange(0, count, 2), max(count - 2, 0))
    pairs = np.stack([firsts, np.minimum(firsts + 1, count - 1)], axis=1)
    forms = filters.forms[pairs].max(axis=1)
    can_mix = (forms != ANY) & (_mixed(taps[pairs]).min(axis=1) >= -(2**15)) & (count > 1)
    can_mix &= np.abs(filters.sum_range).max(axis=0)[pairs[:, 1]] <= _LARGEST_MIXED_SUM
    forms[can_mix & (filters.scale.shift[pairs[:, 1]] > _LONGEST_MIXED_SHIFT)] = SIGNED
    a_block = max(_BLOCK_BYTES // bytes_a_pair, 1)

    def kind(pair: int) -> tuple[int, bool, int, int]:
        return int(forms[pair]), bool(can_mix[pair]), pair // a_block, firsts[pair] % 2

    for (form, is_mixed, _, _), group in groupby(range(len(pairs)), kind):
        yield _Run(pairs[list(group)], form, is_mixed)


def _mixed(pairs: np.ndarray) -> np.ndarray:
    return 256 * pairs[:, 1] + pairs[:, 0]


def _mixed_scales(both: Filters, form: int) -> np.ndarray:
    scales = np.stack([both.scale.multiplier, both.scale.addend(form, both.output_zero), both.scale.shift], 1)
    second = scales[1::2] * (1, 128, 1) + (0, 64, 7) if form == RECTIFIED else scales[1::2]
    return np.column_stack([scales[::2], second])


def pair_blocks(filters: Filters, taps: np.ndarray, lanes: int) -> Iterator[Block]:
    taps = in_groups(taps, 4, axis=1).reshape(len(filters), -1)
    depth = taps.shape[1] // 4
    for run in _runs(filters, taps, 8 * depth + 32):
        both, pairs = filters[run.channels.ravel()], taps[run.channels]
        if run.is_mixed:
            bias = both.folded_bias.reshape(-1, 2)
            weights = records(
                bias[:, 0], _mixed(bias), as_words(_mixed(pairs), "<i2"), _mixed_scales(both, run.form)
            )
            name = f"ts_multiply_{FORM_NAMES[run.form]}{lanes}"
            a_pair = tally(
                f"mixed{lanes}", pair=1, four=depth, signed=run.form, again=max(depth - 2, 0) // 12
            )
            yield run.block(name, weights, a_pair, tally("block", mixed=1))
        else:
            stored = min(len(filters), 2)
            a_pair = tally(f"plain{lanes}", pair=1, four=depth) + tally(
                "store", **{FORM_NAMES[run.form]: stored * lanes}
            )
            a_chunk = (tally("block", plain=1) + store_tally(run.form, stored, 0) * lanes) * len(pairs)
            yield run.block("ts_multiply_plain", _plain_records(both, pairs, run.form), a_pair, a_chunk)


def winograd_blocks(filters: Filters, columns: np.ndarray, lanes: int) -> list[Block]:
    """Nothing unless every pair can be mixed, and twice any partial sum fits 32 bits."""
    columns = in_groups(columns, 4, axis=2).reshape(len(filters), 3, -1)
    depth = columns.shape[2] // 4
    runs = list(_runs(filters, columns.reshape(len(filters), -1), 48 * depth + 56))
    largest = np.abs(filters.sum_range).max() + 255 * np.abs(columns).sum(axis=(1, 2)).max()
    if largest >= 2**30 or not all(run.is_mixed for run in runs):
        return []
    blocks = []
    for run in runs:
        both = filters[run.channels.ravel()]
        left, middle, right = np.moveaxis(columns[run.channels], 2, 0)
        wide = (in_groups(left + sign * middle + right, 2, axis=2).transpose(0, 2, 1, 3) for sign in (1, -1))
        scales = _mixed_scales(both, run.form)
        weights = records(
            2 * both.folded_bias.reshape(-1, 2),
            *(as_words(each, "<i2") for each in wide),
            *(words for each in (right, left) for words in (as_words(_mixed(each), "<i2"), scales)),
        )
        name = f"ts_winograd_{FORM_NAMES[run.form]}{lanes}"
        a_pair = tally(f"winograd{lanes}", pair=1, four=depth, signed=run.form, again=(depth - 1) // 6)
        blocks.append(run.block(name, weights, a_pair, tally("block", winograd=1)))
    return blocks


def _plain_records(both: Filters, taps: np.ndarray, form: int) -> np.ndarray:
    spaced = both[np.arange(len(both)).reshape(-1, 2)[:, [0, 1, 0, 1]].ravel()]
    words = as_words(taps.transpose(0, 2, 1), "i1")
    return records(np.zeros((len(taps), 2), np.int64), words, spaced.quad_scales(form))


def byte_blocks(filters: Filters, taps: np.ndarray) -> Iterator[Block]:
    words = sixteens(taps)
    depth = words.shape[1] // 16
    forms = in_groups(filters.forms, 4).max(axis=1)
    per_block = max(_BLOCK_BYTES // (4 * words.shape[1] + 64), 1)
    loops = max(-(-(depth - _STRAIGHT_RUN) // _LOOP), 0)

    def kind(quad: int) -> tuple[int, int, int]:
        form = int(forms[quad])
        return form, 4 if form == ANY else min(len(filters) - 4 * quad, 4), quad // per_block

    for (form, together, _), group in groupby(range(len(words)), kind):
        quads = list(group)
        some, name = (
            filters[4 * quads[0] : 4 * quads[-1] + 4],
            FORM_NAMES[form] if together == 4 else f"last{together}",
        )
        used = words[quads].reshape(len(quads), depth, 4, 4)[:, :, :together].reshape(len(quads), -1)
        block = _block(
            f"ts_multiply_bytes_{name}", records(used, some.quad_scales(form)), 4 * quads[0], len(some), form
        )
        a_quad = tally(
            "bytes", sixteen=depth, product=depth * together, long=loops > 0, loop=loops, **{name: 1}
        )
        yield Block(block, a_quad * len(quads), tally("block", bytes=1, quad=len(quads)), False)


def sixteens(taps: np.ndarray) -> np.ndarray:
    """For each four channels, the words of [sixteen taps][channel][16] bytes."""
    return as_words(in_groups(in_groups(taps, 16, axis=1), 4).transpose(0, 2, 1, 3), "i1")


def _block(function: str, weights: np.ndarray, first: int, channels: int, form: int) -> Struct:
    return struct(
        "ts_conv_block",
        multiply=Function(function),
        weights=weights,
        first_channel=first,
        channels=channels,
        form=form,
    )
