"""Picking the images to calibrate on."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tinyseg.data.images import IGNORE

_GRID = 4
_IMAGES_AT_ONCE = 256


def choose_calibration(images: np.ndarray, masks: Sequence[np.ndarray] | None, count: int) -> np.ndarray:
    """Indices of uint8 NHWC images. Any first few of them are a good smaller choice.

    The darkest, the brightest, the flattest and the harshest come first, with the smallest and the largest
    target of each class. Then come, in turn, the image least like those chosen and one at random, which
    keeps the choice typical.
    """
    batches = (images[start : start + _IMAGES_AT_ONCE] for start in range(0, len(images), _IMAGES_AT_ONCE))
    means, deviations, looks = map(np.concatenate, zip(*map(_describe, batches), strict=True))
    traits = [means, deviations, *([] if masks is None else _class_areas(masks))]
    ends = [int(pick(trait)) for trait in traits for pick in (np.nanargmin, np.nanargmax)]
    chosen = list(dict.fromkeys(ends))[: -(-count // 2)]
    distances = np.min([np.square(looks - looks[index]).sum(1) for index in chosen], axis=0)
    shuffled = iter(np.random.default_rng(0).permutation(len(images)).tolist())
    while len(chosen) < min(count, len(images)):
        distances[chosen] = -1
        index = int(distances.argmax()) if len(chosen) % 2 else next(i for i in shuffled if distances[i] >= 0)
        chosen.append(index)
        distances = np.minimum(distances, np.square(looks - looks[index]).sum(1))
    return np.array(chosen)


def _describe(images: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    pixels = images[:, :: max(images.shape[1] // 32, 1), :: max(images.shape[2] // 32, 1)].astype(np.float32)
    return pixels.mean((1, 2, 3)), pixels.std((1, 2, 3)), _thumbnails(pixels)


def _class_areas(masks: Sequence[np.ndarray]) -> np.ndarray:
    """Classes x images: the share of the image, or NaN where the class is absent."""
    areas = np.array([np.bincount(mask.ravel(), minlength=IGNORE)[1:IGNORE] / mask.size for mask in masks]).T
    return np.where(areas, areas, np.nan)[areas.any(axis=1)]


def _thumbnails(pixels: np.ndarray) -> np.ndarray:
    for axis in (1, 2):
        bands = np.array_split(pixels, min(_GRID, pixels.shape[axis]), axis)
        pixels = np.stack([band.mean(axis) for band in bands], axis)
    return pixels.reshape(len(pixels), -1)
