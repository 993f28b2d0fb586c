"""A user's int8 model file, as a graph that the oracle and both runtimes can take."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from tinyseg.errors import GateError, TinysegError
from tinyseg.graph.check import check_int8
from tinyseg.graph.edges import is_channels_first
from tinyseg.graph.freeze import FrozenModel
from tinyseg.graph.layout import to_nhwc
from tinyseg.graph.legalize import fold_space_to_batch, split_wide_concatenations
from tinyseg.graph.model import Graph
from tinyseg.graph.oracle import litert_interpreter
from tinyseg.graph.tflite import open_tflite

_FLOAT_SUFFIXES = (".onnx", ".keras", ".h5", ".pt", ".pt2", ".pth", ".pb")
_LAYOUT_OPS = ("TRANSPOSE", "SQUEEZE", "EXPAND_DIMS")


def load_int8(path: Path, size: tuple[int, int] | None = None, output: str | None = None) -> Graph:
    """Float or uint8 edges are cut off, open sizes are fixed, and NCHW becomes NHWC. The bytes stay."""
    if path.suffix.lower() in _FLOAT_SUFFIXES:
        raise TinysegError(
            f"{path} is not a .tflite file. Quantise it with `tinyseg convert`, and give the model.tflite."
        )
    source = FrozenModel(open_tflite(path), size, output)
    inner = _without_edges(source.graph())
    graph = fold_space_to_batch(inner)
    is_moved = any(node.op in _LAYOUT_OPS for node in graph.nodes)
    graph = split_wide_concatenations(to_nhwc(graph) if is_moved else graph)
    check_int8(graph)
    if is_moved:
        _require_same_bytes(graph, inner)
    return graph


def is_int8(graph: Graph) -> bool:
    """Whether its layers compute in integers. A float model may hold int8 weights, or pairs that round."""
    computed = (node.output for node in graph.nodes if node.op != "QUANTIZE")
    return any(tensor.dtype in ("int8", "uint8", "int16") and tensor.quantization for tensor in computed)


def _without_edges(graph: Graph) -> Graph:
    readers, last = graph.consumers[graph.input], graph.producers.get(graph.output)
    if graph.input.dtype != "int8" and [(node.op, node.output.dtype) for node in readers] == [
        ("QUANTIZE", "int8")
    ]:
        graph = Graph(
            tuple(node for node in graph.nodes if node not in readers), readers[0].output, graph.output
        )
    if last and last.op in ("QUANTIZE", "DEQUANTIZE") and last.inputs[0].dtype == "int8" != last.output.dtype:
        graph = graph.ending_at(last.inputs[0])
    return graph


def _require_same_bytes(graph: Graph, source: Graph) -> None:
    image = np.random.default_rng(0).integers(-128, 128, graph.input.shape, np.int8)
    is_nchw = is_channels_first(source.input.shape)
    moved = np.ascontiguousarray(image.transpose(0, 3, 1, 2)) if is_nchw else image
    try:
        wanted, given = litert_interpreter(source)(moved), litert_interpreter(graph)(image)
    except (RuntimeError, ValueError) as error:
        raise TinysegError(f"LiteRT rejects the model: {str(error).strip()} Export it again.") from error
    if not any(np.array_equal(each.ravel(), wanted.ravel()) for each in (given, np.moveaxis(given, -1, 1))):
        raise GateError("Without its transposes, the model gives other bytes. Give the float model instead.")
