"""The resize along one axis: Pillow's bilinear filter, with integer weights."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Filter:
    """Output `n` is the sum of `weights[n, tap] * input[first[n] + tap]`."""

    first: np.ndarray
    weights: np.ndarray

    @property
    def taps(self) -> int:
        return self.weights.shape[1]

    @property
    def ends(self) -> np.ndarray:
        """For each output, the count of inputs after which it and those before it are complete."""
        return np.maximum.accumulate(self.first + self.taps - (self.weights[:, ::-1] > 0).argmax(axis=1))

    def weight(self, outputs: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """What each input adds to its output. Zero where there is no such output."""
        known = np.minimum(outputs, len(self.first) - 1)
        taps = inputs - self.first[known]
        is_inside = (known == outputs) & (taps >= 0) & (taps < self.taps)
        return np.where(is_inside, self.weights[known, np.clip(taps, 0, self.taps - 1)], 0)

    def apply(self, values: np.ndarray) -> np.ndarray:
        """Along the first of three axes."""
        total = np.zeros((len(self.first), *values.shape[1:]), np.uint32)
        for tap, weights in enumerate(self.weights.T.astype(np.uint32)):
            total += values[self.first + tap] * weights[:, None, None]
        return total


def triangle_filter(start: int, length: int, whole: int, outputs: int, bits: int, step: int = 1) -> Filter:
    """From `length` of the `whole` inputs. Each output's weights add up to exactly 2 ** bits.

    The triangle is as wide as two inputs or two outputs, whichever is wider, so shrinking does not alias.
    No tap lies outside the inputs, and both `first` and the count of taps are multiples of `step`.
    """
    # Lengths are in units of which an input has 2 * outputs and an output 2 * length, so all are whole.
    reach, centres = 2 * max(length, outputs), (2 * np.arange(outputs)[:, None] + 1) * length
    lowest = (centres - reach) // (2 * outputs)
    inputs = lowest + np.arange(reach // outputs + 2)
    heights = np.maximum(reach - np.abs((2 * inputs + 1) * outputs - centres), 0)
    running = np.cumsum(heights * (inputs >= 0) * (inputs < length), axis=1)
    # Rounding the running total, and not each weight, keeps the errors from adding up.
    rounded = ((running << bits + 1) // running[:, -1:] + 1) >> 1
    loose = Filter(start + lowest[:, 0], np.diff(rounded, prepend=0))

    first = (loose.first + (loose.weights > 0).argmax(axis=1)) // step * step
    taps = -(int((first - loose.ends).min()) // step) * step
    first = np.minimum(first, whole - taps)
    return Filter(first, loose.weight(np.arange(outputs)[:, None], first[:, None] + np.arange(taps)))
