"""Choosing each activation's int8 range from real images, for the least harm to the output."""

from __future__ import annotations

import math

import numpy as np
import torch

from tinyseg.graph import Graph, Quantization, Tensor
from tinyseg.graph.ops import OPERATORS
from tinyseg.quantize.norms import norm_tensors
from tinyseg.quantize.probe import channel_extremes, float_module, probe, usual_peak
from tinyseg.quantize.ranges import Group, Ranges, range_groups, span

_BINS = 1024
_SHARES = np.geomspace(1.1, 0.125, 48)
"""The candidates for each end of a range, as shares of the extreme on that side."""
_NORM_HEADROOM = 1.2
"""What a norm measures is never clipped: that would shift its statistics out of their own ranges."""
READABLE = {
    "HARD_SWISH": (-3.0, math.inf),
    "RELU": (0.0, math.inf),
    "RSQRT": (0.0, math.inf),
    "LOGISTIC": (-6.25, 6.25),
    "TANH": (-3.2, 3.2),
}
"""Beyond these inputs, an operator's int8 result no longer changes."""


class _Evidence:
    """What a range would cost one group of tensors. See `probe` for the measure."""

    def __init__(self, low: float, high: float) -> None:
        self.low, self.high = low, high
        # The bins are even in the square root, and so finest near zero, where most values lie.
        self.width = (math.sqrt(-low) + math.sqrt(high)) / _BINS
        self.first = round(-math.sqrt(-low) / self.width)
        roots = (np.arange(_BINS + 1, dtype=np.float32) + self.first) * self.width
        self.centres = roots * np.abs(roots)
        self.pulls = np.zeros((0, _BINS + 1), np.float32)
        """Images x bins: the sum of the gradients of the values in each bin."""
        self.energy = 0.0
        """The sum of the squared gradients of the values that rounding can move."""

    def add(self, values: list[torch.Tensor], gradients: list[torch.Tensor]) -> None:
        pulls = values[0].new_zeros(len(values[0]), _BINS + 1)
        for each, gradient in zip(values, gradients, strict=True):
            signs = each.sign()
            bins = each.abs().sqrt_().mul_(signs).div_(self.width).add_(0.5 - self.first).clamp_(0, _BINS)
            pulls.scatter_add_(1, bins.long().flatten(1), gradient.flatten(1))
            self.energy += float(signs.mul_(gradient).square_().sum())
        self.pulls = np.concatenate([self.pulls, pulls.cpu().numpy()])

    def best_range(self, readable: tuple[float, float]) -> Quantization:
        """An end that the readers set is kept: the gradients beyond it are zero, and argue for nothing."""
        lows, highs = (end * (np.ones(1) if end in readable else _SHARES) for end in (self.low, self.high))
        low = self.low
        for _ in range(2):
            high = highs[self._costs(np.array([low]), highs).argmin()]
            low = lows[self._costs(lows, np.array([high])).argmin()]
        return span(float(low), float(high))

    def _costs(self, lows: np.ndarray, highs: np.ndarray) -> np.ndarray:
        """The mean of two estimates. One takes rounding for white noise, and is steady. The other applies
        it, and so sees the bias where values crowd around a point that the grid misses."""
        scales = ((highs - lows) / 255).astype(np.float32)
        least = np.rint(lows / scales).astype(np.float32)
        steps = np.clip(self.centres[:, None] / scales, least, least + 255)
        clipping, measured = (
            np.square(self.pulls @ (each * scales - self.centres[:, None])).sum(0)
            for each in (steps, np.rint(steps))
        )
        return (clipping + self.energy * scales**2 / 12 + measured) / 2


def calibrate(graph: Graph, images: torch.Tensor) -> Ranges:
    """Ranges for a float graph as it is, from NCHW images with pixels from 0 to 1."""
    groups, extremes = range_groups(graph), channel_extremes(graph, images)
    sources = {group: _sources(graph, group) for group in groups if not group.fixed}
    chosen = {group: group.fixed for group in groups if group.fixed}
    evidence, (measured, squares) = {}, norm_tensors(graph)
    for group, tensors in sources.items():
        seen, (least, most) = torch.cat([extremes[tensor] for tensor in tensors], 2), _readable(graph, group)
        low, high = -float(usual_peak(-seen[:, 0].amin(1))), float(usual_peak(seen[:, 1].amax(1)))
        if measured.intersection(group.tensors):
            chosen[group] = span(_NORM_HEADROOM * low, _NORM_HEADROOM * high)
        else:
            evidence[group] = _Evidence(min(max(low, least), 0), max(min(high, most), 1e-9))
    for values, gradients in probe(float_module(graph, images), images):
        # The squares serve only their mean, which must be right even where a later norm would hide its error.
        gradients |= {tensor: torch.ones_like(values[tensor]) for tensor in squares}
        for group, each in evidence.items():
            each.add([values[t] for t in sources[group]], [gradients[t] for t in sources[group]])
    chosen |= {group: each.best_range(_readable(graph, group)) for group, each in evidence.items()}
    return {tensor: chosen[group] for group in groups for tensor in group.tensors}


def _sources(graph: Graph, group: Group) -> list[Tensor]:
    """The tensors from which the others of the group are made."""
    return [t for t in group.tensors if OPERATORS[graph.producers[t].op].output_range != "shared"]


def _readable(graph: Graph, group: Group) -> tuple[float, float]:
    """The values that some reader of the group can tell apart."""
    if len(group.tensors) > 1 or graph.output in group.tensors:
        return -math.inf, math.inf
    ends = [READABLE.get(node.op, (-math.inf, math.inf)) for node in graph.consumers[group.tensors[0]]]
    return min(low for low, _ in ends), max(high for _, high in ends)
