"""Quantisation-aware training: a float graph teaches its own rounded copy."""

from __future__ import annotations

from torch import Tensor, nn

from tinyseg.graph import Graph
from tinyseg.graph.mask import gives_probabilities
from tinyseg.nets.segmenter import from_probabilities
from tinyseg.quantize.module import GraphModule
from tinyseg.recipe.model import Distil
from tinyseg.recipe.quantize import Quantize
from tinyseg.train.device import frozen
from tinyseg.train.lesson import Guide, Lesson
from tinyseg.train.loop import Schedule

_AS_IT_WAS = Distil(temperature=1, first_weight=1, last_weight=1, hints=0)
"""The float graph is the only teacher, so that QAT cannot change what the outputs mean."""


class GraphLogits(nn.Module):
    """Undoes a last sigmoid or softmax, since training and its scores take logits."""

    def __init__(self, module: GraphModule) -> None:
        super().__init__()
        self.module = module

    def forward(self, images: Tensor) -> Tensor:
        scores = self.module(images)
        return from_probabilities(scores) if gives_probabilities(self.module.graph) else scores


def qat_lesson(module: GraphModule, source: Graph, class_weights: Tensor) -> Lesson:
    size = source.input.hwc[:2]
    guide = Guide(frozen(GraphLogits(GraphModule(source))), size, _AS_IT_WAS)
    return Lesson(GraphLogits(module), size, class_weights, guide)


def qat_schedule(settings: Quantize) -> Schedule:
    return Schedule(settings.steps, settings.learning_rate, weight_decay=0.0)
