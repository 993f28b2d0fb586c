"""Structured pruning: whole channels go, so that tensors shrink on the device."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from fnmatch import fnmatchcase

import torch
import torch_pruning
from torch import Tensor, nn

from tinyseg.errors import TinysegError
from tinyseg.nets.attention import AnyWidth
from tinyseg.nets.segmenter import predict
from tinyseg.train.importance import Convolution, Importance

_CHANNEL_MULTIPLE = 4
"""The kernels take four channels at a time."""
_MOST_AT_ONCE = 0.4
"""Of a layer's channels. Importance is only a guess at what a small change does."""


@dataclass(frozen=True, eq=False)
class Bundle:
    """A convolution's output channels, with every layer that must lose the same ones."""

    makers: tuple[str, ...]
    """The convolutions that make these channels: several, where their outputs are added."""
    importance: Tensor
    price: float
    """What the device saves with each channel."""

    def matches(self, pattern: str) -> bool:
        """A pattern names a layer or any module that holds it, and may have wildcards."""
        return any(fnmatchcase(name, each) for name in self.makers for each in (pattern, f"{pattern}.*"))


Cuts = dict[str, list[int]]
"""The channels to remove, by the name of a bundle's first maker."""


def find_bundles(
    net: nn.Module, example: Tensor, importance: Importance, prices: Mapping[str, float]
) -> list[Bundle]:
    """All that can be pruned. `prices` has the cost on the device of each convolution, by name."""
    dependencies, logits = _trace(net, example)
    names = {layer: name for name, layer in net.named_modules()}
    bundles, seen = [], set()
    # Depthwise layers only follow their inputs. Torch-Pruning's own pruners also start from them, and
    # after a concatenation that takes the whole share from one of the two branches.
    for root in (layer for layer in names if _mixes_channels(layer) and layer in dependencies.module2node):
        if root in seen:
            continue
        makers, scores, price, holds_classes = [], torch.zeros(root.out_channels), 0.0, False
        for item in _group(dependencies, root, range(root.out_channels)):
            layer = item.dep.target.module
            is_output = dependencies.is_out_channel_pruning_fn(item.dep.handler)
            holds_classes |= is_output and item.dep.target.grad_fn in logits
            if is_output and layer in importance:
                scores.index_add_(0, torch.tensor(item.root_idxs), importance[layer][item.idxs])
            if isinstance(layer, Convolution):
                width = layer.out_channels if is_output else layer.in_channels
                price += prices.get(names[layer], 0) * len(item.idxs) / width / root.out_channels
            if is_output and _mixes_channels(layer):
                makers.append(layer)
        seen.update(makers)
        if price and scores.any() and not holds_classes:
            bundles.append(Bundle(tuple(names[layer] for layer in makers), scores, price))
    return bundles


def cheapest_cuts(bundles: Iterable[Bundle], saving: float) -> Cuts:
    """Across all layers, the channels that lose least for what they save, until they add up to `saving`."""
    offers = [
        (float(bundle.importance[channels].sum()) / (bundle.price * len(channels)), bundle, channels)
        for bundle in bundles
        for channels in _weakest(bundle, _MOST_AT_ONCE)
    ]
    cuts: Cuts = {}
    for _, bundle, channels in sorted(offers, key=lambda offer: offer[0]):
        if saving <= 0:
            break
        cuts.setdefault(bundle.makers[0], []).extend(channels)
        saving -= bundle.price * len(channels)
    return cuts


def cut_to_width(bundle: Bundle, width: float) -> Cuts:
    kept = _CHANNEL_MULTIPLE * max(round(width / _CHANNEL_MULTIPLE), 1)
    weakest = bundle.importance.argsort(stable=True)[:-kept].tolist()
    return {bundle.makers[0]: weakest} if weakest else {}


def remove_channels(net: nn.Module, example: Tensor, cuts: Cuts) -> None:
    dependencies, _ = _trace(net, example)
    for name, channels in cuts.items():
        _group(dependencies, net.get_submodule(name), sorted(channels)).prune()
    try:
        predict(net, example)
    except RuntimeError as error:
        raise TinysegError(
            f"The network no longer runs after pruning {', '.join(cuts)}: {str(error)[:200]}\n"
            "If it splits or reshapes by a fixed number of channels, list those layers in `prune.protect`."
        ) from error


def _weakest(bundle: Bundle, share: float) -> Iterator[list[int]]:
    """Runs of channels, least important first, that each leave a multiple of four."""
    order, start = bundle.importance.argsort(stable=True).tolist(), 0
    most = min(max(share * len(order), _CHANNEL_MULTIPLE), len(order) - _CHANNEL_MULTIPLE)
    for end in range(len(order) % _CHANNEL_MULTIPLE or _CHANNEL_MULTIPLE, int(most) + 1, _CHANNEL_MULTIPLE):
        yield order[start:end]
        start = end


def _mixes_channels(layer: nn.Module) -> bool:
    return isinstance(layer, Convolution) and layer.groups == 1


def _group(
    dependencies: torch_pruning.DependencyGraph, root: nn.Module, channels: Iterable[int]
) -> torch_pruning.Group:
    return dependencies.get_pruning_group(root, torch_pruning.prune_conv_out_channels, list(channels))


def _trace(net: nn.Module, example: Tensor) -> tuple[torch_pruning.DependencyGraph, set[object]]:
    """Also the autograd nodes of the logits, whose channels are the classes."""
    last: set[object] = set()

    def all_logits(net: nn.Module, images: Tensor) -> list[Tensor]:
        prediction = predict(net, images, with_sides=True)
        last.update(each.grad_fn for each in (prediction.logits, *prediction.sides))
        return [prediction.logits, *prediction.sides]

    with ExitStack() as hooks, torch.enable_grad():
        for gate in (layer for layer in net.modules() if isinstance(layer, AnyWidth)):
            hooks.enter_context(gate.register_forward_hook(lambda _, inputs, output: inputs[0]))
        graph = torch_pruning.DependencyGraph().build_dependency(net.eval(), example, forward_fn=all_logits)
    return graph, last
