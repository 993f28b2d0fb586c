"""The U-Net skeleton, and the teacher and student that fill it."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from tinyseg.nets.blocks import Residual, conv, separable


class Up(nn.Module):
    """One decoder stage. Channels are cut before enlarging, where that takes a quarter of the work."""

    def __init__(self, inputs: int, skip_channels: int, mix: nn.Module) -> None:
        super().__init__()
        self.reduce = conv(inputs, skip_channels, 1)
        self.mix = mix

    def forward(self, features: Tensor, skip: Tensor) -> Tensor:
        enlarged = functional.interpolate(self.reduce(features), scale_factor=2.0, mode="nearest")
        return self.mix(torch.cat([enlarged, skip], dim=1))


class UNet(nn.Module):
    """Each encoder stage halves the image and each decoder stage doubles it. A resize does the rest."""

    def __init__(self, encoder: Sequence[nn.Module], decoder: Sequence[Up], head: nn.Conv2d) -> None:
        super().__init__()
        self.encoder = nn.ModuleList(encoder)
        self.decoder = nn.ModuleList(decoder)
        self.head = head

    def forward(self, images: Tensor) -> Tensor:
        features, skips = images, []
        for stage in self.encoder:
            skips.append(features)
            features = stage(features)
        for stage in self.decoder:
            features = stage(features, skips.pop())
        # The resize and the losses are several times faster on planar float32 than on channels-last.
        logits = self.head(features).float().contiguous()
        return functional.interpolate(logits, scale_factor=2.0 ** len(skips), mode="bilinear")


def plain_unet(channels: int, classes: int, width: int) -> UNet:
    """The teacher: full 3x3 convolutions."""
    widths = [width, 2 * width, 4 * width, 6 * width]
    encoder = [conv(channels, width, stride=2)]
    for (inputs, outputs), depth in zip(pairwise(widths), (1, 1, 3), strict=True):
        blocks = (Residual(conv(outputs, outputs)) for _ in range(depth))
        encoder.append(nn.Sequential(conv(inputs, outputs, stride=2), *blocks))
    decoder = [Up(deep, skip, conv(2 * skip, skip)) for deep, skip in pairwise(reversed(widths))]
    return UNet(encoder, decoder, nn.Conv2d(width, classes, 1))


def mobile_unet(channels: int, classes: int, width: int, output_stride: int = 4) -> UNet:
    """The student: depthwise-separable convolutions after a plain stem.

    Only the deepest stage has residual blocks. An ADD is dear on a large tensor, and onnx2tf leaves its
    output in NCHW, which it can then get wrong at the concatenation of a skip.
    """
    widths = [width, 2 * width, 4 * width, 6 * width]
    encoder = [conv(channels, width, stride=2)]
    for inputs, outputs in pairwise(widths[:-1]):
        encoder.append(nn.Sequential(separable(inputs, outputs, stride=2), separable(outputs, outputs)))
    context = (Residual(separable(widths[-1], widths[-1])) for _ in range(3))
    encoder.append(nn.Sequential(separable(widths[-2], widths[-1], stride=2), *context))
    rising = [count for depth, count in enumerate(widths, 1) if 2**depth >= output_stride][::-1]
    decoder = [Up(deep, skip, separable(2 * skip, skip)) for deep, skip in pairwise(rising)]
    return UNet(encoder, decoder, nn.Conv2d(rising[-1], classes, 1))
