"""Finding the images that must stay in one split: near-duplicates, and those that a pattern relates."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

import numpy as np

from tinyseg.data.survey import THUMBNAIL_SIDE
from tinyseg.errors import TinysegError

_LIKENESS = (0.9, 0.96, 0.99, 0.998)
"""Correlations of the thumbnails' gradients. A frame that has moved by 2% of its size passes the first."""
_LARGEST_SHARE = 0.8
_ROWS_AT_ONCE = 512


def near_duplicates(thumbnails: Sequence[str]) -> np.ndarray:
    """A group number for each image. A chain of frames, each like the next, is one group.

    A fixed camera makes all images alike. Then the test is tightened until there is something to divide.
    """
    pixels = np.frombuffer(bytes.fromhex("".join(thumbnails)), np.uint8).astype(np.float32)
    pixels = pixels.reshape(-1, THUMBNAIL_SIDE, THUMBNAIL_SIDE)
    edges = np.hstack([np.diff(pixels, axis=axis).reshape(len(pixels), -1) for axis in (1, 2)])
    edges /= np.maximum(np.linalg.norm(edges, axis=1, keepdims=True), 1)
    for likeness in _LIKENESS:
        groups = _chains(edges, likeness)
        sizes = np.unique(groups, return_counts=True)[1]
        if len(groups) < 3 or (len(sizes) >= 3 and sizes.max() <= _LARGEST_SHARE * len(groups)):
            break
    return groups


def join_by_pattern(groups: np.ndarray, names: Sequence[str], pattern: str) -> np.ndarray:
    """Also join the images in whose names the pattern, or its brackets, finds the same text."""
    groups, expression = groups.copy(), re.compile(pattern)
    members: dict[object, list[int]] = {}
    for index, name in enumerate(names):
        if found := expression.search(PurePosixPath(name).name) or expression.search(name):
            members.setdefault(found.groups() or found[0], []).append(index)
    if not members:
        raise TinysegError(
            f"`group = '{pattern}'` finds nothing in names such as {names[0]}. "
            "Give a regular expression for the part that related images share."
        )
    for indices in members.values():
        _join(groups, groups[indices])
    return groups


def _chains(edges: np.ndarray, likeness: float) -> np.ndarray:
    groups = np.arange(len(edges))
    for start in range(0, len(edges), _ROWS_AT_ONCE):
        alike = edges[start : start + _ROWS_AT_ONCE] @ edges[start:].T >= likeness
        for row in alike[np.count_nonzero(alike, axis=1) > 1]:
            _join(groups, groups[start:][row])
    return groups


def _join(groups: np.ndarray, numbers: np.ndarray) -> None:
    if (least := numbers.min()) != numbers.max():
        renumbered = np.arange(len(groups))
        renumbered[numbers] = least
        groups[:] = renumbered[groups]
