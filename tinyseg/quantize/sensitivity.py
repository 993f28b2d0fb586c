"""Which layers int8 harms most, and the gate on classes that it loses."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch

from tinyseg.errors import GateError
from tinyseg.graph import Graph
from tinyseg.quantize.layers import ACTIVATIONS
from tinyseg.quantize.probe import float_module, probe
from tinyseg.quantize.ranges import Ranges, makes_values
from tinyseg.quantize.rounding import round_activations

Sensitivity = tuple[tuple[str, float], ...]
"""Layers by name, the most harmful first, each with its percentage of the harm."""

_MOST_IMAGES = 64
_CLEAR_PIXELS = 100
_CLEAR_SHARE = 1e-4
_LEAST_KEPT = 0.25
_DOMINANT_PERCENT = 25


def layer_sensitivity(graph: Graph, ranges: Ranges, images: torch.Tensor) -> Sensitivity:
    """The divergence of the output that each layer would cause if it alone were int8, to first order."""
    module, harm = float_module(graph, images), dict.fromkeys(filter(makes_values, graph.nodes), 0.0)
    for values, gradients in probe(module, images[:_MOST_IMAGES]):
        for node in harm:
            result = ACTIVATIONS[node.activation](module.compute(node, values, ranges))
            if node.op != "PADV2":
                error = round_activations(result, ranges[node.output]) - values[node.output]
                harm[node] += float((error * gradients[node.output]).sum((1, 2, 3)).square().sum())
    total = sum(harm.values()) or 1
    return tuple((node.name, 100 * harm[node] / total) for node in sorted(harm, key=lambda n: -harm[n]))


def require_classes_kept(
    float_masks: Sequence[np.ndarray],
    int8_masks: Sequence[np.ndarray],
    sensitivity: Sensitivity = (),
    class_names: Sequence[str] = (),
) -> None:
    """Fails if int8 keeps under a quarter of the pixels of a class that the float masks clearly have."""
    had, kept = Counter[int](), Counter[int]()
    for before, after in zip(float_masks, int8_masks, strict=True):
        had.update(dict(enumerate(np.bincount(before.ravel()).tolist())))
        kept.update(dict(enumerate(np.bincount(before[before == after]).tolist())))
    clear = max(_CLEAR_PIXELS, _CLEAR_SHARE * had.total())
    lost = [
        f"class {class_names[each] if each < len(class_names) else each} (keeps {kept[each]} of {count})"
        for each, count in had.items()
        if count >= clear and kept[each] < _LEAST_KEPT * count
    ]
    if lost:
        raise GateError(f"The int8 model loses the pixels of {', '.join(lost)}. {_likely_cause(sensitivity)}")


def _likely_cause(sensitivity: Sensitivity) -> str:
    if sensitivity and sensitivity[0][1] >= _DOMINANT_PERCENT:
        name, percent = sensitivity[0]
        return (
            f"The likely cause is `{name}`, which does {percent:.0f}% of the harm: its values span more than "
            "256 steps can hold. Bound them with ReLU6 or weight decay, or give QAT more steps."
        )
    return (
        "The likely cause is that the class wins by less than an int8 step, or that the calibration images "
        "lack it. Add images that have it, or train longer with a larger weight on it."
    )
