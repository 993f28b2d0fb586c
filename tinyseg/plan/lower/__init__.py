"""From a Graph to layers of row kernels."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from tinyseg.graph import Graph, Node, Tensor
from tinyseg.graph.mask import WHOLE_STEP, before_last_resize, logits_positions
from tinyseg.plan.job import Job
from tinyseg.plan.layers import Layer, Program, Read, Rows
from tinyseg.plan.lower import binary, conv, movement, pooling, resizing, tables
from tinyseg.plan.lower.unread import drop_unread_channels
from tinyseg.plan.lower.views import Builder, View

# Functions of one value are not here: they all become tables.
_LOWERINGS: dict[str, Callable[[Builder, Node], View | list[View]]] = {
    "ADD": binary.lower_binary,
    "ARG_MAX": resizing.lower_arg_max,
    "AVERAGE_POOL_2D": pooling.lower_pool,
    "CONCATENATION": movement.lower_concatenation,
    "CONV_2D": conv.lower_conv,
    "DEPTH_TO_SPACE": movement.lower_depth_to_space,
    "DEPTHWISE_CONV_2D": conv.lower_conv,
    "FULLY_CONNECTED": conv.lower_fully_connected,
    "MAX_POOL_2D": pooling.lower_pool,
    "MEAN": pooling.lower_reduction,
    "MUL": binary.lower_binary,
    "PAD": movement.lower_pad,
    "PADV2": movement.lower_pad,
    "PRELU": binary.lower_binary,
    "REDUCE_MAX": pooling.lower_reduction,
    "RESHAPE": movement.lower_reshape,
    "RESIZE_BILINEAR": resizing.lower_resize,
    "RESIZE_NEAREST_NEIGHBOR": resizing.lower_resize,
    "SLICE": movement.lower_slice,
    "SOFTMAX": tables.lower_softmax,
    "SPLIT": movement.lower_split,
    "SPLIT_V": movement.lower_split,
    "STRIDED_SLICE": movement.lower_strided_slice,
    "SUB": binary.lower_binary,
    "TRANSPOSE_CONV": conv.lower_transposed_conv,
}


def checked_logits(job: Job) -> Tensor:
    """The tensor whose checksum the self-test compares."""
    return before_last_resize(job.graph) if job.output == "mask" else job.graph.output


def lower(job: Job) -> Program:
    graph, logits = drop_unread_channels(job.graph), checked_logits(job)
    builder = Builder(graph, job.kernels)
    height, width, channels = graph.input.hwc
    image = Rows("image", height, width * channels)
    builder.views[graph.input] = tables.lower_input(builder, image, job.pixels)
    _lower_nodes(builder, graph.ending_at(logits))
    view = builder.view(logits)
    output = stored = builder.whole(view)
    if job.output == "mask":
        builder.node = graph.producers.get(graph.output)
        view = View.of(stored, range(stored.height), *view.shape[1:])
        output = builder.whole(resizing.lower_mask(builder, logits, view))
        _keep_logits(builder, output, stored, logits_positions(job.graph, logits, 0) // WHOLE_STEP)
    return Program(_only_needed(builder.layers.values(), (output, stored)), image, stored)


def _keep_logits(builder: Builder, mask: Rows, logits: Rows, rows: np.ndarray) -> None:
    """Confidence comes from the last read of the mask's layer, which must therefore be of the logits."""
    layer = builder.layers[mask]
    if layer.reads[-1].source is not logits:
        builder.layers[mask] = replace(layer, reads=(*layer.reads, Read(logits, tuple(rows.tolist()))))


def _lower_nodes(builder: Builder, graph: Graph) -> None:
    functions = tables.find_functions(graph)
    for node in graph.nodes:
        builder.node = node
        if node in functions:
            result: View | list[View] = tables.lower_function(builder, node, functions[node])
        else:
            result = _LOWERINGS[node.op](builder, node)
        builder.views.update(zip(node.outputs, result if isinstance(result, list) else [result], strict=True))


def _only_needed(layers: Iterable[Layer], results: Iterable[Rows]) -> tuple[Layer, ...]:
    """Drops the layers that were folded into their readers, and the rows that strides and slices skip."""
    needed: dict[Rows | None, set[int]] = defaultdict(
        set, {rows: set(range(rows.height)) for rows in results}
    )
    kept = []
    for layer in reversed(list(layers)):
        if steps := tuple(step for step, row in enumerate(layer.writes) if row in needed[layer.output]):
            kept.append(replace(layer, steps=steps))
            for read in layer.reads:
                needed[read.source].update(read.rows[step] for step in steps)
    return tuple(reversed(kept))
