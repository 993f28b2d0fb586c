"""A float graph and its ranges to the int8 graph that ships."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import torch

from tinyseg.graph import Graph, Node, Quantization, Tensor, constant
from tinyseg.graph.legalize import mend_convolutions
from tinyseg.graph.lower import dequantized
from tinyseg.graph.ops import FILTER_AXIS, conv_bias, data_inputs
from tinyseg.quantize.ranges import Ranges, stored_operand
from tinyseg.quantize.rounding import filter_scales


def to_int8(graph: Graph, ranges: Ranges) -> Graph:
    """Activations take `ranges` as they are. Weights are symmetric by channel, and biases are int32.

    The rare layer that stock TFLite Micro would run wrongly with these ranges is rewritten.
    """
    activations = {old: replace(old, dtype="int8", quantization=new) for old, new in ranges.items()}
    return mend_convolutions(graph.substitute(activations).rewrite(_round_constants))


def to_float(graph: Graph) -> tuple[Graph, Ranges]:
    """The way back: the float graph with the rounded weights, and the ranges."""
    activations = {t: t.quantization for t in graph.tensors if t.data is None and t.quantization}
    floats = {tensor: replace(tensor, dtype="float32", quantization=None) for tensor in activations}
    constants = {t: dequantized(t) for t in graph.tensors if t.data is not None and t.quantization}
    return graph.substitute(floats | constants), {floats[t]: each for t, each in activations.items()}


def channel_scales(conv: Node, input_scale: float) -> np.ndarray:
    weights = (torch.tensor(tensor.values) for tensor in (conv.inputs[1], conv_bias(conv)) if tensor)
    return filter_scales(conv, input_scale, *weights).numpy()


def _round_constants(node: Node) -> list[Node]:
    if node.op in FILTER_AXIS:
        stored = _round_weights(node)
    else:
        operands = (tensor for tensor in node.inputs if tensor.dtype == "float32")
        output = Quantization.per_tensor(node.output.scale, node.output.zero_point)
        stored = {tensor: constant(tensor.name, *stored_operand(node, tensor, output)) for tensor in operands}
    return [replace(node, inputs=tuple(stored.get(tensor, tensor) for tensor in node.inputs))]


def _round_weights(node: Node) -> dict[Tensor, Tensor]:
    (source,), filters, bias = data_inputs(node), node.inputs[1], conv_bias(node)
    scales = channel_scales(node, source.scale)
    stored = {filters: _stored(f"{node.name}/weights", filters, scales, "int8", FILTER_AXIS[node.op])}
    if bias:
        stored[bias] = _stored(f"{node.name}/bias", bias, scales.ravel() * source.scale, "int32", 0)
    return stored


def _stored(name: str, tensor: Tensor, scales: np.ndarray, dtype: str, axis: int) -> Tensor:
    quantization = Quantization(tuple(scales.ravel().tolist()), (0,) * scales.size, axis)
    return constant(name, np.rint(tensor.values / scales).astype(dtype), quantization)
