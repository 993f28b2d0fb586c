"""The inputs on which an import is compared with its source, and the size at which it is fixed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tinyseg.data.images import load_image
from tinyseg.errors import TinysegError
from tinyseg.graph.pixels import scale_pixels

_MOST_IMAGES = 2
_SCALINGS = ("unit", "0.45/0.225")
_FLOAT_ERROR = 1e-5


@dataclass(frozen=True)
class Request:
    """What the user says about a model, beside where it is."""

    size: tuple[int, int] | None = None
    """Height and width."""
    output: str | None = None
    images: tuple[Path, ...] = ()
    pixels: str | None = None

    def inputs(self, hwc: tuple[int, int, int]) -> np.ndarray:
        """Float NHWC: the images, or noise without any. An unknown scaling means two common ones."""
        if hwc[2] not in (1, 3) and self.images:
            raise TinysegError(
                f"The model takes {hwc[2]} channels, and images give 1 or 3. Export it for those."
            )
        pictures = [load_image(path, *hwc) for path in self.images[:_MOST_IMAGES]]
        images = np.stack(pictures) if pictures else noise_images(1, hwc)
        scalings = [self.pixels] if self.pixels and self.pixels != "none" else _SCALINGS
        return np.concatenate([scale_pixels(images, scaling) for scaling in scalings])


def nudged(inputs: np.ndarray) -> np.ndarray:
    """Changed by no more than float32's errors along a network's way."""
    return inputs * (1 + _FLOAT_ERROR * np.random.default_rng(0).standard_normal(inputs.shape, np.float32))


def noise_images(count: int, hwc: Sequence[int]) -> np.ndarray:
    return np.random.default_rng(0).integers(0, 256, (count, *hwc), np.uint8)
