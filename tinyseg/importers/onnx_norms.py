"""Carrying group and instance norm through onnx2tf, which would break them up and guess at their layout.

Each goes in as a local response normalisation, which both formats have as one operator and no accepted
model holds. Its radius carries the number of groups, and its bias the epsilon.
"""

from __future__ import annotations

import copy
from collections.abc import Callable

import numpy as np
import onnx
from onnx import helper

from tinyseg.graph import Graph, Node
from tinyseg.graph.group_norm import GroupNorm
from tinyseg.graph.supported import refuse_layers
from tinyseg.importers.onnx_graph import attribute, replace_nodes, store

_NORMS = ("InstanceNormalization", "GroupNormalization")


def disguise_norms(model: onnx.ModelProto, run: Callable[[bytes], list[np.ndarray]]) -> None:
    """`run` gives a model's outputs, and so the shapes and weights that exporters compute in many ways."""
    graph = model.graph
    norms = [(node, *_ends(graph, node)) for node in graph.node if node.op_type in _NORMS]
    if not norms:
        return
    names = {name: None for node, *ends in norms for name in (*node.input, *ends)}
    opened = copy.deepcopy(model)
    del opened.graph.output[:]
    opened.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    values = dict(zip(names, run(opened.SerializeToString()), strict=True))
    stand_ins, faults = {}, []
    for node, source, result in norms:
        if values[node.input[0]].ndim == 4:
            source, result = node.input[0], node.output[0]
        elif values[source].shape != values[result].shape:
            source = node.input[0]
        shape, (scale, shift) = values[source].shape, (values[name] for name in node.input[1:])
        groups = attribute(node, "num_groups", len(scale))
        if len(shape) != 4 or shape[1] % groups:
            faults.append((node.name or result, node.op_type, "works on a tensor that is not an image"))
            continue
        affine = [np.repeat(each, shape[1] // len(each)) for each in (scale, shift)]
        stand_ins[result] = _stand_in(graph, source, result, groups, attribute(node, "epsilon", 1e-5), affine)
    refuse_layers(faults)
    replace_nodes(model, stand_ins)


def restore_norms(graph: Graph) -> Graph:
    def rule(node: Node) -> list[Node] | None:
        if node.op != "LOCAL_RESPONSE_NORMALIZATION":
            return None
        return GroupNorm(node.inputs[0], node.output, node.options["radius"], node.options["bias"]).nodes()

    return graph.rewrite(rule)


def _ends(graph: onnx.GraphProto, norm: onnx.NodeProto) -> tuple[str, str]:
    """PyTorch writes a group norm as an instance norm between two reshapes. Gives what lies beyond those."""
    reshapes = [node for node in graph.node if node.op_type == "Reshape"]
    return (
        next((node.input[0] for node in reshapes if node.output[0] == norm.input[0]), norm.input[0]),
        next((node.output[0] for node in reshapes if node.input[0] == norm.output[0]), norm.output[0]),
    )


def _stand_in(
    graph: onnx.GraphProto, source: str, result: str, groups: int, epsilon: float, affine: list[np.ndarray]
) -> list[onnx.NodeProto]:
    """The scale and shift go in as batch norm, whose layout needs no guess."""
    plain, zeros = f"{result}/plain", np.zeros_like(affine[0])
    weights = [store(graph, f"{result}/{at}", each) for at, each in enumerate([*affine, zeros, zeros + 1])]
    return [
        helper.make_node("LRN", [source], [plain], f"{result}/norm", size=2 * groups + 1, bias=epsilon),
        helper.make_node("BatchNormalization", [plain, *weights], [result], f"{result}/affine", epsilon=0.0),
    ]
