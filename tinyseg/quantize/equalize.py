"""Evening out the channels of each activation, which share one int8 range. The graph's function is kept.

A convolution scales a channel, and those that read it scale it back. Between them may lie any layer that
commutes with a positive factor: ReLU, sums, pooling, resizing, concatenation, a gate's product.
"""

from __future__ import annotations

import numpy as np
import torch

from tinyseg.graph import Graph, Node, Tensor
from tinyseg.graph.fuse import scale_inputs, scale_outputs
from tinyseg.graph.ops import FILTER_AXIS, data_inputs
from tinyseg.quantize.channels import LINEAR_BY_CHANNEL, STUCK, passed_inputs, tie_channels
from tinyseg.quantize.probe import channel_extremes, usual_peak

_MOST_GAIN = 16.0
"""A channel that was all but silent on the calibration images may not be on others."""
_DENSE_POWER = 0.5
"""A dense layer's weights share a range over its inputs, so it can take on only part of their spread."""


def equalize_channels(graph: Graph, images: torch.Tensor) -> Graph:
    ties = tie_channels(graph, _passes_factor, lambda node: node.activation not in ("NONE", "RELU"))
    extremes = channel_extremes(graph, images)
    # For each set of tied channels: its peak, as a share of the range of the tensor that it fills most.
    shares, powers = np.zeros(max(int(ids.max()) for ids in ties.values()) + 1), dict[int, float]()
    for node in graph.nodes:
        if node.op in FILTER_AXIS or node.op in ("ADD", "SUB"):
            peaks = usual_peak(extremes[node.output].abs().amax(1)).numpy()
            np.maximum.at(shares, ties[node.output], peaks / (peaks.max() or 1))
        if node.op in ("CONV_2D", "TRANSPOSE_CONV"):
            powers |= dict.fromkeys(ties[data_inputs(node)[0]].tolist(), _DENSE_POWER)
    gains = np.maximum(shares, 1e-12) ** -np.array([powers.get(tie, 1.0) for tie in range(len(shares))])
    gains = np.minimum(gains, _MOST_GAIN).astype(np.float32)
    gains[STUCK] = 1

    def rule(node: Node) -> list[Node] | None:
        if node.op not in FILTER_AXIS:
            return None
        return [
            scale_outputs(scale_inputs(node, 1 / gains[ties[data_inputs(node)[0]]]), gains[ties[node.output]])
        ]

    return graph.rewrite(rule)


def _passes_factor(node: Node) -> tuple[Tensor, ...]:
    if node.op != "MUL":
        return passed_inputs(node, {*LINEAR_BY_CHANNEL, "PRELU"})
    main = max(node.inputs, key=lambda tensor: (tensor.data is None, tensor.size))
    return (main,) if len(set(node.inputs)) == 2 and main.shape[3] == node.output.shape[3] else ()
