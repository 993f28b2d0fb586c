"""Distances between the outlines of two regions, in NumPy alone: the core install has no SciPy."""

from __future__ import annotations

import math

import numpy as np

_CELLS_AT_ONCE = 1 << 20


def outline(region: np.ndarray) -> np.ndarray:
    """The pixels of a boolean region that have a side on another region, or on the image's edge."""
    padded = np.pad(region, 1)
    return region & ~(padded[:-2, 1:-1] & padded[2:, 1:-1] & padded[1:-1, :-2] & padded[1:-1, 2:])


def surface_distances(first: np.ndarray, second: np.ndarray) -> tuple[float, float]:
    """HD95 and the average symmetric surface distance. An empty region is a whole diagonal away."""
    if not (first.any() and second.any()):
        return (math.hypot(*first.shape),) * 2
    either = first | second
    rows, columns = (np.flatnonzero(either.any(axis=axis)) for axis in (1, 0))
    box = np.s_[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    first, second = outline(first[box]), outline(second[box])
    distances = np.concatenate([_to_nearest(first, second), _to_nearest(second, first)])
    return float(np.percentile(distances, 95)), float(distances.mean())


def _to_nearest(sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Exact, in two passes: to the nearest target in each column, then the best column for each source."""
    columns = np.flatnonzero(targets.any(axis=0)).astype(np.int32)
    targets, height = targets[:, columns], len(targets)
    rows = np.arange(height, dtype=np.int32)[:, None]
    above = np.maximum.accumulate(np.where(targets, rows, -height), axis=0)
    below = np.minimum.accumulate(np.where(targets, rows, 2 * height)[::-1], axis=0)[::-1]
    vertical = np.minimum(rows - above, below - rows) ** 2
    points = np.argwhere(sources).astype(np.int32)
    batches = np.array_split(points, math.ceil(len(points) * len(columns) / _CELLS_AT_ONCE))
    squares = [(vertical[batch[:, 0]] + (batch[:, 1:] - columns) ** 2).min(axis=1) for batch in batches]
    return np.sqrt(np.concatenate(squares))
