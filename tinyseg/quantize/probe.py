"""Measuring a float graph on images: what its activations hold, and how much each value matters."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

import torch

from tinyseg.graph import Graph, Tensor
from tinyseg.graph.mask import gives_probabilities
from tinyseg.quantize.module import GraphModule, Values

_BATCH_VALUES = 2**25
"""Of all activations together."""
_IMAGES_COVERED = 0.99
"""Extremes hold for this share of the images, so that one odd image cannot coarsen a range."""
_PLAIN_SHARE = 0.02
"""Scores count a little even where they cannot change the mask, since a caller may read them."""


def float_module(graph: Graph, images: torch.Tensor) -> GraphModule:
    return GraphModule(graph).to(images.device).requires_grad_(False)


def batch_size(graph: Graph) -> int:
    return max(_BATCH_VALUES // sum(node.output.size for node in graph.nodes), 1)


@torch.no_grad()
def channel_extremes(graph: Graph, images: torch.Tensor) -> Values:
    """For each activation: images x 2 x channels, the least and the greatest value."""
    module, seen = float_module(graph, images), defaultdict(list)
    for batch in images.split(batch_size(graph)):
        for tensor, values in module.activations(batch).items():
            seen[tensor].append(torch.stack([values.amin((1, 2)), values.amax((1, 2))], 1).cpu())
    return {tensor: torch.cat(batches) for tensor, batches in seen.items()}


def usual_peak(peaks: torch.Tensor) -> torch.Tensor:
    """The greatest along the first axis, which is the images, but for the odd ones."""
    return peaks.quantile(_IMAGES_COVERED, dim=0, interpolation="nearest")


def probe(module: GraphModule, images: torch.Tensor) -> Iterator[tuple[Values, Values]]:
    """Batch by batch, each activation and the gradient of a random projection of the output.

    The projection's covariance is the Fisher information of the class probabilities. So for a small change
    `d` of an activation, the square of `sum(gradient * d)` is on average twice the KL divergence that it
    causes, summed over the pixels. One backward pass thus weighs any change of any layer.
    """
    graph, generator = module.graph, torch.Generator().manual_seed(0)
    tensors: list[Tensor] = [node.output for node in graph.nodes]
    for batch in images.split(batch_size(graph)):
        with torch.inference_mode(False), torch.enable_grad():
            values = module.activations(batch.clone().requires_grad_())
            direction = _direction(graph, values[graph.output].detach(), generator)
            gradients = torch.autograd.grad(values[graph.output], [values[t] for t in tensors], direction)
        yield {t: each.detach() for t, each in values.items()}, dict(zip(tensors, gradients, strict=True))


def _direction(graph: Graph, output: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    plain, noise = (torch.randint(2, (2, *output.shape), generator=generator).to(output) * 2 - 1).unbind()
    if gives_probabilities(graph):
        return plain
    if output.shape[3] == 1:
        return noise * (output.sigmoid() * (-output).sigmoid()).sqrt() + _PLAIN_SHARE * plain
    chances = output.softmax(3)
    spread = noise * chances.sqrt()
    return spread - chances * spread.sum(3, keepdim=True) + _PLAIN_SHARE * plain
