"""Encoders: each gives its features at every halving of the image, finest first."""

from __future__ import annotations

import difflib
import logging
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from tinyseg.errors import TinysegError
from tinyseg.nets.blocks import Block, conv

_CONTEXT_BLOCKS = 3


class Encoder(nn.Module):
    is_pretrained = False
    channels: list[int]
    strides: list[int]


class BlockEncoder(Encoder):
    """A plain convolution, then stages of blocks. The deepest stage is longer, to see more of the image."""

    def __init__(
        self, inputs: int, widths: Sequence[int], block: Block, attention: Callable[[int], nn.Module]
    ) -> None:
        super().__init__()
        self.channels, self.strides = list(widths), [2 << level for level in range(len(widths))]
        self.stages = nn.ModuleList([conv(inputs, widths[0], 2)])
        for level, (narrow, wide) in enumerate(pairwise(widths), 2):
            more = (block(wide, wide, 1) for _ in range(_CONTEXT_BLOCKS if level == len(widths) else 1))
            self.stages.append(nn.Sequential(block(narrow, wide, 2), *more, attention(wide)))

    def forward(self, features: Tensor) -> list[Tensor]:
        return [features := stage(features) for stage in self.stages]


class TimmEncoder(Encoder):
    """Any of timm's models that gives a pyramid of features."""

    def __init__(self, name: str, inputs: int, pretrained: bool, **options: str) -> None:
        super().__init__()
        self.body = _create(name, pretrained, options)
        self.channels, self.strides = self.body.feature_info.channels(), self.body.feature_info.reduction()
        _take_raw_pixels(self.body, inputs)

    def forward(self, images: Tensor) -> list[Tensor]:
        features = self.body(images)
        is_nhwc = getattr(self.body, "output_fmt", None) == "NHWC"
        return [each.permute(0, 3, 1, 2) for each in features] if is_nhwc else features


def mobile_encoder(name: str, inputs: int, pretrained: bool, depth: int) -> Encoder:
    """A MobileNet or an EfficientNet, padded as TFLite pads, and cut after `depth` halvings."""
    encoder = TimmEncoder(name, inputs, pretrained, pad_type="same")
    del encoder.body.blocks[encoder.body.feature_info.get("stage", depth - 1) :]
    del encoder.channels[depth:], encoder.strides[depth:]
    return encoder


def _create(name: str, pretrained: bool, options: dict[str, Any]) -> Any:
    import timm

    if not timm.is_model(name):
        near = ", ".join(difflib.get_close_matches(name, timm.list_models(), 3, cutoff=0))
        raise TinysegError(f"timm has no model named '{name}'. It has {near}, among others.")
    # It warns that the classifier's weights go unused.
    logging.getLogger("timm.models._builder").setLevel(logging.ERROR)
    try:
        return timm.create_model(name, pretrained=pretrained, features_only=True, **options)
    except (OSError, RuntimeError) as error:
        raise TinysegError(
            f"Cannot load '{name}': {str(error).splitlines()[0]} Its weights come from Hugging Face, once. "
            'Without them, set `network = "unet"` under [teacher] and `encoder = "none"` under [student].'
        ) from error


@torch.no_grad()
def _take_raw_pixels(body: Any, inputs: int) -> None:
    """Fold the weights' own normalisation into the first layer, and add up its colours for grey images.

    The border then pads with black and not with the mean colour, which fine-tuning makes up for.
    """
    stem = next(layer for layer in body.modules() if isinstance(layer, nn.Conv2d))
    mean, deviation = (torch.tensor(body.pretrained_cfg[key]).view(-1, 1, 1) for key in ("mean", "std"))
    weights = stem.weight / deviation
    offsets = (weights * mean).sum((1, 2, 3))
    if stem.bias is not None:
        stem.bias -= offsets
    elif norm := next((layer for layer in body.modules() if isinstance(layer, nn.BatchNorm2d)), None):
        norm.get_buffer("running_mean").add_(offsets)
    stem.weight = nn.Parameter(weights if inputs == stem.in_channels else weights.sum(1, keepdim=True))
    stem.in_channels = inputs
