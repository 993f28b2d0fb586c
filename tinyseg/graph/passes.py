"""Passes that tidy a float graph as converters leave it. Each keeps what the graph computes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tinyseg.graph.fuse import affine_to_depthwise, fuse_into_producers
from tinyseg.graph.legalize import crop_after_transposed_convs, split_wide_concatenations
from tinyseg.graph.model import Graph, Node, Quantization, Tensor, constant
from tinyseg.graph.normalization import fold_input_scaling
from tinyseg.graph.ops import OPERATORS, data_inputs, leading_padding

_ARITHMETIC: dict[str, Callable[..., np.ndarray]] = {
    "ADD": np.add,
    "SUB": np.subtract,
    "MUL": np.multiply,
    "NONE": np.asarray,
    "RELU": lambda values: values.clip(0),
    "RELU6": lambda values: values.clip(0, 6),
    "RELU_N1_TO_1": lambda values: values.clip(-1, 1),
}


def simplify(graph: Graph) -> Graph:
    """Layers keep their names. One that absorbs others keeps its own."""
    for step in (
        grouped_conv_to_depthwise,
        fold_pad_into_conv,
        recognize_hard_swish,
        fuse_into_producers,
        affine_to_depthwise,
        fuse_into_producers,
        fold_input_scaling,
        replace_lone_relu6,
        separate_fixed_ranges,
        split_wide_concatenations,
        crop_after_transposed_convs,
    ):
        graph = step(graph)
    return graph


def grouped_conv_to_depthwise(graph: Graph) -> Graph:
    """A CONV_2D with one input channel in each group is a depthwise layer, which has fast kernels."""

    def rule(node: Node) -> list[Node] | None:
        if node.op != "CONV_2D":
            return None
        source, filters, *bias = node.inputs
        channels = source.shape[3]
        if channels == 1 or filters.shape[3] != 1:
            return None
        ranges = filters.quantization and replace(filters.quantization, axis=3)
        weights = constant(filters.name, filters.values.transpose(3, 1, 2, 0).copy(), ranges)
        options = {key: value for key, value in node.options.items() if key != "quantized_bias_type"}
        options["depth_multiplier"] = filters.shape[0] // channels
        return [Node("DEPTHWISE_CONV_2D", (source, weights, *bias), node.outputs, options)]

    return graph.rewrite(rule)


def fold_pad_into_conv(graph: Graph) -> Graph:
    """Drop a PAD where the convolution after it would read the same zeros with SAME padding."""

    def rule(node: Node) -> list[Node] | None:
        if node.op not in ("CONV_2D", "DEPTHWISE_CONV_2D") or node.options["padding"] != "VALID":
            return None
        pad = graph.producers.get(node.inputs[0])
        if not pad or pad.op != "PAD" or not _pads_as_same(pad, node):
            return None
        options = {**node.options, "padding": "SAME"}
        return [replace(node, inputs=(pad.inputs[0], *node.inputs[1:]), options=options)]

    return graph.rewrite(rule)


def _pads_as_same(pad: Node, conv: Node) -> bool:
    source, amounts = pad.inputs[0], pad.inputs[1].values
    for axis, name in ((1, "h"), (2, "w")):
        size, stride = source.shape[axis], conv.options[f"stride_{name}"]
        window = (conv.inputs[1].shape[axis] - 1) * conv.options[f"dilation_{name}_factor"] + 1
        same = (leading_padding("SAME", size, window, stride), -(-size // stride))
        if (amounts[axis, 0], conv.output.shape[axis]) != same:
            return False
    return not amounts[[0, 3]].any()


def recognize_hard_swish(graph: Graph) -> Graph:
    """However it is spelt: chains of arithmetic on one tensor are evaluated, and compared with it."""
    points = np.linspace(-8, 8, 33, dtype=np.float32)
    swish = points * np.clip(points + 3, 0, 6) / 6
    # Tensors that are a function of an earlier one: that one, and the function's values at the points.
    functions: dict[Tensor, tuple[Tensor, np.ndarray]] = {}

    def rule(node: Node) -> list[Node] | None:
        known = [functions.get(t, (t, points)) if t.data is None else (None, t.data) for t in node.inputs]
        roots = {root for root, _ in known if root}
        if (
            node.op not in _ARITHMETIC
            or len(roots) > 1
            or any(t.size > 1 for t in node.inputs if t.data is not None)
        ):
            return None
        values = _ARITHMETIC[node.op](*(each.ravel() for _, each in known))
        root, values = functions[node.output] = roots.pop(), _ARITHMETIC[node.activation](values)
        gain = values[-1] / swish[-1]
        if not gain or not np.allclose(values / gain, swish, atol=1e-3):
            return None
        whole = Node("HARD_SWISH", (root,), (replace(node.output),))
        return [whole, copy_of(whole.output, node.output, gain=1.0 if abs(gain - 1) < 1e-5 else gain)]

    return graph.rewrite(rule)


def replace_lone_relu6(graph: Graph) -> Graph:
    """TFLite Micro's RELU6 does not requantise. A product with 1 does, and takes it as its activation."""
    return graph.rewrite(lambda n: [copy_of(n.inputs[0], n.output, "RELU6")] if n.op == "RELU6" else None)


def separate_fixed_ranges(graph: Graph) -> Graph:
    """Copy the image, or a sigmoid's result, before it is concatenated: its range would bind the rest."""
    fixed = {graph.input}

    def rule(node: Node) -> list[Node] | None:
        if node.op == "CONCATENATION":
            bound = [tensor for tensor in dict.fromkeys(node.inputs) if tensor in fixed]
            copies = {t: replace(t, name=f"{node.name}/input{node.inputs.index(t)}") for t in bound}
            joined = replace(node, inputs=tuple(copies.get(tensor, tensor) for tensor in node.inputs))
            return [*(copy_of(old, new) for old, new in copies.items()), joined]
        kind = OPERATORS[node.op].output_range if node.op in OPERATORS else "own"
        if isinstance(kind, Quantization) or (kind == "shared" and data_inputs(node)[0] in fixed):
            fixed.update(node.outputs)
        return None

    return graph.rewrite(rule)


def copy_of(source: Tensor, output: Tensor, activation: str = "NONE", gain: float = 1.0) -> Node:
    """The same values, in a tensor that can have another range."""
    factor = constant(f"{output.name}/factor", np.full((1, 1, 1, 1), gain, np.float32))
    return Node("MUL", (source, factor), (output,), {"fused_activation_function": activation})


def name_layers(graph: Graph) -> Graph:
    """Replace the converter's long names by ones such as `conv3`, since they end up in the firmware."""
    names: dict[Tensor, str] = {graph.input: "image"}
    counts: Counter[str] = Counter()
    for node in graph.nodes:
        kind = node.op.split("_")[0].lower().removesuffix("enation")
        counts[kind] += 1
        layer = f"{kind}{counts[kind]}"
        names |= {tensor: f"{layer}:{index}" if index else layer for index, tensor in enumerate(node.outputs)}
        for index, tensor in enumerate(node.inputs):
            names.setdefault(tensor, f"{layer}/constant{index}")
    return graph.substitute({tensor: replace(tensor, name=name) for tensor, name in names.items()})
