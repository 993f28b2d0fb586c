"""Operators that come down to a table of 256 values: the input, functions of one value, and softmax."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from tinyseg.graph import Graph, Node, Tensor
from tinyseg.graph.oracle import oracle
from tinyseg.graph.pixels import PixelTable
from tinyseg.plan.costs import tally
from tinyseg.plan.layers import Read, Rows, Struct, Work, struct
from tinyseg.plan.lower.scales import Scale, divide_by_power, multiply_q31
from tinyseg.plan.lower.views import Builder, View

_POINTWISE = {
    "ADD",
    "SUB",
    "MUL",
    "PRELU",
    "HARD_SWISH",
    "LEAKY_RELU",
    "LOGISTIC",
    "QUANTIZE",
    "RELU",
    "RELU6",
    "RSQRT",
    "TANH",
}
_EVERY_VALUE = np.arange(256).astype(np.int8)


def input_parameters(tensor: Tensor, pixels: PixelTable | None) -> Struct:
    _, width, channels = tensor.hwc
    plain = PixelTable.centred(channels)
    flips = (
        pixels is not None and pixels.sources == plain.sources and np.array_equal(pixels.values, plain.values)
    )
    table = None if flips else pixels
    return struct(
        "ts_input_parameters",
        table=table.values.ravel() if table else None,
        sources=np.array(table.sources, np.int32) if table else None,
        width=width,
        channels=channels,
        flip=-128 * flips,
    )


def lower_input(builder: Builder, image: Rows, pixels: PixelTable | None) -> View:
    """The estimate ignores the table, so that the plan is the same whatever the pixels."""
    tensor = builder.graph.input
    work = Work(
        "ts_input", input_parameters(tensor, pixels), tally("input", vector=builder.vectors(image.row_bytes))
    )
    return builder.add(work, [Read(image, tuple(range(image.height)))], tensor.hwc)


def is_pointwise(node: Node) -> bool:
    """Whether it does the same to every value, whatever its place."""
    return node.op in _POINTWISE and all(t.size == 1 for t in node.inputs if t.data is not None)


def find_functions(graph: Graph) -> dict[Node, Tensor]:
    """The nodes whose every value is a function of one value of an earlier tensor, and that tensor."""
    roots: dict[Tensor, Tensor] = {}
    for node in graph.nodes:
        if is_pointwise(node):
            sources = {roots.get(t, t) for t in node.inputs if t.data is None}
            if len(sources) == 1:
                roots[node.output] = sources.pop()
    return {graph.producers[tensor]: root for tensor, root in roots.items()}


def lower_function(builder: Builder, node: Node, root: Tensor) -> View:
    table, view = _tabulate(builder.graph, root, node.output), builder.view(root)
    if np.array_equal(table, _EVERY_VALUE):
        return view
    height, width, channels = view.shape
    parameters = struct("ts_lookup_parameters", table=table, size=width * channels)
    sixteens, rest = divmod(width * channels, 16)
    work = Work("ts_lookup", parameters, tally("lookup", sixteen=sixteens, rest=rest))
    return builder.add_uniform(work, [builder.dense(view).read(range(height))], width, channels)


def _tabulate(graph: Graph, root: Tensor, output: Tensor) -> np.ndarray:
    """The oracle runs the nodes between the two on every value, so the table is its arithmetic."""
    chain = graph.between(root, output)
    resized = {
        tensor: replace(tensor, shape=(1, 1, 256, 1)) for tensor in chain.tensors if tensor.data is None
    }
    return oracle(chain.substitute(resized))(_EVERY_VALUE).ravel()


def lower_softmax(builder: Builder, node: Node) -> View:
    height, width, channels = node.output.hwc
    table = _exponentials(node.options["beta"] * node.inputs[0].scale)
    parameters = struct("ts_softmax_parameters", exponentials=table, width=width, channels=channels)
    work = Work("ts_softmax", parameters, tally("softmax", pixel=width, value=width * channels))
    read = builder.dense(builder.view(node.inputs[0])).read(range(height))
    return builder.add_uniform(work, [read], width, channels)


def _exponentials(step: float) -> np.ndarray:
    """exp(-n * step) in Q0.31, by TFLite's fixed-point method: whole quarters times a series for the rest."""
    scale, quarter = Scale.of(min(step * 2**26, 2**31 - 1)), 2**24
    distances = np.arange(256, dtype=np.int64)
    counts = distances <= 31 * 2**26 >> int(-scale.shift)
    powers = scale.apply(-distances * counts)  # Q5.26
    rest = powers % quarter - quarter
    x = 32 * rest + 2**28
    square = multiply_q31(x, x)
    higher = multiply_q31(
        divide_by_power(multiply_q31(square, square), 2) + multiply_q31(square, x), _q31(1 / 3)
    )
    centre = _q31(math.exp(-1 / 8))
    result = centre + multiply_q31(x + divide_by_power(higher + square, 1), centre)
    for bit in range(7):
        result = np.where(
            (rest - powers) & (quarter << bit), multiply_q31(result, _q31(math.exp(-(2**bit) / 4))), result
        )
    return (np.where(powers == 0, 2**31 - 1, result) * counts).astype(np.int32)


def _q31(value: float) -> int:
    return round(value * 2**31)
