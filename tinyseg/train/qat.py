"""Quantisation-aware training: a float graph teaches its own rounded copy."""

from __future__ import annotations

from torch import Tensor, nn

from tinyseg.graph import Graph
from tinyseg.graph.mask import gives_probabilities
from tinyseg.nets.segmenter import from_probabilities
from tinyseg.quantize.module import GraphModule
from tinyseg.recipe.quantize import Quantize
from tinyseg.train.batches import Batch
from tinyseg.train.device import frozen, run
from tinyseg.train.lesson import Lesson
from tinyseg.train.losses import soft_loss
from tinyseg.train.optimizer import Schedule


class GraphLogits(nn.Module):
    """Undoes a last sigmoid or softmax, since training and its scores take logits."""

    def __init__(self, module: GraphModule) -> None:
        super().__init__()
        self.module = module

    def forward(self, images: Tensor) -> Tensor:
        scores = self.module(images)
        return from_probabilities(scores) if gives_probabilities(self.module.graph) else scores


class QatLesson(Lesson):
    """The float graph is the only teacher, so that QAT cannot change what the outputs mean."""

    def __init__(self, module: GraphModule, source: Graph, class_weights: Tensor) -> None:
        super().__init__(GraphLogits(module), class_weights)
        self.as_it_was = frozen(GraphLogits(GraphModule(source)))

    def forward(self, batch: Batch, progress: float = 1.0) -> Tensor:
        own, wanted = run(self.net, batch.images), self.as_it_was(batch.images)
        return soft_loss(own.logits, wanted.logits, 1, self.class_weights)


def qat_schedule(settings: Quantize) -> Schedule:
    return Schedule(settings.steps, settings.learning_rate, weight_decay=0.0)
