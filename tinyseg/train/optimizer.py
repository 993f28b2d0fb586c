"""AdamW, with Muon for a student's dense filters: it learns more in the few steps that a CPU allows."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

_WARM_UP_SHARE = 0.05
# Shares of the learning rate. More would wash out what a pretrained part knows.
_PRETRAINED_SHARE = 0.1
_MUON_SHARE = 0.8
_PRETRAINED_MUON_SHARE = 0.4
_MOMENTUM = 0.9
_ADAM_STEP = 0.2
"""The usual root mean square of Adam's steps, which Muon's are scaled to."""
_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)


@dataclass(frozen=True)
class Schedule:
    steps: int
    learning_rate: float
    weight_decay: float = 0.05

    def rate(self, step: int) -> float:
        """A linear warm-up, then half a cosine down to zero."""
        warm_up = min(1.0, (step + 1) / (_WARM_UP_SHARE * self.steps))
        return self.learning_rate * warm_up * (1 + math.cos(math.pi * step / self.steps)) / 2


class Muon(torch.optim.Optimizer):
    """Jordan et al., 2024. PyTorch's own takes no filters, and needs bfloat16, which most CPUs emulate."""

    def __init__(self, groups: list[dict[str, Any]]) -> None:
        super().__init__(groups, {})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for filters in (each for each in group["params"] if each.grad is not None):
                momentum = self.state[filters].setdefault("momentum", torch.zeros_like(filters))
                ahead = filters.grad.lerp(momentum.lerp_(filters.grad, 1 - _MOMENTUM), _MOMENTUM)
                change = _orthogonal(ahead.flatten(1))
                filters.mul_(1 - group["lr"] * group["weight_decay"])
                size = group["lr"] * _ADAM_STEP * math.sqrt(max(change.shape))
                filters.sub_(change.reshape(filters.shape), alpha=size)


def make_optimizers(net: nn.Module, schedule: Schedule) -> list[torch.optim.Optimizer]:
    """Each group has a `share` of the learning rate. Biases and batch norm do not decay."""
    pretrained = {each for part in _marked(net, "is_pretrained") for each in part.parameters()}
    # Muon's cost grows with the cube of a layer's width, and only our own students are sure to be narrow.
    layers = (layer for part in _marked(net, "is_student") for layer in part.modules())
    dense = {layer.weight for layer in layers if _is_inner_and_dense(layer)}
    groups: dict[tuple[bool, bool, bool], list[nn.Parameter]] = defaultdict(list)
    for each in net.parameters():
        groups[each in dense, each in pretrained, each.ndim > 1].append(each)

    def settings(is_muon: bool, *shares: float) -> list[dict[str, Any]]:
        return [
            {"params": each, "share": shares[is_pretrained], "weight_decay": schedule.weight_decay * decays}
            for (is_dense, is_pretrained, decays), each in groups.items()
            if is_dense == is_muon
        ]

    adam = torch.optim.AdamW(settings(False, 1.0, _PRETRAINED_SHARE), fused=True)
    return [adam, Muon(settings(True, _MUON_SHARE, _PRETRAINED_MUON_SHARE))] if dense else [adam]


def _marked(net: nn.Module, mark: str) -> list[nn.Module]:
    return [part for part in net.modules() if getattr(part, mark, False)]


def _is_inner_and_dense(layer: nn.Module) -> bool:
    """Not the first layer, nor one with a bias: no batch norm follows that, to undo a change of scale."""
    return isinstance(layer, nn.Conv2d) and layer.groups == 1 and layer.bias is None and layer.in_channels > 3


def _orthogonal(matrix: Tensor) -> Tensor:
    """The matrix with all its singular values brought near 1."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonal(matrix.T).T
    first, third, fifth = _NEWTON_SCHULZ
    matrix = matrix / (matrix.norm() + 1e-9)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(gram.addmm(gram, gram, beta=third, alpha=fifth), matrix, beta=first)
    return matrix
