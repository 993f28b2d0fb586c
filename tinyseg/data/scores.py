"""Dice and IoU. Every score that tinyseg prints, in training or after, is computed here."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from tinyseg.data.images import IGNORE, resize_mask


@dataclass(frozen=True)
class Scores:
    """Percentages."""

    dice: float
    """The Dice of the foreground classes in each image, averaged over the images."""
    mean_iou: float
    iou: tuple[float | None, ...]
    """By class, from one confusion matrix. None for a class in neither the truth nor the masks."""
    images: int

    @property
    def metric(self) -> str:
        """The name of the score by which models are compared."""
        return "Dice" if len(self.iou) == 2 else "mIoU"

    @property
    def score(self) -> float:
        return self.dice if self.metric == "Dice" else self.mean_iou


def score_masks(masks: Iterable[np.ndarray], truths: Iterable[np.ndarray], classes: int) -> Scores:
    """Compare each mask with its truth, at the truth's size."""
    confusions = np.stack([_confusion(*pair, classes) for pair in zip(masks, truths, strict=True)])
    both = np.diagonal(confusions, axis1=1, axis2=2)
    sizes = confusions.sum(axis=1) + confusions.sum(axis=2)
    dice = np.mean([_foreground_dice(*image) for image in zip(both, sizes, strict=True)])
    overlaps = zip(both.sum(axis=0).tolist(), (sizes - both).sum(axis=0).tolist(), strict=True)
    iou = tuple(100 * common / union if union else None for common, union in overlaps)
    present = [value for value in iou if value is not None]
    return Scores(100 * float(dice), sum(present) / max(len(present), 1), iou, len(confusions))


def _confusion(mask: np.ndarray, truth: np.ndarray, classes: int) -> np.ndarray:
    cells = truth.astype(np.intp) * classes + resize_mask(mask, *truth.shape)
    return np.bincount(cells[truth != IGNORE], minlength=classes**2).reshape(classes, classes)


def _foreground_dice(both: np.ndarray, sizes: np.ndarray) -> float:
    """An image that is rightly found empty scores 1."""
    present = 1 + np.flatnonzero(sizes[1:])
    return float(np.mean(2 * both[present] / sizes[present])) if len(present) else 1.0
