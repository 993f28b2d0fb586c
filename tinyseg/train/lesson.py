"""A network with all that it learns from: one batch in, one loss out."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from tinyseg.nets.blocks import resize
from tinyseg.nets.segmenter import Prediction
from tinyseg.recipe.model import Distil
from tinyseg.train.batches import stretch
from tinyseg.train.device import run
from tinyseg.train.losses import hint_loss, label_loss, soft_loss

_SIDE_WEIGHT = 0.4


@dataclass(frozen=True)
class Guide:
    """A teacher, which sees the same augmented images as its student, though perhaps larger."""

    teacher: Callable[[Tensor], Prediction]
    size: tuple[int, int]
    settings: Distil

    def mix(self, loss: Tensor, own: Prediction, images: Tensor, weights: Tensor, progress: float) -> Tensor:
        """The label `loss`, of which the teacher takes a growing share."""
        taught, settings = self.teacher(images), self.settings
        soft = soft_loss(own.logits, resize(taught.logits, own.logits), settings.temperature, weights)
        loss = loss.lerp(
            soft, settings.first_weight + (settings.last_weight - settings.first_weight) * progress
        )
        if settings.hints and own.features and taught.features:
            loss = loss + settings.hints * hint_loss(own.features, taught.features)
        return loss


class Lesson(nn.Module):
    class_weights: Tensor

    def __init__(
        self,
        net: nn.Module,
        size: tuple[int, int],
        class_weights: Tensor,
        guide: Guide | None = None,
        sparsity: float = 0.0,
    ) -> None:
        """`size` is the network's input. `sparsity` weighs an L1 penalty on batch norm's scales."""
        super().__init__()
        self.net, self.size, self.guide, self.sparsity = net, size, guide, sparsity
        self.register_buffer("class_weights", class_weights)

    def forward(self, images: Tensor, masks: Tensor, progress: float = 1.0) -> Tensor:
        """`progress` runs from 0 to 1 over a stage."""
        own = run(self.net, stretch(images, self.size), with_sides=True)
        loss = label_loss(own.logits, masks, self.class_weights)
        if self.guide:
            loss = self.guide.mix(loss, own, images, self.class_weights, progress)
        coarse = masks[:, ::2, ::2]
        for side in own.sides:
            loss = loss + _SIDE_WEIGHT / len(own.sides) * label_loss(side, coarse, self.class_weights)
        if self.sparsity:
            scales: list[Tensor] = [
                layer.weight for layer in self.net.modules() if isinstance(layer, nn.BatchNorm2d)
            ]
            loss = loss + self.sparsity * torch.cat(scales).abs().sum()
        return loss
