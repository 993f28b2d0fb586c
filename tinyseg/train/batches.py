"""Augmented batches. Whole batches are warped at once, so no loader processes compete for the cores."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tinyseg.data import Split

_ROTATION = math.radians(10)
_ZOOM = 1.2
_STRETCH = 1.1
_SHIFT = 0.06
_GAIN = 1.3
_GAMMA = 1.4
_SHORTEST_EPOCH = 10
"""Steps. A tiny data set is repeated, or saving and validating would take longer than training."""


def to_inputs(images: np.ndarray) -> Tensor:
    """uint8 NHWC to what every network takes: NCHW, from 0 to 1.

    Nothing else is normalised. Batch norm learns the mean and the deviation, and zero padding is then a
    black pixel in every channel, which is just what the int8 input's zero point pads with.
    """
    return torch.from_numpy(images).permute(0, 3, 1, 2) / 255


class Batches:
    """A training split, shuffled and augmented. An epoch depends on the seed and its number alone."""

    def __init__(self, split: Split, batch_size: int, flip: str, seed: int) -> None:
        self.images, self.masks = split.images, np.stack(split.masks)
        self.batch_size, self.flip, self.seed = batch_size, flip, seed
        self.steps_per_epoch = max(math.ceil(len(self.images) / batch_size), _SHORTEST_EPOCH)

    def epoch(self, number: int, device: torch.device) -> Iterator[tuple[Tensor, Tensor]]:
        rng = np.random.default_rng([self.seed, number])
        # The last batch is filled from the first, since batch norm is unsteady on a small one.
        for chosen in np.resize(rng.permutation(len(self.images)), (self.steps_per_epoch, self.batch_size)):
            images, masks = to_inputs(self.images[chosen]), torch.from_numpy(self.masks[chosen])
            images, masks = _warp(images.to(device), masks.to(device), self._transforms(rng).to(device))
            yield _expose(images, rng), masks

    def _transforms(self, rng: np.random.Generator) -> Tensor:
        """For each image, the affine map from output to input, on coordinates from -1 to 1."""
        _, height, width, _ = self.images.shape
        angle, zoom, stretch, right, down = rng.uniform(-1, 1, (5, self.batch_size))
        cos, sin = np.cos(_ROTATION * angle), np.sin(_ROTATION * angle)
        mirror_x, mirror_y = rng.choice([-1, 1], (2, self.batch_size))
        x = _ZOOM**zoom * _STRETCH**stretch * (mirror_x if self.flip != "none" else 1)
        y = _ZOOM**zoom / _STRETCH**stretch * (mirror_y if self.flip == "both" else 1)
        rows = [
            [x * cos, -y * sin * height / width, 2 * _SHIFT * right],
            [x * sin * width / height, y * cos, 2 * _SHIFT * down],
        ]
        return torch.from_numpy(np.array(rows, np.float32)).permute(2, 0, 1)


def _warp(images: Tensor, masks: Tensor, transforms: Tensor) -> tuple[Tensor, Tensor]:
    """What comes from outside the image is black, and ignored."""
    grid = functional.affine_grid(transforms, list(images.shape), align_corners=False)
    images = functional.grid_sample(images, grid, align_corners=False)
    # uint8 wraps, so adding 1 makes the ignored value 0, which is what sampling pads with.
    shifted = functional.grid_sample((masks[:, None] + 1).float(), grid, "nearest", align_corners=False)
    return images, (shifted[:, 0].byte() - 1).long()


def _expose(images: Tensor, rng: np.random.Generator) -> Tensor:
    gain, gamma = torch.from_numpy(rng.uniform(-1, 1, (2, len(images), 1, 1, 1))).to(images)
    return (_GAIN**gain * images ** (_GAMMA**gamma)).clamp_(0, 1)
