"""The batches of an epoch: which images, and how each is augmented."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tinyseg.data import Split
from tinyseg.data.images import IGNORE
from tinyseg.recipe.model import Augment
from tinyseg.train.augment import augment

_SHORTEST_EPOCH = 10
"""Steps. A tiny data set is repeated, or saving and validating would take longer than training."""
_LONGEST_EPOCH = 500
_PIXELS_A_BATCH = 200_000


def to_inputs(images: np.ndarray, device: torch.device | None = None) -> Tensor:
    """uint8 NHWC to what every network takes: NCHW, from 0 to 1.

    Nothing else is normalised. Batch norm learns the mean and the deviation, and zero padding is then a
    black pixel in every channel, which is just what the int8 input's zero point pads with.
    """
    return torch.from_numpy(images).to(device, non_blocking=True).permute(0, 3, 1, 2) / 255


def usual_batch_size(height: int, width: int) -> int:
    """Fewer images where they are large: in the same time, more steps learn more than larger batches."""
    return min(max(2 * round(_PIXELS_A_BATCH / (2 * height * width)), 4), 8)


def stretch(images: Tensor, size: tuple[int, int]) -> Tensor:
    """As Pillow's bilinear resize does it."""
    same = images.shape[2:] == size
    return images if same else functional.interpolate(images, size, mode="bilinear", antialias=True)


@dataclass(frozen=True)
class Batches:
    """An epoch depends on the seed and its number alone, however many processes share it."""

    labelled: Split
    unlabelled: np.ndarray | None
    """Images that only a teacher can label. They take at most half of a batch."""
    batch_size: int
    augment: Augment
    seed: int

    @property
    def steps_per_epoch(self) -> int:
        return min(
            max(math.ceil(len(self.labelled.masks) / self.batch_size), _SHORTEST_EPOCH), _LONGEST_EPOCH
        )

    def epoch(self, number: int, device: torch.device) -> Iterator[tuple[Tensor, Tensor]]:
        """Images, and class ids at half their size."""
        rng = np.random.default_rng([self.seed, number])
        count, extra = len(self.labelled.masks), 0 if self.unlabelled is None else len(self.unlabelled)
        spare = min(math.ceil(self.batch_size * extra / (count + extra)), self.batch_size // 2)
        # The last batch is filled from the first, since batch norm is unsteady on a small one.
        for chosen in np.resize(rng.permutation(count), (self.steps_per_epoch, self.batch_size - spare)):
            images, masks = self.labelled.images[chosen], np.stack([self.labelled.masks[i] for i in chosen])
            if spare and self.unlabelled is not None:
                images = np.concatenate([images, self.unlabelled[rng.integers(extra, size=spare)]])
                masks = np.pad(masks, [(0, spare), (0, 0), (0, 0)], constant_values=IGNORE)
            labels = torch.from_numpy(masks).to(device, non_blocking=True)
            yield augment(to_inputs(images, device), labels, self.augment, rng)
