"""Bringing every activation to four axes in NHWC order, whatever a converter left. No value changes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tinyseg.graph.edges import is_channels_first
from tinyseg.graph.model import Graph, Node, Tensor, constant

Order = tuple[int, ...]

_SAME: Order = (0, 1, 2, 3)
_NCHW: Order = (0, 3, 1, 2)
_RESHAPES = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS")
_REDUCTIONS = ("MEAN", "REDUCE_MAX", "SUM")
_ELEMENTWISE = {
    *("ADD", "ADD_N", "SUB", "MUL", "DIV", "MAXIMUM", "MINIMUM", "PRELU", "NEG", "QUANTIZE", "DEQUANTIZE"),
    *("HARD_SWISH", "LEAKY_RELU", "LOGISTIC", "RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1", "TANH"),
    "RSQRT",
}
# The positions of the inputs that have one row for each axis, and the row for an axis that is added.
_BY_AXIS: dict[str, dict[int, int]] = {
    "PAD": {1: 0},
    "PADV2": {1: 0},
    "SLICE": {1: 0, 2: 1},
    "STRIDED_SLICE": {1: 0, 2: 1, 3: 1},
}


def to_nhwc(graph: Graph) -> Graph:
    """An NCHW input or output becomes NHWC too. A TRANSPOSE that cannot be cancelled stays."""
    return _cancel_transposes(_to_four_axes(graph.rewrite(_to_plain_slices).rewrite(_keep_reduced_axes)))


def reshape(source: Tensor, output: Tensor) -> Node:
    return Node("RESHAPE", (source, _integers(output, output.shape)), (output,))


def _integers(owner: Tensor, values: object) -> Tensor:
    return constant(f"{owner.name}/settings", np.array(values, np.int32))


def _is_static(node: Node, data: int = 0) -> bool:
    return all(tensor.data is not None for at, tensor in enumerate(node.inputs) if at != data)


def _to_plain_slices(node: Node) -> Iterator[Node] | None:
    """Splits, and strided slices with masks, as slices that give every bound."""
    if node.op in ("SPLIT", "SPLIT_V") and _is_static(node, int(node.op == "SPLIT")):
        return _split_to_slices(node)
    has_extras = any(map(node.options.get, ("ellipsis_mask", "new_axis_mask", "offset")))
    if node.op == "STRIDED_SLICE" and _is_static(node) and not has_extras:
        return _unmask(node)
    return None


def _split_to_slices(node: Node) -> Iterator[Node]:
    source, axis = node.inputs[::-1] if node.op == "SPLIT" else node.inputs[::2]
    begin, along = np.zeros(len(source.shape), int), axis.values.item()
    for output in node.outputs:
        yield Node("SLICE", (source, _integers(output, begin), _integers(output, output.shape)), (output,))
        begin[along] += output.shape[along]


def _unmask(node: Node) -> Iterator[Node]:
    source, taken = node.inputs[0], [range(size) for size in node.inputs[0].shape]
    for axis, (begin, end, step) in enumerate(
        zip(*(t.values.tolist() for t in node.inputs[1:]), strict=True)
    ):
        begins, ends, shrinks = (
            node.options[f"{m}_mask"] >> axis & 1 for m in ("begin", "end", "shrink_axis")
        )
        indices = taken[axis][None if begins else begin : None if ends or shrinks else end : step]
        taken[axis] = indices[:1] if shrinks else indices
    starts, stops, steps = zip(*((each.start, each.stop, each.step) for each in taken), strict=True)
    part = replace(node.output, shape=tuple(map(len, taken)))
    if min(steps) < 0:
        yield replace(node, op="REVERSE_V2")
        return
    bounds = (starts, part.shape) if max(steps) == 1 else (starts, stops, steps)
    yield Node(
        "SLICE" if max(steps) == 1 else node.op, (source, *(_integers(part, b) for b in bounds)), (part,)
    )
    yield reshape(part, node.output)


def _keep_reduced_axes(node: Node) -> list[Node] | None:
    if node.op not in _REDUCTIONS or not _is_static(node):
        return None
    source = node.inputs[0]
    axes = sorted({axis % len(source.shape) for axis in node.inputs[1].values.ravel().tolist()})
    kept = replace(
        node.output, shape=tuple(1 if at in axes else size for at, size in enumerate(source.shape))
    )
    return [
        Node(node.op, (source, _integers(kept, axes)), (kept,), {"keep_dims": True}),
        reshape(kept, node.output),
    ]


def _to_four_axes(graph: Graph) -> Graph:
    """By leading ones, which is how TFLite broadcasts."""

    def padded(tensor: Tensor) -> Tensor:
        shape = (1,) * (4 - len(tensor.shape)) + tensor.shape
        return replace(tensor, shape=shape, data=None if tensor.data is None else tensor.data.reshape(shape))

    def rule(node: Node) -> list[Node]:
        inputs, options, added = list(node.inputs), dict(node.options), 4 - len(node.inputs[0].shape)
        if node.op in _RESHAPES:
            return [
                Node("RESHAPE", (inputs[0], _integers(node.output, padded(node.output).shape)), node.outputs)
            ]
        if node.op in _ELEMENTWISE or node.op == "CONCATENATION":
            inputs = [tensor if tensor.data is None else padded(tensor) for tensor in inputs]
        if node.op == "CONCATENATION":
            options["axis"] = options["axis"] % (4 - added) + added
        elif node.op == "FULLY_CONNECTED":
            options["keep_num_dims"] = inputs[0].shape[-1] == inputs[1].shape[-1]
        elif added > 0 and _is_static(node):
            if node.op in (*_REDUCTIONS, "TRANSPOSE"):
                leading = range(added if node.op == "TRANSPOSE" else 0)
                inputs[1] = _integers(node.output, [*leading, *(inputs[1].values + added)])
            for at, fill in _BY_AXIS.get(node.op, {}).items():
                rows = inputs[at].values
                inputs[at] = _integers(node.output, [*np.full((added, *rows.shape[1:]), fill), *rows])
        return [Node(node.op, tuple(inputs), node.outputs, options)]

    graph = graph.rewrite(rule)
    return graph.substitute({t: padded(t) for t in graph.tensors if t.data is None and len(t.shape) < 4})


def _cancel_transposes(graph: Graph) -> Graph:
    """Each transpose is put off until a layer needs its own order, by when another has mostly undone it."""
    source = graph.input
    if is_channels_first(source.shape):
        source = replace(source, shape=_permuted(source.shape, _inverse(_NCHW)))
    views = _Views({graph.input: (source, _SAME if source is graph.input else _NCHW)})
    for node in graph.nodes:
        views.add(node)
    is_nchw = views.of[graph.output][1] == _NCHW or source is not graph.input
    output = views.stored_as(graph.output, _NCHW if is_nchw else _SAME)
    return Graph(tuple(views.nodes), source, output).ending_at(output)


class _Views:
    def __init__(self, known: dict[Tensor, tuple[Tensor, Order]]) -> None:
        self.of = known
        """Each old tensor is a new one, transposed by an order."""
        self.nodes: list[Node] = []

    def add(self, node: Node) -> None:
        is_regular = all(len(t.shape) == 4 for t in (*node.inputs, *node.outputs) if t.data is None)
        activations = [tensor for tensor in node.inputs if tensor.data is None]
        if is_regular and (moved := _as_transpose(node)):
            stored, order = self.of[node.inputs[0]]
            self.of[node.output] = stored, _permuted(order, moved)
            return
        is_free = node.op in _ELEMENTWISE or node.op == "CONCATENATION"
        follows = is_regular and (is_free or (node.op in (*_REDUCTIONS, *_BY_AXIS) and _is_static(node)))
        order = self.of[max(activations, key=lambda tensor: tensor.size)][1] if follows else _SAME
        inputs = [self.stored_as(t, order) if is_free or t.data is None else t for t in node.inputs]
        outputs, options = node.outputs, dict(node.options)
        if order != _SAME:
            outputs = (replace(node.output, shape=_permuted(node.output.shape, _inverse(order))),)
            if node.op == "CONCATENATION":
                options["axis"] = order[options["axis"]]
            if node.op in _REDUCTIONS:
                inputs[1] = _integers(node.output, sorted(order[axis] for axis in inputs[1].values))
            for at in _BY_AXIS.get(node.op, ()):
                inputs[at] = _integers(node.output, inputs[at].values[list(_inverse(order))])
        self.nodes.append(Node(node.op, tuple(inputs), outputs, options))
        self.of |= {old: (new, order) for old, new in zip(node.outputs, outputs, strict=True)}

    def stored_as(self, tensor: Tensor, order: Order) -> Tensor:
        """The tensor that gives this one when it is transposed by `order`."""
        if tensor.data is not None:
            values = tensor.data if order == _SAME else tensor.data.transpose(_inverse(order)).copy()
            return constant(tensor.name, values, tensor.quantization)
        stored, own = self.of[tensor]
        if own == order:
            return stored
        moved = _permuted(own, _inverse(order))
        result = replace(stored, name=tensor.name, shape=_permuted(stored.shape, moved))
        long_axes = [axis for axis in moved if stored.shape[axis] > 1]
        if long_axes != sorted(long_axes):
            self.nodes.append(Node("TRANSPOSE", (stored, _integers(result, moved)), (result,)))
        elif result.shape != stored.shape:
            self.nodes.append(reshape(stored, result))
        else:
            return stored
        return result


def _as_transpose(node: Node) -> Order | None:
    """A reshape that only moves axes of size 1 is a transpose, and converters write it as either."""
    if node.op == "TRANSPOSE" and _is_static(node):
        return tuple(node.inputs[1].values.tolist())
    old, new = node.inputs[0].shape, node.output.shape
    if node.op != "RESHAPE" or [size for size in old if size > 1] != [size for size in new if size > 1]:
        return None
    axes = {
        is_long: iter([at for at, size in enumerate(old) if (size > 1) == is_long])
        for is_long in (False, True)
    }
    return tuple(next(axes[size > 1]) for size in new)


def _permuted(values: tuple[int, ...], order: Order) -> tuple[int, ...]:
    return tuple(values[axis] for axis in order)


def _inverse(order: Order) -> Order:
    return tuple(np.argsort(order).tolist())
