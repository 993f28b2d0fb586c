"""Passes that tidy a float graph as converters leave it. Each keeps what the graph computes."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from tinyseg.graph.model import Graph, Node, Tensor, constant
from tinyseg.graph.ops import leading_padding


def simplify(graph: Graph) -> Graph:
    return name_layers(fold_pad_into_conv(grouped_conv_to_depthwise(graph)))


def grouped_conv_to_depthwise(graph: Graph) -> Graph:
    """A CONV_2D with one input channel in each group is a depthwise layer, which has fast kernels."""

    def rule(node: Node) -> list[Node] | None:
        if node.op != "CONV_2D":
            return None
        source, filters, *bias = node.inputs
        channels = source.shape[3]
        if channels == 1 or filters.shape[3] != 1:
            return None
        weights = constant(filters.name, filters.values.transpose(3, 1, 2, 0).copy())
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
