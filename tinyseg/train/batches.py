"""The batches of an epoch: which images, and how each is augmented."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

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


class Batch(NamedTuple):
    images: Tensor
    masks: Tensor
    """Class ids, at half the images' size."""
    transforms: Tensor
    """How augmentation moved each image."""
    answers: tuple[Tensor, ...] = ()
    """The teacher's, for the images as they were before that."""

    def part(self, which: slice) -> Batch:
        answers = tuple(each[which] for each in self.answers)
        return Batch(self.images[which], self.masks[which], self.transforms[which], answers)


@dataclass(frozen=True)
class Batches:
    """An epoch depends on the seed and its number alone, however many processes share it."""

    labelled: Split
    unlabelled: np.ndarray | None
    """Images that only a teacher can label. They take at most half of a batch."""
    batch_size: int
    augment: Augment
    seed: int
    answers: tuple[np.ndarray, ...] = ()
    """A teacher's, for the labelled images and then the others."""

    @property
    def steps_per_epoch(self) -> int:
        return min(
            max(math.ceil(len(self.labelled.masks) / self.batch_size), _SHORTEST_EPOCH), _LONGEST_EPOCH
        )

    def epoch(self, number: int, device: torch.device) -> Iterator[Batch]:
        rng = np.random.default_rng([self.seed, number])
        count, extra = len(self.labelled.masks), 0 if self.unlabelled is None else len(self.unlabelled)
        spare = min(math.ceil(self.batch_size * extra / (count + extra)), self.batch_size // 2)
        # The last batch is filled from the first, since batch norm is unsteady on a small one.
        for chosen in np.resize(rng.permutation(count), (self.steps_per_epoch, self.batch_size - spare)):
            images, masks = self.labelled.images[chosen], np.stack([self.labelled.masks[i] for i in chosen])
            if spare and self.unlabelled is not None:
                others = rng.integers(extra, size=spare)
                images, chosen = (
                    np.concatenate([images, self.unlabelled[others]]),
                    np.r_[chosen, count + others],
                )
                masks = np.pad(masks, [(0, spare), (0, 0), (0, 0)], constant_values=IGNORE)
            labels, *answers = (
                torch.from_numpy(each).to(device, non_blocking=True)
                for each in (masks, *(answer[chosen] for answer in self.answers))
            )
            yield Batch(*augment(to_inputs(images, device), labels, self.augment, rng), tuple(answers))
