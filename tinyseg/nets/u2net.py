"""U²-Net and U²-NetP (Qin et al., 2020): a U-Net whose stages are small U-Nets."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from tinyseg.nets.blocks import Rsu, halve, resize
from tinyseg.nets.segmenter import Prediction, Segmenter

_LEVELS = (6, 5, 4, 3, 3, 3)
_POOLING_STAGES = 4
# The middle and output channels of each stage, finest first.
_ENCODER = ((32, 64), (32, 128), (64, 256), (128, 512), (256, 512), (256, 512))
_DECODER = ((16, 64), (32, 64), (64, 128), (128, 256), (256, 512))
_SMALL = (16, 64)


class U2Net(Segmenter):
    """Every decoder stage has a side output, and the logits are a mix of them all."""

    def __init__(self, channels: int, classes: int, small: bool) -> None:
        super().__init__()
        down, up = ([_SMALL] * len(table) if small else table for table in (_ENCODER, _DECODER))

        def stage(level: int, inputs: int, middle: int, outputs: int) -> Rsu:
            return Rsu(inputs, outputs, 1, _LEVELS[level], middle, pools=level < _POOLING_STAGES)

        self.encoder, self.decoder = nn.ModuleList(), nn.ModuleList()
        for level, (middle, outputs) in enumerate(down):
            self.encoder.append(stage(level, channels, middle, outputs))
            channels = outputs
        self.sides = nn.ModuleList([nn.Conv2d(channels, classes, 3, padding=1)])
        for level, (middle, outputs) in reversed(list(enumerate(up))):
            self.decoder.append(stage(level, channels + down[level][1], middle, outputs))
            self.sides.append(nn.Conv2d(outputs, classes, 3, padding=1))
            channels = outputs
        self.fuse = nn.Conv2d(len(self.sides) * classes, classes, 1)

    def predict(self, images: Tensor, with_sides: bool = False) -> Prediction:
        skips: list[Tensor] = []
        for stage in self.encoder:
            skips.append(stage(halve(skips[-1]) if skips else images))
        features = [skips.pop()]
        for stage, skip in zip(self.decoder, reversed(skips), strict=True):
            features.append(stage(torch.cat([resize(features[-1], skip), skip], dim=1)))
        sides = [side(each) for side, each in zip(self.sides, features, strict=True)]
        fused = self.fuse(torch.cat([resize(side, images) for side in sides], dim=1))
        return Prediction(fused, sides if with_sides else [], features)
