"""Choosing a model's input shape from the images that it will see."""

from __future__ import annotations

import math

import numpy as np

from tinyseg.data.dataset import Dataset
from tinyseg.data.images import is_grey, load_image, open_image

SIZE_STEP = 16
"""The networks halve the image four times, so its sides are multiples of this."""

_PIXELS = 120 * 120
_IMAGES_TO_INSPECT = 64
_JPEG_COLOUR_NOISE = 8


def suggest_shape(dataset: Dataset) -> tuple[int, int, int]:
    """Height, width and channels: the images' usual aspect, at a size that a microcontroller can hold."""
    pairs = dataset.pairs("train")
    paths = [pair.image for pair in pairs[:: math.ceil(len(pairs) / _IMAGES_TO_INSPECT)]]
    width, height = np.median([open_image(path).size for path in paths], axis=0)
    shrink = min(1.0, math.sqrt(_PIXELS / (height * width)))
    height, width = (SIZE_STEP * max(2, round(side * shrink / SIZE_STEP)) for side in (height, width))
    grey = all(is_grey(load_image(path, height, width, 3), _JPEG_COLOUR_NOISE) for path in paths)
    return height, width, 1 if grey else 3
