"""The U-Net skeleton that every student, and every teacher but U²-Net, fills."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from tinyseg.nets.attention import ATTENTIONS, SqueezeExcite
from tinyseg.nets.blocks import BLOCKS, pointwise, resize
from tinyseg.nets.encoders import Encoder
from tinyseg.nets.segmenter import Prediction, Segmenter
from tinyseg.recipe.model import Architecture


class Up(nn.Module):
    """One decoder stage. Channels are cut before enlarging, where that takes a quarter of the work."""

    def __init__(self, inputs: int, skip_channels: int, outputs: int, parts: Architecture) -> None:
        super().__init__()
        self.adds = parts.skips == "add"
        self.reduce = pointwise(inputs, outputs)
        self.gate = SqueezeExcite(skip_channels) if parts.skip_gates else nn.Identity()
        self.match = pointwise(skip_channels, outputs) if self.adds else nn.Identity()
        self.mix = BLOCKS[parts.block](outputs if self.adds else outputs + skip_channels, outputs, 1)
        self.attention = ATTENTIONS[parts.attention](outputs)

    def forward(self, features: Tensor, skip: Tensor) -> Tensor:
        enlarged, skip = resize(self.reduce(features), skip, "nearest"), self.match(self.gate(skip))
        joined = enlarged + skip if self.adds else torch.cat([enlarged, skip], dim=1)
        return self.attention(self.mix(joined))


class UNet(Segmenter):
    """The decoder climbs to the output stride, with `widths` channels at each of the encoder's levels."""

    def __init__(self, encoder: Encoder, widths: Sequence[int], classes: int, parts: Architecture) -> None:
        super().__init__()
        self.encoder = encoder
        self.decoder, self.sides = nn.ModuleList(), nn.ModuleList()
        channels = encoder.channels[-1]
        for level in reversed(range(len(encoder.channels) - 1)):
            if encoder.strides[level] < parts.output_stride:
                break
            if parts.deep_supervision:
                self.sides.append(nn.Conv2d(channels, classes, 1))
            self.decoder.append(Up(channels, encoder.channels[level], widths[level], parts))
            channels = widths[level]
        self.head = nn.Conv2d(channels, classes, 1)

    def predict(self, images: Tensor, with_sides: bool = False) -> Prediction:
        *skips, deepest = self.encoder(images)
        features = [deepest]
        for stage in self.decoder:
            features.append(stage(features[-1], skips.pop()))
        sides = [side(each) for side, each in zip(self.sides if with_sides else (), features, strict=False)]
        return Prediction(self.head(features[-1]), sides, features)
