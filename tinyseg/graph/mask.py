"""How a model's int8 output becomes a mask of class ids."""

from __future__ import annotations

import numpy as np

from tinyseg.graph.model import Graph, Tensor
from tinyseg.graph.ops import OPERATORS, data_inputs

_RESIZES = ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")


def count_classes(output: Tensor) -> int:
    return max(output.hwc[2], 2)


def foreground_threshold(output: Tensor) -> int:
    """The stored value above which a one-channel output is foreground: probability 0.5.

    An output that can only hold 0 to 1 is a probability; any other is a logit.
    """
    is_probability = output.zero_point == -128 and abs(255 * output.scale - 1) < 0.01
    return output.zero_point + (int(0.5 / output.scale) if is_probability else 0)


def to_mask(output: Tensor, values: np.ndarray) -> np.ndarray:
    """Height x width class ids. The first maximum wins a tie."""
    values = values.reshape(output.hwc)
    if values.shape[2] == 1:
        return (values[..., 0] > foreground_threshold(output)).astype(np.uint8)
    return values.argmax(axis=2).astype(np.uint8)


def before_last_resize(graph: Graph) -> Tensor:
    """The logits at the resolution at which the network computes them."""
    last = graph.producers.get(graph.output)
    return last.inputs[0] if last and last.op in _RESIZES else graph.output


def gives_probabilities(graph: Graph) -> bool:
    """Whether the output comes from a sigmoid or a softmax, and was at most moved or resized since."""
    node = graph.producers.get(graph.output)
    while node and node.op in OPERATORS and OPERATORS[node.op].output_range == "shared":
        node = graph.producers.get(data_inputs(node)[0])
    return node is not None and node.op in ("LOGISTIC", "SOFTMAX")


def float_masks(graph: Graph, outputs: np.ndarray) -> np.ndarray:
    """Class ids from a batch of the graph's NHWC outputs as real numbers."""
    if outputs.shape[3] == 1:
        return (outputs[..., 0] > 0.5 * gives_probabilities(graph)).astype(np.uint8)
    return outputs.argmax(axis=3).astype(np.uint8)
