"""What training sees of any network: ours, a user's, or a Graph."""

from __future__ import annotations

from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from tinyseg.nets.blocks import resize

_LEAST_PROBABILITY = 1 / 512
"""Half an int8 step."""


@dataclass(frozen=True)
class Prediction:
    logits: Tensor
    """At whatever size the network computes them."""
    sides: list[Tensor] = field(default_factory=list)
    """The logits of deep supervision."""
    features: list[Tensor] = field(default_factory=list)
    """Inner tensors, for hints."""


class Segmenter(nn.Module):
    """Takes NCHW pixels from 0 to 1. Only `forward` is exported."""

    is_student = False

    def predict(self, images: Tensor, with_sides: bool = False) -> Prediction:
        raise NotImplementedError

    def forward(self, images: Tensor) -> Tensor:
        return resize(self.predict(images).logits, images)


def predict(net: nn.Module, images: Tensor, with_sides: bool = False) -> Prediction:
    """With two or more channels of float32 logits, whatever the network gives."""
    raw = net.predict(images, with_sides) if isinstance(net, Segmenter) else Prediction(net(images))
    return Prediction(_as_classes(raw.logits), [_as_classes(side) for side in raw.sides], raw.features)


def from_probabilities(scores: Tensor) -> Tensor:
    """Logits for the output of a sigmoid or a softmax."""
    chances = torch.cat([1 - scores, scores], 1) if scores.shape[1] == 1 else scores
    return (chances + _LEAST_PROBABILITY).log()


def _as_classes(logits: Tensor) -> Tensor:
    """A softmax over one channel is constant, so such a network gets a background logit of 0."""
    # Resizing and the losses are several times faster on planar float32 than on channels-last.
    logits = logits.float().contiguous()
    return torch.cat([torch.zeros_like(logits), logits], dim=1) if logits.shape[1] == 1 else logits
