"""Giving the faint channels of a layer a range of their own, where equalising cannot reach them.

MobileNetV3's stem has channels that span 0.1 beside ones that span 50, and the faint ones matter most.
No factor passes through its hard swish. So the convolution, the activation and the depthwise layer after
them are each cut in two, and the halves meet after that. The function and the MACs stay the same.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import torch

from tinyseg.graph import Graph, Node, Tensor
from tinyseg.graph.fuse import bias_values, with_weights
from tinyseg.graph.ops import FILTER_AXIS, data_inputs
from tinyseg.graph.passes import copy_of
from tinyseg.quantize.calibrate import READABLE
from tinyseg.quantize.channels import LINEAR_BY_CHANNEL, STUCK, passed_inputs, tie_channels
from tinyseg.quantize.module import Values
from tinyseg.quantize.probe import channel_extremes, float_module, probe, usual_peak
from tinyseg.quantize.sensitivity import Sensitivity

_LEAST_PERCENT = 2
"""Of all the harm, that a cut must end to be worth its layers."""
_CHANNEL_MULTIPLE = 2
_BY_CHANNEL = {*LINEAR_BY_CHANNEL, "DEPTHWISE_CONV_2D", "HARD_SWISH", "LOGISTIC", "MUL", "TANH"}


def split_faint_channels(graph: Graph, sensitivity: Sensitivity, images: torch.Tensor) -> Graph:
    """Cuts each chain of layers where that would end a fair share of the harm."""
    percent = dict(sensitivity)
    chains = (chain for node in graph.nodes if (chain := _chain(graph, node)))
    harms = ((chain, sum(percent.get(node.name, 0) for node in chain[:-1])) for chain in chains)
    if not (harmful := [(chain, harm) for chain, harm in harms if harm > _LEAST_PERCENT]):
        return graph
    extremes = channel_extremes(graph, images)
    energies = _energies(graph, [tensor for chain, _ in harmful for tensor in _rounded(chain)], images)
    for chain, harm in harmful:
        order, faint, left = _best_cut(chain, extremes, energies)
        if harm * (1 - left) > _LEAST_PERCENT and (ordered := _reorder(graph, chain[0].output, order)):
            graph = _cut(ordered, [ordered.producers[node.output] for node in chain], faint)
    return graph


def _chain(graph: Graph, last: Node) -> list[Node]:
    """A convolution, the layers of single channels after it, and the depthwise layer `last`."""
    if last.op != "DEPTHWISE_CONV_2D" or last.options["depth_multiplier"] != 1:
        return []
    chain = [last]
    while (node := graph.producers.get(chain[0].inputs[0])) and passed_inputs(node, {"PAD", "HARD_SWISH"}):
        if node.op in ("SLICE", "CONCATENATION"):
            return []
        chain.insert(0, node)
    return [node, *chain] if node and node.op == "CONV_2D" and not _is_grouped(node) else []


def _is_grouped(node: Node) -> bool:
    if node.op == "DEPTHWISE_CONV_2D":
        return node.options["depth_multiplier"] != 1
    return node.op == "CONV_2D" and node.inputs[1].shape[3] != node.inputs[0].shape[3]


def _rounded(chain: list[Node]) -> tuple[Tensor, Tensor]:
    return chain[0].output, chain[-1].inputs[0]


def _energies(graph: Graph, tensors: list[Tensor], images: torch.Tensor) -> dict[Tensor, np.ndarray]:
    """For each channel, the harm of noise in it."""
    energies = {tensor: np.zeros(tensor.shape[3]) for tensor in tensors}
    for _, gradients in probe(float_module(graph, images), images):
        for tensor, energy in energies.items():
            energy += gradients[tensor].square().sum((0, 1, 2)).cpu().numpy()
    return energies


def _best_cut(
    chain: list[Node], extremes: Values, energies: dict[Tensor, np.ndarray]
) -> tuple[np.ndarray, int, float]:
    """The channels from faint to strong, how many to set apart, and the share of the noise that is left."""
    tensors = _rounded(chain)
    floor = READABLE.get(chain[1].op, (-np.inf,))[0]
    # Each is tensors x channels.
    lows = np.stack([usual_peak(-extremes[t][:, 0]).clamp(0, -floor).numpy() for t in tensors])
    highs = np.stack([usual_peak(extremes[t][:, 1]).clamp(min=0).numpy() for t in tensors])
    energy = np.stack([energies[t] for t in tensors])

    def noise(part: np.ndarray) -> float:
        spans = lows[:, part].max(1, initial=0) + highs[:, part].max(1, initial=0)
        return float(spans**2 @ energy[:, part].sum(1))

    order = np.maximum(lows[0], highs[0]).argsort()
    cuts = {at: noise(order[:at]) + noise(order[at:]) for at in range(0, len(order), _CHANNEL_MULTIPLE)}
    best = min(cuts, key=cuts.__getitem__)
    return order, best, cuts[best] / cuts[0] if cuts[0] else 1


def _reorder(graph: Graph, tensor: Tensor, order: np.ndarray) -> Graph | None:
    """The same function with the tensor's channels in this order. None if some layer needs the old one."""
    ties = tie_channels(graph, _passes_order, lambda node: False)
    ids, orders = ties[tensor], {}
    for each, own in ties.items():
        places, orders[each] = np.flatnonzero(np.isin(own, ids)), np.arange(len(own))
        if len(places) and (STUCK in ids or not np.array_equal(own[places], ids)):
            return None
        orders[each][places] = places[order] if len(places) else places
    moved = {each for each, own in ties.items() if ids[0] in own}
    if any(_is_grouped(node) and moved & {node.inputs[0], node.output} for node in graph.nodes):
        return None

    def rule(node: Node) -> list[Node] | None:
        if node.op not in FILTER_AXIS or not moved & {*node.inputs, node.output}:
            return None
        node = _select(node, orders[node.output])
        filters = node.inputs[1].values
        filters = filters if FILTER_AXIS[node.op] else filters[..., orders[data_inputs(node)[0]]]
        return [with_weights(node, filters, bias_values(node))]

    return graph.rewrite(rule)


