"""How much each channel matters, in figures that can be compared across layers."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from types import UnionType

import torch
from torch import Tensor, nn

from tinyseg.train.batches import Batch
from tinyseg.train.lesson import Lesson

Convolution = nn.Conv2d | nn.ConvTranspose2d

Importance = Mapping[nn.Module, Tensor]
"""For some layers, a figure for each output channel."""


def gamma_importance(net: nn.Module) -> Importance:
    """Batch norm's scale, which sparsity training drives to zero where a channel is not needed."""
    return {layer: layer.weight.detach().abs().cpu() for layer in _layers(net, nn.BatchNorm2d)}


def l1_importance(net: nn.Module) -> Importance:
    """Each filter's L1 norm over its layer's mean, since batch norm makes a layer's scale arbitrary."""
    norms = {
        layer: _by_output(layer, layer.weight.detach().abs()).cpu() for layer in _layers(net, Convolution)
    }
    return {layer: each / each.mean() for layer, each in norms.items()}


def taylor_importance(lesson: Lesson, batches: Iterable[Batch]) -> Importance:
    """Molchanov et al., 2019: the squared first-order change in the loss if the channel were zero."""
    layers = [layer for layer in _layers(lesson.net, nn.BatchNorm2d | Convolution) if layer.bias is not None]
    totals = {layer: torch.zeros_like(layer.bias) for layer in layers}
    lesson.eval()
    for batch in batches:
        lesson.zero_grad()
        lesson(batch).backward()
        with torch.no_grad():
            for layer in (layer for layer in layers if layer.bias.grad is not None):
                by_weight = _by_output(layer, layer.weight * layer.weight.grad)
                totals[layer] += (by_weight + layer.bias * layer.bias.grad).square()
    lesson.zero_grad()
    return {layer: total.cpu() for layer, total in totals.items()}


def _by_output(layer: nn.Module, values: Tensor) -> Tensor:
    """Sums values that are shaped like the layer's weights."""
    if isinstance(layer, nn.ConvTranspose2d):
        values = values.unflatten(0, (layer.groups, -1)).transpose(1, 2).flatten(0, 1)
    return values.reshape(len(values), -1).sum(1)


def _layers(net: nn.Module, kinds: type | UnionType) -> list:
    return [layer for layer in net.modules() if isinstance(layer, kinds)]
