"""What training minimises: the error against the labels, and against a teacher."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from tinyseg.data.images import IGNORE

Loss = Callable[[Tensor, Tensor, Tensor], Tensor]
"""From a batch's logits, images and masks."""


def label_loss(logits: Tensor, images: Tensor, masks: Tensor) -> Tensor:
    """Cross-entropy plus soft Dice, which gives a small class the same weight as a large one."""
    counted = (masks != IGNORE)[:, None].float()
    truth = (masks[:, None] == torch.arange(logits.shape[1], device=masks.device)[:, None, None]).float()
    log_probabilities = logits.log_softmax(dim=1)
    cross_entropy = -(log_probabilities * truth).sum() / counted.sum().clamp(min=1)
    probabilities = log_probabilities.exp() * counted
    both, sizes = (probabilities * truth).sum((0, 2, 3)), (probabilities + truth).sum((0, 2, 3))
    return cross_entropy + 1 - ((2 * both + 1) / (sizes + 1)).mean()


@dataclass(frozen=True)
class Distillation:
    """The label loss, mixed with the KL divergence from a teacher that sees the same augmented images."""

    teacher: Callable[[Tensor], Tensor]
    temperature: float
    weight: float

    def __call__(self, logits: Tensor, images: Tensor, masks: Tensor) -> Tensor:
        wanted = (self.teacher(images) / self.temperature).log_softmax(dim=1)
        given = (logits / self.temperature).log_softmax(dim=1)
        divergence = (wanted.exp() * (wanted - given)).sum(dim=1).mean() * self.temperature**2
        return (1 - self.weight) * label_loss(logits, images, masks) + self.weight * divergence
