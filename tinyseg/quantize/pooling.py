"""Taking a mean over the image by average pooling, where that does next to no harm.

TFLite Micro's MEAN takes about 140 instructions a value, and CMSIS-NN's pooling under 10. The price is that
the result has its input's range, and so coarser steps. The native runtime has one kernel for both.
"""

from __future__ import annotations

import torch

from tinyseg.graph import Graph, Node
from tinyseg.graph.ops import pool_options, reduces_height_and_width
from tinyseg.quantize.norms import norm_tensors
from tinyseg.quantize.ranges import Ranges, range_groups
from tinyseg.quantize.sensitivity import layer_sensitivity

_MOST_PERCENT = 5
"""Of all the harm that int8 does."""


def pool_means(graph: Graph, ranges: Ranges, images: torch.Tensor) -> tuple[Graph, Ranges]:
    """The function stays the same. Those means go first that save most for the harm that they do."""
    means = _poolable(graph)
    if not means:
        return graph, ranges
    coarse = {mean.output: ranges[mean.inputs[0]] for mean in means}
    percent = dict(layer_sensitivity(graph, {**ranges, **coarse}, images))
    # The shares are of a total that has these means in it.
    left, pools = _MOST_PERCENT * (1 - sum(percent[mean.name] for mean in means) / 100), {}
    for mean in sorted(means, key=lambda mean: percent[mean.name] / mean.inputs[0].size):
        if percent[mean.name] <= left:
            left -= percent[mean.name]
            options = pool_options(*mean.inputs[0].shape[1:3])
            pools[mean] = [Node("AVERAGE_POOL_2D", mean.inputs[:1], mean.outputs, options)]
    return graph.rewrite(pools.get), {**ranges, **{mean.output: coarse[mean.output] for mean in pools}}


def _poolable(graph: Graph) -> list[Node]:
    """Not a norm's statistics, nor a mean whose range other tensors share: it would bind theirs."""
    alone = {group.tensors[0] for group in range_groups(graph) if len(group.tensors) == 1}
    free = alone - norm_tensors(graph)[0] - {graph.output}
    return [n for n in graph.nodes if n.op == "MEAN" and n.output in free and reduces_height_and_width(n)]
