"""A user's model file, as a graph that the oracle and both runtimes can take."""

from __future__ import annotations

from pathlib import Path

from tinyseg.errors import TinysegError
from tinyseg.graph.check import check_int8
from tinyseg.graph.legalize import fold_space_to_batch, split_wide_concatenations
from tinyseg.graph.model import Graph
from tinyseg.graph.tflite import read_tflite

_FLOAT_SUFFIXES = (".onnx", ".keras", ".h5", ".pt", ".pth", ".pb")


def load_int8(path: Path) -> Graph:
    if path.suffix.lower() in _FLOAT_SUFFIXES:
        raise TinysegError(
            f"{path} is not a .tflite file. Export it to one in full int8, input and output included."
        )
    graph = split_wide_concatenations(fold_space_to_batch(read_tflite(path)))
    check_int8(graph)
    return graph
