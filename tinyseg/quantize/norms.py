"""Bringing the groups of each group norm to one size, since their squares share one int8 range.

A group norm gives the same result if a group is shifted, or scaled along with its epsilon.
"""

from __future__ import annotations

from dataclasses import replace

import torch

from tinyseg.graph import Graph, Node, Tensor
from tinyseg.graph.fuse import Affine, depthwise_affine, fuse_into_producers
from tinyseg.graph.group_norm import GroupNorm, find_group_norm
from tinyseg.quantize.probe import channel_extremes, usual_peak


def equalize_groups(graph: Graph, images: torch.Tensor) -> Graph:
    """Each group gets a mean of about 0 and a variance of up to 1. A convolution before it absorbs that."""
    norms = _norms(graph)
    if not norms:
        return graph
    extremes = channel_extremes(graph, images)

    def rule(node: Node) -> list[Node] | None:
        if node not in norms:
            return None
        norm, (centring, root) = norms[node], (graph.producers[tensor] for tensor in node.inputs)
        means, variances = (extremes[tensor][:, 0] for tensor in (centring.inputs[1], root.inputs[0]))
        gain = usual_peak(variances).rsqrt().numpy()
        evened = replace(norm.source, name=f"{node.name}/evened")
        return [
            depthwise_affine(Affine(norm.source, gain, -gain * means.mean(0).numpy()), evened),
            *replace(norm, source=evened, epsilon=norm.epsilon * gain**2).nodes(),
        ]

    return fuse_into_producers(graph.rewrite(rule))


def norm_tensors(graph: Graph) -> tuple[set[Tensor], set[Tensor]]:
    """The norms' inputs and statistics, and apart from those their squares."""
    measured, squares = set[Tensor](), set[Tensor]()
    for norm in _norms(graph).values():
        measured.add(norm.source)
        for node in graph.between(norm.source, norm.output).nodes[:-1]:
            (squares if node.op == "MUL" else measured).add(node.output)
    return measured, squares


def _norms(graph: Graph) -> dict[Node, GroupNorm]:
    return {node: norm for node in graph.nodes if (norm := find_group_norm(graph, node))}
