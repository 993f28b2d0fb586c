"""Pruning in rounds of about a tenth, with fine-tuning between, until the network is cheap enough."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import count, islice
from pathlib import Path

from accelerate.utils import broadcast_object_list
from torch import Tensor, nn

from tinyseg.errors import TinysegError
from tinyseg.progress import epoch_progress
from tinyseg.recipe.model import Prune
from tinyseg.train.checkpoints import load_weights, save_state
from tinyseg.train.device import accelerator, to_device
from tinyseg.train.importance import Importance, gamma_importance, l1_importance, taylor_importance
from tinyseg.train.lesson import Lesson
from tinyseg.train.loop import Task, fit
from tinyseg.train.optimizer import Schedule
from tinyseg.train.prune import Bundle, Cuts, cheapest_cuts, cut_to_width, find_bundles, remove_channels

Prices = Mapping[str, float]
"""A network's cost on the device, by the name of the layer."""

_ROUND = 0.1
_MOST_STEPS_A_ROUND = 300
_TAYLOR_BATCHES = 24


@dataclass(frozen=True)
class Thinning:
    lesson: Lesson
    task: Task
    settings: Prune
    example: Tensor
    price: Callable[[nn.Module], Prices]
    folder: Path
    """Each round leaves its network and its checkpoint here, so that an interrupted run goes on."""

    def run(self, ratio: float, most: float, schedule: Schedule) -> None:
        """Remove at least `ratio` of the cost, and leave no more than `most`. The rounds share the steps."""
        net, settings, steps = self.lesson.net, self.settings, schedule.steps
        prices = self.price(net)
        aim = min(most, (1 - ratio) * sum(prices.values()))
        planned = max(math.ceil(math.log(aim / sum(prices.values()), 1 - _ROUND)), 1)
        widths = self._staged_widths(prices)
        self.lesson.sparsity = settings.sparsity if settings.importance == "gamma" else 0
        a_round, left = min(math.ceil(steps / 2 / planned), _MOST_STEPS_A_ROUND), steps
        for number in count(1):
            if number > 1 or self.lesson.sparsity:
                self._tune(f"round {number}", replace(schedule, steps=a_round))
                left -= a_round
            size = _size(net)
            if not (file := self.folder / f"cut-{number}.pt").exists():
                self._cut(prices, aim, widths, min(number / planned, 1))
                save_state(file, net.state_dict())
            prices = self.price(load_weights(net, file))
            is_cheap, is_stuck = sum(prices.values()) <= aim, size == _size(net)
            if (is_cheap and not widths) or (number >= planned and (is_cheap or is_stuck)):
                break
        self.lesson.sparsity = 0
        self._tune("pruned", replace(schedule, steps=max(left, math.ceil(steps / 2))))

    def _staged_widths(self, prices: Prices) -> dict[str, tuple[int, float]]:
        """The first width and the ratio of each bundle that the recipe gives a ratio of its own."""
        bundles = find_bundles(self.lesson.net, self.example, l1_importance(self.lesson.net), prices)
        for pattern in (*self.settings.protect, *self.settings.stage_ratios):
            if not any(bundle.matches(pattern) for bundle in bundles):
                names = ", ".join(bundle.makers[0] for bundle in bundles)
                raise TinysegError(f"In [prune], '{pattern}' names no layer that can be pruned: {names}.")
        return {
            bundle.makers[0]: (len(bundle.importance), ratio)
            for bundle in bundles
            for pattern, ratio in self.settings.stage_ratios.items()
            if bundle.matches(pattern) and not self._is_protected(bundle)
        }

    def _is_protected(self, bundle: Bundle) -> bool:
        return any(map(bundle.matches, self.settings.protect))

    def _cut(
        self, prices: Prices, aim: float, widths: Mapping[str, tuple[int, float]], progress: float
    ) -> None:
        net, cost = to_device(self.lesson).net, sum(prices.values())
        assert isinstance(net, nn.Module)
        saving, free = min(_ROUND * cost, cost - aim), []
        cuts: Cuts = {}
        for bundle in find_bundles(net, self.example, self._importance(), prices):
            if (name := bundle.makers[0]) in widths:
                width, ratio = widths[name]
                cuts |= cut_to_width(bundle, width * (1 - ratio * progress))
                saving -= bundle.price * len(cuts.get(name, ()))
            elif not self._is_protected(bundle):
                free.append(bundle)
        (cuts,) = broadcast_object_list([cuts | cheapest_cuts(free, saving)])
        remove_channels(net, self.example, cuts)

    def _importance(self) -> Importance:
        if self.settings.importance == "taylor":
            batches = islice(self.task.batches.epoch(0, accelerator().device), _TAYLOR_BATCHES)
            return taylor_importance(self.lesson, batches)
        return {"gamma": gamma_importance, "l1": l1_importance}[self.settings.importance](self.lesson.net)

    def _tune(self, name: str, schedule: Schedule) -> None:
        with epoch_progress(name) as show:
            fit(
                self.lesson,
                self.task,
                schedule,
                self.folder / f"checkpoint-{name.replace(' ', '-')}.pt",
                show,
            )


def _size(net: nn.Module) -> int:
    return sum(each.numel() for each in net.parameters())
