"""Every score that tinyseg prints, in training or after, is computed here. See docs/scores.md."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from tinyseg.data.distances import surface_distances
from tinyseg.data.images import IGNORE, resize_mask

_BETA_SQUARED = 0.3
"""The F-measure of salient object detection, which puts precision first. At 1 it would be Dice."""


@dataclass(frozen=True)
class Scores:
    """Percentages, but for counts and distances. pydantic's TypeAdapter takes it to JSON and back."""

    dice: float
    """The Dice of the foreground classes in each image, averaged over the images."""
    mean_iou: float
    iou: tuple[float | None, ...]
    """By class, from one confusion matrix. None for a class in neither the truth nor the masks."""
    images: int
    f_measure: float = 0.0
    """Averaged as `dice` is."""
    class_dice: tuple[float | None, ...] = ()
    """By class, averaged over the images whose truth or mask has the class."""
    empty_images: int = 0
    """Images whose truth is all background."""
    false_alarms: float | None = None
    """The share of the empty images in which the mask has any foreground."""
    hd95: float | None = None
    """In pixels of the truth. None unless it was asked for and some image has foreground."""
    surface_distance: float | None = None

    @property
    def metric(self) -> str:
        """The name of the score by which models are compared."""
        return "Dice" if len(self.iou) == 2 else "mIoU"

    @property
    def score(self) -> float:
        return self.dice if self.metric == "Dice" else self.mean_iou


def score_masks(
    masks: Iterable[np.ndarray], truths: Iterable[np.ndarray], classes: int, distances: bool = False
) -> Scores:
    """Compare each mask with its truth, at the truth's size. `distances` take a few times longer."""
    counts, gaps = [], []
    for mask, truth in zip(masks, truths, strict=True):
        mask = resize_mask(mask, *truth.shape)
        confusion = _confusion(mask, truth, classes)
        counts.append(np.stack([confusion.diagonal(), confusion.sum(1), confusion.sum(0)]))
        if distances and len(present := 1 + np.flatnonzero((confusion.sum(0) + confusion.sum(1))[1:])):
            mask = np.where(truth == IGNORE, truth, mask)
            gaps.append(np.mean([surface_distances(mask == each, truth == each) for each in present], axis=0))
    both, true, found = np.stack(counts, axis=1)
    iou = _percentages(both.sum(0), (true + found - both).sum(0))
    seen = true + found > 0
    dice = 2 * both / np.maximum(true + found, 1)
    f_measure = (1 + _BETA_SQUARED) * both / np.maximum(_BETA_SQUARED * true + found, _BETA_SQUARED)
    empty = (true[:, 0] > 0) & ~true[:, 1:].any(axis=1)
    hd95, surface_distance = np.mean(gaps, axis=0).tolist() if gaps else (None, None)
    return Scores(
        dice=_foreground_mean(dice, seen),
        mean_iou=float(np.mean([value for value in iou if value is not None] or 0)),
        iou=iou,
        images=len(counts),
        f_measure=_foreground_mean(f_measure, seen),
        class_dice=_percentages(dice.sum(0), seen.sum(0)),
        empty_images=int(empty.sum()),
        false_alarms=100 * float(found[empty, 1:].any(axis=1).mean()) if empty.any() else None,
        hd95=hd95,
        surface_distance=surface_distance,
    )


def is_empty(truth: np.ndarray) -> bool:
    """It has background, and nothing else that counts."""
    return truth.min() == 0 and not truth[truth != IGNORE].any()


def agreement(masks: Iterable[np.ndarray], others: Iterable[np.ndarray]) -> float:
    """The percentage of pixels to which two models give the same class."""
    return 100 * float(np.mean([np.mean(mask == other) for mask, other in zip(masks, others, strict=True)]))


def _confusion(mask: np.ndarray, truth: np.ndarray, classes: int) -> np.ndarray:
    """A row for each true class. The row of ignored pixels is counted too, and cut off."""
    cells = truth.astype(np.uint16) * np.uint16(classes) + mask
    return np.bincount(cells.ravel(), minlength=classes**2)[: classes**2].reshape(classes, classes)


def _percentages(parts: np.ndarray, wholes: np.ndarray) -> tuple[float | None, ...]:
    pairs = zip(parts.tolist(), wholes.tolist(), strict=True)
    return tuple(100 * part / whole if whole else None for part, whole in pairs)


def _foreground_mean(values: np.ndarray, seen: np.ndarray) -> float:
    """Over the classes seen in each image, then over the images. One rightly found empty scores 1."""
    counts = seen[:, 1:].sum(axis=1)
    return 100 * float(np.where(counts, values[:, 1:].sum(axis=1) / np.maximum(counts, 1), 1).mean())
