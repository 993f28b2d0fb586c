"""A float graph and its ranges to the int8 graph that ships."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import torch

from tinyseg.graph import Graph, Node, Quantization, Tensor, constant
from tinyseg.quantize.layers import FILTER_AXIS
from tinyseg.quantize.module import Ranges, filter_scales


def to_int8(graph: Graph, ranges: Ranges) -> Graph:
    """Activations take `ranges` as they are. Weights are symmetric by channel, and biases are int32."""
    activations = {old: replace(old, dtype="int8", quantization=new) for old, new in ranges.items()}
    return graph.substitute(activations).rewrite(_round_weights)


def _round_weights(node: Node) -> list[Node] | None:
    if node.op not in FILTER_AXIS:
        return None
    source, filters, *bias = node.inputs
    weights = (torch.tensor(tensor.values) for tensor in (filters, *bias))
    scales = filter_scales(node, source.scale, *weights).numpy()
    stored = [_stored(f"{node.name}/weights", filters, scales, "int8", FILTER_AXIS[node.op])]
    stored += [_stored(f"{node.name}/bias", b, scales.ravel() * source.scale, "int32", 0) for b in bias]
    return [replace(node, inputs=(source, *stored))]


def _stored(name: str, tensor: Tensor, scales: np.ndarray, dtype: str, axis: int) -> Tensor:
    quantization = Quantization(tuple(scales.ravel().tolist()), (0,) * scales.size, axis)
    return constant(name, np.rint(tensor.values / scales).astype(dtype), quantization)
