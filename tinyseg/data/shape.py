"""What the images and masks say about a model's input: its channels, and the sizes worth trying."""

from __future__ import annotations

import math
from typing import Literal

import numpy as np

from tinyseg.data.dataset import Dataset, Split
from tinyseg.data.images import IGNORE, is_grey, resize_mask
from tinyseg.data.scores import score_masks

_IMAGES_TO_INSPECT = 64
_JPEG_COLOUR_NOISE = 8
_GOOD_ENOUGH = 98.0
"""A student draws about as finely as a mask of half its input's size. Once that scores this, it will do."""
_MOST_ENLARGEMENT = 2
"""In area. Small images gain from being enlarged, since the student's first layers shrink them so fast."""
_LEAST_PIXELS = 112 * 112
"""The networks need about this many to see shapes, however simple the masks."""
_MOST_PIXELS = 256 * 336
"""More takes hours to train on a CPU, and seconds to run on a microcontroller."""


def inspect(dataset: Dataset) -> Split:
    """Some training examples, with the images as colour thumbnails. A camera limits the masks' detail."""
    examples = dataset.load("train", 64, 64, 3, most=_IMAGES_TO_INSPECT)
    if not dataset.camera:
        return examples
    _, _, width, height = dataset.camera.window
    return Split(examples.images, [resize_mask(mask, height, width) for mask in examples.masks])


def suggest_channels(examples: Split) -> Literal[1, 3]:
    return 1 if is_grey(examples.images, _JPEG_COLOUR_NOISE) else 3


def useful_sizes(examples: Split, classes: int, step: int) -> list[tuple[int, int]]:
    """Heights and widths of the masks' usual aspect, up to the first that holds their detail."""
    shapes = np.array([mask.shape for mask in examples.masks])
    aspect = math.exp(np.log(shapes[:, 1] / shapes[:, 0]).mean())
    most = min(_MOST_ENLARGEMENT * float(np.median(shapes.prod(axis=1))), _MOST_PIXELS)
    sizes: list[tuple[int, int]] = []
    for longer in range(2 * step, 2048, step):
        shorter = step * max(round(longer / max(aspect, 1 / aspect) / step), 2)
        sizes.append((shorter, longer) if aspect > 1 else (longer, shorter))
        pixels = shorter * longer
        if pixels >= most or (pixels >= _LEAST_PIXELS and _holds_detail(examples, sizes[-1], classes)):
            break
    return sizes


def has_plain_shapes(examples: Split, classes: int) -> bool:
    """Whether the smallest useful input already holds the masks' detail."""
    return _holds_detail(examples, (math.isqrt(_LEAST_PIXELS),) * 2, classes)


def _holds_detail(examples: Split, size: tuple[int, int], classes: int) -> bool:
    shrunk = (
        resize_mask(np.where(mask == IGNORE, 0, mask), size[0] // 2, size[1] // 2) for mask in examples.masks
    )
    return score_masks(shrunk, examples.masks, classes).score >= _GOOD_ENOUGH
