"""The one training loop. The teacher, the student, fine-tuning and QAT differ only in what they pass it."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from torch import nn

from tinyseg.data import Split
from tinyseg.data.scores import Scores, score_masks
from tinyseg.errors import TinysegError
from tinyseg.progress import Epoch
from tinyseg.train.batches import Batches, to_inputs
from tinyseg.train.checkpoints import load_state, save_state
from tinyseg.train.device import DEVICE, forward, frozen, to_device
from tinyseg.train.losses import Loss

_WARM_UP_SHARE = 0.05


@dataclass(frozen=True)
class Task:
    """What every stage learns from and is judged on."""

    batches: Batches
    validation: Split
    classes: int


@dataclass(frozen=True)
class Schedule:
    steps: int
    learning_rate: float
    weight_decay: float = 0.05

    def rate(self, step: int) -> float:
        """A linear warm-up, then half a cosine down to zero."""
        warm_up = min(1.0, (step + 1) / (_WARM_UP_SHARE * self.steps))
        return self.learning_rate * warm_up * (1 + math.cos(math.pi * step / self.steps)) / 2


def fit(
    net: nn.Module,
    task: Task,
    loss: Loss,
    schedule: Schedule,
    checkpoint: Path,
    show: Callable[[Epoch], None],
) -> None:
    """Train `net` in place, from the checkpoint if there is one. It ends as it was at its best epoch."""
    optimizer = _optimizer(to_device(net), schedule.weight_decay)
    epochs = math.ceil(schedule.steps / task.batches.steps_per_epoch)
    state: dict[str, Any] = {"epochs_done": 0, "best_score": -math.inf}
    if checkpoint.exists():
        state = load_state(checkpoint)
        net.load_state_dict(state["net"])
        optimizer.load_state_dict(state["optimizer"])
        show(Epoch(state["epochs_done"], epochs))
    for epoch in range(state["epochs_done"], epochs):
        _train_epoch(net, optimizer, task.batches, loss, schedule, epoch)
        scores = validate(net, task)
        if scores.score >= state["best_score"]:
            state |= {"best_score": scores.score, "best_net": copy.deepcopy(net.state_dict())}
        state |= {"epochs_done": epoch + 1, "net": net.state_dict(), "optimizer": optimizer.state_dict()}
        save_state(checkpoint, state)
        show(Epoch(epoch + 1, epochs, scores))
    net.load_state_dict(state["best_net"])


def validate(net: nn.Module, task: Task) -> Scores:
    run, images, size = frozen(net), task.validation.images, task.batches.batch_size
    logits = (run(to_inputs(images[start : start + size])) for start in range(0, len(images), size))
    masks = (mask for batch in logits for mask in batch.max(dim=1).indices.byte().cpu().numpy())
    return score_masks(masks, task.validation.masks, task.classes)


def _optimizer(net: nn.Module, weight_decay: float) -> torch.optim.Optimizer:
    """Biases and batch norm do not decay."""
    filters = [parameter for parameter in net.parameters() if parameter.ndim > 1]
    others = [parameter for parameter in net.parameters() if parameter.ndim <= 1]
    groups = [{"params": filters, "weight_decay": weight_decay}, {"params": others, "weight_decay": 0.0}]
    return torch.optim.AdamW(groups)


def _train_epoch(
    net: nn.Module,
    optimizer: torch.optim.Optimizer,
    batches: Batches,
    loss: Loss,
    schedule: Schedule,
    epoch: int,
) -> None:
    net.train()
    first = epoch * batches.steps_per_epoch
    for step, (images, masks) in enumerate(
        islice(batches.epoch(epoch, DEVICE), schedule.steps - first), first
    ):
        for group in optimizer.param_groups:
            group["lr"] = schedule.rate(step)
        value = loss(forward(net, images), images, masks)
        optimizer.zero_grad()
        value.backward()
        optimizer.step()
    if not all(parameter.isfinite().all() for parameter in net.parameters()):
        raise TinysegError(f"Training diverged at a learning_rate of {schedule.learning_rate}. Lower it.")
