"""Gates that scale a tensor by channel or by position. Each takes the tensor's channel count."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor, nn


class AnyWidth(nn.Module):
    """A gate whose weights suit any number of channels, so that pruning passes over it."""


def _bottleneck(channels: int) -> nn.Module:
    hidden = 4 * max(channels // 16, 1)
    return nn.Sequential(nn.Conv2d(channels, hidden, 1), nn.ReLU(), nn.Conv2d(hidden, channels, 1))


class SqueezeExcite(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.excite = _bottleneck(channels)

    def forward(self, features: Tensor) -> Tensor:
        return features * self.excite(features.mean((2, 3), keepdim=True)).sigmoid()


class Eca(AnyWidth):
    """Efficient channel attention: each channel's gate sees its own mean and its neighbours'."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        taps = 3 if channels < 128 else 5
        self.mix = nn.Conv2d(1, 1, (1, taps), padding=(0, taps // 2), bias=False)

    def forward(self, features: Tensor) -> Tensor:
        means = features.mean((2, 3), keepdim=True)
        return features * self.mix(means.reshape(len(means), 1, 1, -1)).reshape(means.shape).sigmoid()


class SpatialGate(AnyWidth):
    def __init__(self) -> None:
        super().__init__()
        self.mix = nn.Conv2d(2, 1, 7, padding=3)

    def forward(self, features: Tensor) -> Tensor:
        summary = torch.cat([features.mean(1, keepdim=True), features.amax(1, keepdim=True)], dim=1)
        return features * self.mix(summary).sigmoid()


class Cbam(nn.Module):
    """A gate by channel from means and maxima, then one by position."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.excite = _bottleneck(channels)
        self.spatial = SpatialGate()

    def forward(self, features: Tensor) -> Tensor:
        means, maxima = features.mean((2, 3), keepdim=True), features.amax((2, 3), keepdim=True)
        return self.spatial(features * (self.excite(means) + self.excite(maxima)).sigmoid())


ATTENTIONS: dict[str, Callable[[int], nn.Module]] = {
    "none": nn.Identity,
    "eca": Eca,
    "se": SqueezeExcite,
    "cbam": Cbam,
}
