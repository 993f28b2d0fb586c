"""Folding a model's pixel scaling into its first layers, so that it takes RGB pixels from 0 to 1."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tinyseg.graph.fuse import (
    Affine,
    as_affine,
    bias_values,
    depthwise_affine,
    fold_scaling_into_readers,
    with_weights,
)
from tinyseg.graph.model import Graph, Node, Tensor, constant
from tinyseg.graph.ops import POINTWISE
from tinyseg.graph.pixels import pixel_scaling


def fold_pixels(graph: Graph, pixels: str) -> Graph:
    """The float graph that takes RGB from 0 to 1, for one that wants its pixels as `--pixels` says."""
    (mean, deviation), is_bgr = pixel_scaling(pixels, graph.input.shape[3])
    ones = np.ones(graph.input.shape[3], np.float32)
    scaling = Affine(replace(graph.input), ones / deviation, -ones * mean / deviation)
    if not scaling.is_identity:
        graph = fold_input_scaling(_after(depthwise_affine(scaling, graph.input), graph))
    return _reverse_colours(graph) if is_bgr else graph


def fold_input_scaling(graph: Graph) -> Graph:
    """Folds whatever scales and shifts the image into the convolutions that read it, borders included.

    Zero padding after a shift stands for another value in each channel, which one zero point cannot give.
    So the image gets a channel of ones, whose weights carry the shift: on the padding it is zero too.
    """
    graph = fold_scaling_into_readers(_gather_scaling(graph))
    widened = replace(
        graph.input, name="image/ones", shape=(*graph.input.shape[:3], graph.input.shape[3] + 1)
    )
    settings = (np.array([(0, 0)] * 3 + [(0, 1)], np.int32), np.ones(1, np.float32))
    ones = Node("PADV2", (graph.input, *(constant("image/settings", each) for each in settings)), (widened,))

    def rule(conv: Node) -> list[Node] | None:
        if not _is_dense(conv):
            return None
        before, pads = graph.producers.get(conv.inputs[0]), []
        if before and before.op == "PAD" and not before.inputs[1].values[3].any():
            padded = replace(before.output, shape=(*before.output.shape[:3], widened.shape[3]))
            pads = [replace(before, inputs=(widened, before.inputs[1]), outputs=(padded,))]
            before = graph.producers.get(before.inputs[0])
        affine = as_affine(before) if before and before.activation == "NONE" else None
        if not affine or affine.source is not graph.input:
            return None
        filters = conv.inputs[1].values
        filters = np.concatenate([filters * affine.gain, filters @ affine.shift[:, None]], 3)
        conv = replace(conv, inputs=(pads[0].output if pads else widened, *conv.inputs[1:]))
        return [*pads, with_weights(conv, filters, bias_values(conv))]

    return Graph((ones, *graph.nodes), graph.input, graph.output).rewrite(rule)


def _gather_scaling(graph: Graph) -> Graph:
    """Makes one layer of the steps that scale and shift the image in turn."""
    so_far: dict[Tensor, Affine] = {}

    def rule(node: Node) -> list[Node] | None:
        affine = as_affine(node)
        if affine and (first := so_far.get(affine.source)):
            affine = Affine(graph.input, first.gain * affine.gain, first.shift * affine.gain + affine.shift)
        elif not affine or affine.source is not graph.input:
            return None
        if node.activation == "NONE":
            so_far[node.output] = affine
        return [depthwise_affine(affine, node.output, node.activation)] if first else None

    return graph.rewrite(rule)


def _after(first: Node, graph: Graph) -> Graph:
    return Graph((first, *graph.nodes), first.inputs[0], graph.output)


def _is_dense(node: Node) -> bool:
    return node.op == "CONV_2D" and node.inputs[1].shape[3] == node.inputs[0].shape[3]


def _readers(graph: Graph, tensor: Tensor) -> list[Node]:
    """Of the tensor, or of a padded copy."""
    return [
        reader
        for node in graph.consumers[tensor]
        for reader in (_readers(graph, node.output) if node.op in ("PAD", "PADV2") else [node])
    ]


def _reverse_colours(graph: Graph) -> Graph:
    readers = _readers(graph, graph.input)
    if not all(map(_is_dense, readers)):
        swap = Node("CONV_2D", (replace(graph.input),) * 2, (graph.input,), POINTWISE)
        return _after(with_weights(swap, np.eye(3)[::-1, None, None], np.zeros(3)), graph)

    def reverse(conv: Node) -> list[Node]:
        filters = conv.inputs[1].values
        return [with_weights(conv, filters[..., [2, 1, 0, *range(3, filters.shape[3])]], bias_values(conv))]

    return graph.rewrite(lambda node: reverse(node) if node in readers else None)
