"""Masks that hold only the outlines of their objects: noticing them, and filling them."""

from __future__ import annotations

import numpy as np
from PIL import Image, ImageDraw

from tinyseg.data.distances import outline
from tinyseg.data.images import IGNORE

_LINE_WIDTH = 6
_AREA_TO_LINE = 2
_LOOSE_SHARE = 0.15


def is_outline(mask: np.ndarray) -> bool:
    """Some class is a thin line with the inside on one side and the outside on the other, unlike vessels."""
    for lines in (mask == value for value in np.unique(mask) if value not in (0, IGNORE)):
        if _is_thin(lines) and (inside := _enclosed(lines)).sum() > _AREA_TO_LINE * lines.sum():
            between = lines & _near(inside) & _near(~inside & ~lines)
            if between.sum() >= (1 - _LOOSE_SHARE) * lines.sum():
                return True
    return False


def fill_outlines(mask: np.ndarray) -> np.ndarray:
    """Each class's outlines, with what they enclose. A smaller class is drawn over a larger one."""
    regions = [(_filled(mask == value), value) for value in np.unique(mask) if value not in (0, IGNORE)]
    filled = mask.copy()
    for region, value in sorted(regions, key=lambda each: -each[0].sum()):
        filled[region & (mask != IGNORE)] = value
    return filled


def _filled(lines: np.ndarray) -> np.ndarray:
    """Lines that enclose nothing, as where the image's edge cuts them, are closed by their convex hull."""
    inside = _enclosed(lines)
    loose = lines & ~_near(inside)
    is_open = loose.sum() > _LOOSE_SHARE * lines.sum() and _is_thin(loose)
    return lines | inside | _hull(loose) if is_open else lines | inside


def _near(region: np.ndarray) -> np.ndarray:
    for _ in range(_LINE_WIDTH):
        wide = np.pad(region, 1)
        region = region | wide[:-2, 1:-1] | wide[2:, 1:-1] | wide[1:-1, :-2] | wide[1:-1, 2:]
    return region


def _is_thin(region: np.ndarray) -> bool:
    return bool(0 < region.sum() <= _LINE_WIDTH / 2 * outline(region).sum())


def _enclosed(lines: np.ndarray) -> np.ndarray:
    """What a flood from outside cannot reach. It runs along whole rows and columns in turn."""
    free = ~np.pad(lines, 1)
    across = np.cumsum(~free).reshape(free.shape)
    down = np.cumsum(~free.T).reshape(free.T.shape).T
    reached = free & (across == 0)
    count = 0
    while count != (count := int(reached.sum())):
        for runs in (down, across):
            wet = np.zeros(across[-1, -1] + 1, bool)
            wet[runs[reached]] = True
            reached = wet[runs] & free
    return (free & ~reached)[1:-1, 1:-1]


def _corners_cut_off(lines: np.ndarray) -> list[tuple[int, int]]:
    """A line that enters by one edge of the image and leaves by the next has the corner on its inside."""

    def is_crossed_once(edge: np.ndarray) -> bool:
        return np.count_nonzero(np.diff(edge, prepend=False) & edge) == 1

    columns = [x for x in (0, lines.shape[1] - 1) if is_crossed_once(lines[:, x])]
    return [(x, y) for y in (0, len(lines) - 1) if is_crossed_once(lines[y]) for x in columns]


def _hull(region: np.ndarray) -> np.ndarray:
    def half(points: list[tuple[int, int]]) -> list[tuple[int, int]]:
        chain: list[tuple[int, int]] = []
        for x, y in points:
            while len(chain) > 1:
                (ax, ay), (bx, by) = chain[-2:]
                if (bx - ax) * (y - ay) > (by - ay) * (x - ax):
                    break
                chain.pop()
            chain.append((x, y))
        return chain

    points = sorted([*((x, y) for x, y in np.argwhere(region.T).tolist()), *_corners_cut_off(region)])
    canvas = Image.new("1", (region.shape[1], region.shape[0]))
    ImageDraw.Draw(canvas).polygon(half(points) + half(points[::-1]), fill=1, outline=1)
    return np.asarray(canvas)
