"""Structured pruning: whole channels go, so that tensors shrink on the device."""

from __future__ import annotations

import torch_pruning
from torch import Tensor, nn

from tinyseg.nets import UNet

_CHANNEL_MULTIPLE = 4
"""The kernels take four channels at a time."""


def prune_channels(net: UNet, example: Tensor, ratio: float) -> None:
    """Remove about `ratio` of each layer's channels, those with the least weight. The classes stay."""
    dependencies = torch_pruning.DependencyGraph().build_dependency(net.cpu().eval(), example_inputs=example)
    importance = torch_pruning.importance.GroupMagnitudeImportance(p=2)
    # Depthwise layers only follow their inputs. Torch-Pruning's own pruners also start from them, and
    # after a concatenation that takes the whole share from one of the two branches.
    layers = [m for m in net.modules() if isinstance(m, nn.Conv2d) and m.groups == 1 and m is not net.head]
    for layer, kept in [(layer, _channels_kept(layer.out_channels, ratio)) for layer in layers]:
        if layer.out_channels > kept:  # Layers whose outputs are added together shrink together.
            channels = list(range(layer.out_channels))
            group = dependencies.get_pruning_group(layer, torch_pruning.prune_conv_out_channels, channels)
            group.prune(importance(group).argsort()[:-kept].tolist())


def _channels_kept(channels: int, ratio: float) -> int:
    return _CHANNEL_MULTIPLE * max(1, round(channels * (1 - ratio) / _CHANNEL_MULTIPLE))
