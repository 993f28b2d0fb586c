"""The terms that training minimises: the error against the labels, and against a teacher."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from tinyseg.data.images import IGNORE
from tinyseg.nets.blocks import resize

_RAREST_SHARE = 0.005


def usual_class_weights(masks: Sequence[np.ndarray], classes: int) -> Tensor:
    """Mean IoU counts a rare class as much as a common one. Dice, for one object, needs no such help."""
    if classes == 2:
        return torch.ones(2)
    counts = np.sum([np.bincount(mask[::4, ::4].ravel(), minlength=classes)[:classes] for mask in masks], 0)
    weights = np.maximum(counts / max(counts.sum(), 1), _RAREST_SHARE) ** -0.5
    return torch.tensor(weights / weights.mean(), dtype=torch.float32)


def label_loss(logits: Tensor, masks: Tensor, class_weights: Tensor) -> Tensor:
    """Cross-entropy plus soft Dice, which gives a small class the same weight as a large one."""
    counted = (masks != IGNORE)[:, None].float()
    truth = (masks[:, None] == torch.arange(logits.shape[1], device=masks.device)[:, None, None]).float()
    log_probabilities = resize(logits, truth).log_softmax(dim=1)
    areas = truth.sum((2, 3))
    errors = -(log_probabilities * truth).sum((2, 3))
    cross_entropy = (errors * class_weights).sum() / (areas * class_weights).sum().clamp(min=1)
    probabilities = log_probabilities.exp() * counted
    both, sizes = (probabilities * truth).sum((2, 3)), probabilities.sum((2, 3)) + areas
    if logits.shape[1] > 2:  # As the scores have it: by image for one object, and pooled for several.
        both, sizes = both.sum(0), sizes.sum(0)
    return cross_entropy + ((1 - (2 * both + 1) / (sizes + 1)) * class_weights).mean() / class_weights.mean()


def soft_loss(
    logits: Tensor, wanted: Tensor, temperature: float, class_weights: Tensor, counted: Tensor | float = 1
) -> Tensor:
    """KL divergence from the teacher's softened classes. A pixel weighs as the class that it seems to be.

    The usual factor is the temperature squared. With that, matching the teacher on easy pixels of common
    classes drowns the labels, and the student scores worse than with no teacher.
    """
    weights = (wanted.softmax(1) * class_weights[:, None, None]).sum(1) * counted
    given, softened = ((each / temperature).log_softmax(1) for each in (logits, wanted))
    divergences = (softened.exp() * (softened - given)).sum(1)
    return temperature * (divergences * weights).sum() / weights.sum().clamp(min=1e-6)


def hint_loss(features: Tensor, wanted: Tensor, counted: Tensor) -> Tensor:
    """The mean squared error, at the positions that count."""
    return ((features - wanted).square().mean(1) * counted).sum() / counted.sum().clamp(min=1)
