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
from tinyseg.train.losses import channel_wise_divergence, divergence, hint_loss, label_loss

_SIDE_WEIGHT = 0.4


@dataclass(frozen=True)
class Guide:
    """A teacher, which sees the same augmented images as its student, though perhaps larger."""

    teacher: Callable[[Tensor], Prediction]
    size: tuple[int, int]
    settings: Distil

    def losses(self, own: Prediction, images: Tensor) -> tuple[Tensor, Tensor]:
        """What takes the place of the label loss, and what is added to both."""
        taught, settings = self.teacher(images), self.settings
        wanted = resize(taught.logits, own.logits)
        soft = divergence(own.logits, wanted, settings.temperature)
        extra = torch.zeros_like(soft)
        if settings.channel_wise:
            extra = settings.channel_wise * channel_wise_divergence(own.logits, wanted, settings.temperature)
        if settings.hints and own.features and taught.features:
            extra = extra + settings.hints * hint_loss(own.features, taught.features)
        return soft, extra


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

    def forward(self, images: Tensor, masks: Tensor, progress: Tensor | float = 1.0) -> Tensor:
        """`progress` runs from 0 to 1 over a stage."""
        own = run(self.net, stretch(images, self.size), with_sides=True)
        loss = label_loss(own.logits, masks, self.class_weights)
        if self.guide:
            first, last = self.guide.settings.first_weight, self.guide.settings.last_weight
            weight = first + (last - first) * progress
            soft, extra = self.guide.losses(own, images)
            loss = (1 - weight) * loss + weight * soft + extra
        coarse = masks[:, ::2, ::2]
        for side in own.sides:
            loss = loss + _SIDE_WEIGHT / len(own.sides) * label_loss(side, coarse, self.class_weights)
        if self.sparsity:
            scales: list[Tensor] = [
                layer.weight for layer in self.net.modules() if isinstance(layer, nn.BatchNorm2d)
            ]
            loss = loss + self.sparsity * torch.cat(scales).abs().sum()
        return loss
