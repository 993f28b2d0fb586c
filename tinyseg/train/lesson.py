"""A network with all that it learns from: one batch in, one loss out."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from tinyseg.nets.segmenter import Prediction
from tinyseg.recipe.model import Distil
from tinyseg.train.augment import follow
from tinyseg.train.batches import Batch
from tinyseg.train.device import run
from tinyseg.train.losses import hint_loss, label_loss, soft_loss

_SIDE_WEIGHT = 0.4


class Lesson(nn.Module):
    class_weights: Tensor

    def __init__(
        self,
        net: nn.Module,
        class_weights: Tensor,
        distil: Distil | None = None,
        hints: Sequence[tuple[int, int]] = (),
        sparsity: float = 0.0,
    ) -> None:
        """`distil` needs batches with a teacher's answers, and `hints` has the width of each of the network's
        deepest features and of the hint for it. `sparsity` weighs an L1 penalty on batch norm's scales."""
        super().__init__()
        self.net, self.distil, self.sparsity = net, distil, sparsity
        self.adapters = nn.ModuleList(nn.Conv2d(own, wanted, 1) for own, wanted in hints)
        self.register_buffer("class_weights", class_weights)

    def forward(self, batch: Batch, progress: float = 1.0) -> Tensor:
        """`progress` runs from 0 to 1 over a stage."""
        own = run(self.net, batch.images, with_sides=True)
        loss = label_loss(own.logits, batch.masks, self.class_weights)
        if self.distil:
            loss = self._with_teacher(loss, own, batch, self.distil, progress)
        coarse = batch.masks[:, ::2, ::2]
        for side in own.sides:
            loss = loss + _SIDE_WEIGHT / len(own.sides) * label_loss(side, coarse, self.class_weights)
        if self.sparsity:
            scales: list[Tensor] = [
                layer.weight for layer in self.net.modules() if isinstance(layer, nn.BatchNorm2d)
            ]
            loss = loss + self.sparsity * torch.cat(scales).abs().sum()
        return loss

    def _with_teacher(
        self, loss: Tensor, own: Prediction, batch: Batch, settings: Distil, progress: float
    ) -> Tensor:
        """The label `loss`, of which the teacher takes a growing share."""
        logits, *hints = batch.answers
        wanted, inside = follow(logits, batch.transforms, own.logits)
        soft = soft_loss(own.logits, wanted, settings.temperature, self.class_weights, inside)
        loss = loss.lerp(
            soft, settings.first_weight + (settings.last_weight - settings.first_weight) * progress
        )
        for adapter, features, hint in zip(self.adapters, own.features, hints, strict=False):
            wanted, inside = follow(hint, batch.transforms, features)
            loss = loss + settings.hints * hint_loss(adapter(features.float()), wanted, inside)
        return loss