def _passes_order(node: Node) -> tuple[Tensor, ...]:
    varied = tuple(tensor for tensor in node.inputs if tensor.hwc[2] > 1)
    is_scaling = node.op in ("MUL", "ADD") and len(varied) == 1 and varied[0].data is None
    return varied if is_scaling else passed_inputs(node, _BY_CHANNEL)


def _select(conv: Node, channels: np.ndarray) -> Node:
    return with_weights(
        conv, conv.inputs[1].values.take(channels, FILTER_AXIS[conv.op]), bias_values(conv)[channels]
    )


def _cut(graph: Graph, chain: list[Node], faint: int) -> Graph:
    channels, halves = np.arange(chain[0].output.shape[3]), {node: list[Node]() for node in chain}
    for role, part in (("faint", channels[:faint]), ("strong", channels[faint:])):
        source = chain[0].inputs[0]
        for node in chain:
            output = replace(
                node.output, name=f"{node.name}/{role}", shape=(*node.output.shape[:3], len(part))
            )
            half = replace(node, inputs=(source, *node.inputs[1:]), outputs=(output,))
            halves[node].append(_select(half, part) if node.op in FILTER_AXIS else half)
            source = output

    def rule(node: Node) -> list[Node] | None:
        """Each tensor is put together again, and those that nothing reads are then dropped."""
        if node not in halves:
            return None
        parts = halves[node]
        # Without the copies, the concatenation would make the halves share a range after all.
        copies = [
            copy_of(p.output, replace(p.output, name=f"{p.name}/copy"))
            for p in parts
            if node is not chain[-1]
        ]
        joined = tuple(part.output for part in copies or parts)
        return [*parts, *copies, Node("CONCATENATION", joined, node.outputs, {"axis": 3})]

    return graph.rewrite(rule)
