"""A Graph as a PyTorch module, in float or rounded as the device rounds."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import nn

from tinyseg.graph import Graph, Node, Tensor
from tinyseg.graph.ops import FILTER_AXIS, conv_bias, data_inputs
from tinyseg.graph.supported import check_float
from tinyseg.quantize.layers import ACTIVATIONS, LAYERS
from tinyseg.quantize.ranges import Ranges

WEIGHT_LIMIT = 127

_BIAS_LIMIT = 2**30
"""Half of int32, which leaves the other half to the products."""
_SMALLEST_SCALE = 1e-9


class GraphModule(nn.Module):
    """Takes and gives NCHW batches. With `ranges`, it rounds exactly the tensors that the device holds."""

    def __init__(self, graph: Graph, ranges: Ranges | None = None) -> None:
        super().__init__()
        check_float(graph)
        self.graph, self.ranges = graph, ranges or {}
        self.positions = {tensor: position for position, tensor in enumerate(weight_tensors(graph))}
        # Flat, so that moving the module to channels-last leaves TFLite's layout alone.
        self.weights = nn.ParameterList(torch.tensor(tensor.values.ravel()) for tensor in self.positions)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.activations(images)[self.graph.output].permute(0, 3, 1, 2).contiguous()

    def activations(self, images: torch.Tensor) -> dict[Tensor, torch.Tensor]:
        # bfloat16 is coarser than the int8 steps that are being modelled.
        with torch.autocast(images.device.type, enabled=False):
            values = {
                self.graph.input: self._round(self.graph.input, images.permute(0, 2, 3, 1).contiguous())
            }
            for node in self.graph.nodes:
                result = LAYERS[node.op](node, *self._inputs(node, values))
                values[node.output] = self._round(node.output, ACTIVATIONS[node.activation](result))
        return values

    def trained_graph(self) -> Graph:
        """The float graph with the weights as they are now. Its activations are the same tensors."""
        now = {old: replace(old, data=self._weight(old).detach().cpu().numpy()) for old in self.positions}
        return self.graph.substitute(now)

    def _weight(self, tensor: Tensor) -> torch.Tensor:
        return self.weights[self.positions[tensor]].view(tensor.shape)

    def _inputs(self, node: Node, values: Mapping[Tensor, torch.Tensor]) -> list[torch.Tensor]:
        if node.op not in FILTER_AXIS:
            operands = node.inputs if node.op == "PRELU" else data_inputs(node)
            return [
                values[t] if t.data is None else values[self.graph.input].new_tensor(t.values)
                for t in operands
            ]
        (source,), (filters, *bias) = data_inputs(node), map(self._weight, _weights(node))
        if self.ranges:
            scales = filter_scales(node, self.ranges[source].scales[0], filters, *bias)
            filters = _round_through(filters, scales)
        return [values[source], filters, *bias]

    def _round(self, tensor: Tensor, values: torch.Tensor) -> torch.Tensor:
        if not self.ranges:
            return values
        (scale,), (zero_point,) = self.ranges[tensor].scales, self.ranges[tensor].zero_points
        return _round_through(values.clamp((-128 - zero_point) * scale, (127 - zero_point) * scale), scale)


def weight_tensors(graph: Graph) -> list[Tensor]:
    """The filters and biases, once each."""
    return list(dict.fromkeys(t for node in graph.nodes if node.op in FILTER_AXIS for t in _weights(node)))


def _weights(conv: Node) -> list[Tensor]:
    return [tensor for tensor in (conv.inputs[1], conv_bias(conv)) if tensor]


def _round_through(values: torch.Tensor, scale: torch.Tensor | float) -> torch.Tensor:
    """Round to multiples of `scale`, while the gradient passes as if nothing had happened."""
    return values + (values.detach() / scale).round_().mul_(scale).sub_(values.detach())


@torch.no_grad()
def filter_scales(
    node: Node, input_scale: float, filters: torch.Tensor, bias: torch.Tensor | None = None
) -> torch.Tensor:
    """One scale for each output channel, shaped to broadcast over the filters.

    A channel whose weights have all but died gets a coarser scale, or its bias would overflow int32.
    """
    others = [axis for axis in range(filters.ndim) if axis != FILTER_AXIS[node.op]]
    scales = filters.abs().amax(others, keepdim=True) / WEIGHT_LIMIT
    if bias is not None:
        scales = scales.maximum(bias.abs().view_as(scales) / (input_scale * _BIAS_LIMIT))
    return scales.clamp(min=_SMALLEST_SCALE)
