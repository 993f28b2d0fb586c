"""A convolution's weights in the order of the inner loops. ts_kernels.h describes the layouts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from tinyseg.plan.layers import Function, Struct, struct
from tinyseg.plan.lower.scales import ANY, RECTIFIED, SIGNED, Filters, as_words, in_groups, records

# With the patches, a block's weights stay inside a 16 KiB data cache.
_BLOCK_BYTES = 8192
# The second channel of a mixed pair is summed times 256, and in the rectified form shifted 7 bits further.
_LARGEST_MIXED_SUM = 2**23 - 1
_LONGEST_MIXED_SHIFT = 16


@dataclass(frozen=True)
class Block:
    struct: Struct
    instructions: float
    """For one pixel of every lane."""
    needs_sums: bool


def pair_order(channels: int) -> list[int]:
    """The channels of a pixel as gathering pairs them. Those past the end are whatever follows."""
    fours = [first + c for first in range(0, channels - 2, 4) for c in (0, 2, 1, 3)]
    return fours + ([len(fours), len(fours) + 1] if len(fours) < channels else [])


def patch_weights(filters: Filters, sources: Sequence[slice], paired: bool) -> np.ndarray:
    """[channel, tap], with taps by column, then source, then row, then channel."""
    columns = []
    for channels in sources:
        weights = filters.weights[..., channels].transpose(0, 2, 1, 3)
        if paired:
            order = pair_order(weights.shape[3])
            weights = in_groups(weights, 4, axis=3).reshape(*weights.shape[:3], -1)[..., order]
        columns.append(weights.reshape(*weights.shape[:2], -1))
    return np.concatenate(columns, axis=2).reshape(len(filters), -1)


def pair_blocks(filters: Filters, taps: np.ndarray, lanes: int) -> Iterator[Block]:
    """An odd last channel shares its pair with the channel before it, which is simply written twice."""
    count = len(filters)
    firsts = np.minimum(np.arange(0, count, 2), max(count - 2, 0))
    pairs = np.stack([firsts, np.minimum(firsts + 1, count - 1)], axis=1)
    taps = in_groups(taps, 4, axis=1).reshape(count, -1)
    forms = filters.forms[pairs].max(axis=1)
    mixed = 256 * taps[pairs[:, 1]] + taps[firsts]
    can_mix = (forms != ANY) & (mixed.min(axis=1) >= -(2**15)) & (count > 1)
    can_mix &= np.abs(filters.sum_range).max(axis=0)[pairs[:, 1]] <= _LARGEST_MIXED_SUM
    forms[can_mix & (filters.scale.shift[pairs[:, 1]] > _LONGEST_MIXED_SHIFT)] = SIGNED
    per_block = max(_BLOCK_BYTES // (2 * taps.shape[1] + 32), 1)
    depth = taps.shape[1] // 4

    def kind(pair: int) -> tuple[bool, int, int, int]:
        return bool(can_mix[pair]), int(forms[pair]), pair // per_block, firsts[pair] % 2

    for (is_mixed, form, _, _), group in groupby(range(len(pairs)), kind):
        chosen = list(group)
        both = filters[pairs[chosen].ravel()]
        if is_mixed:
            name = f"ts_multiply_{'rectified' if form == RECTIFIED else 'signed'}{lanes}"
            weights = _mixed_records(both, mixed[chosen], form)
            cost = depth * (5.06 * lanes + 2.04) + 10 + lanes * (10 if form == RECTIFIED else 13)
        else:
            name, weights = "ts_multiply_plain", _plain_records(both, taps[pairs[chosen]], form)
            cost = depth * (5.06 * lanes + 5) + 30 + lanes * (50 if form == ANY else 26)
        channels = min(2 * len(chosen), count)
        block = _block(name, weights, int(firsts[chosen[0]]), channels, form)
        yield Block(block, cost * len(chosen) + 14, not is_mixed)


def _mixed_records(both: Filters, mixed: np.ndarray, form: int) -> np.ndarray:
    bias = both.folded_bias
    scales = np.stack([both.scale.multiplier, both.scale.addend(form, both.output_zero), both.scale.shift], 1)
    second = scales[1::2] * (1, 128, 1) + (0, 64, 7) if form == RECTIFIED else scales[1::2]
    return records(bias[::2], 256 * bias[1::2] + bias[::2], as_words(mixed, "<i2"), scales[::2], second)


def _plain_records(both: Filters, taps: np.ndarray, form: int) -> np.ndarray:
    spaced = both[np.arange(len(both)).reshape(-1, 2)[:, [0, 1, 0, 1]].ravel()]
    words = as_words(taps.transpose(0, 2, 1), "i1")
    return records(np.zeros((len(taps), 2), np.int64), words, spaced.quad_scales(form))


def byte_blocks(filters: Filters, taps: np.ndarray) -> Iterator[Block]:
    words = sixteens(taps)
    depth = words.shape[1] // 16
    forms = in_groups(filters.forms, 4).max(axis=1)
    per_block = max(_BLOCK_BYTES // (4 * words.shape[1] + 64), 1)
    for (form, _), group in groupby(range(len(words)), lambda quad: (int(forms[quad]), quad // per_block)):
        quads = list(group)
        some = filters[4 * quads[0] : 4 * quads[-1] + 4]
        block = _block(
            "ts_multiply_bytes", records(words[quads], some.quad_scales(form)), 4 * quads[0], len(some), form
        )
        yield Block(block, len(quads) * ((8 if depth == 1 else 7.1 * depth + 6) + 10 + 2 * form), True)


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
