"""The check that every import passes: the graph computes what its source does."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from tinyseg.errors import GateError, TinysegError
from tinyseg.graph import Graph, Node, Tensor
from tinyseg.graph.oracle import Interpreter, litert_interpreter
from tinyseg.importers.imported import Imported

_TOLERANCE = 1e-3
"""Of the output's largest value. Rounding gives about 1e-6, and a wrong layout about 1."""
_FLOAT_ERROR, _MOST_ERROR = 1e-5, 0.05
"""A model that magnifies rounding errors, as an untrained one can, is allowed for them up to a point."""
_ROUNDED_TOLERANCE = 0.05
"""For a source that rounds its activations, where a tie can fall either way: mean error over mean value."""


def require_match(imported: Imported, inputs: np.ndarray, outputs: Iterable[np.ndarray], advice: str) -> None:
    """`outputs` are the source's for `inputs`. All are NHWC."""
    run = litert_interpreter(_with_rounding(imported))
    measure, tolerance = (np.mean, _ROUNDED_TOLERANCE) if imported.learned else (np.max, _TOLERANCE)
    errors, matched = [], False
    for sample, wanted in zip(inputs, outputs, strict=True):
        given, size = run(np.ascontiguousarray(sample)), measure(np.abs(wanted))
        if not np.isfinite(size):
            raise TinysegError("The model itself gives NaN or infinity. Check its weights.")
        error = measure(np.abs(given - wanted)) if given.shape[1:] == wanted.shape[-3:] else np.inf
        wobble = 0 if error <= tolerance * size else _wobble(run, sample, measure)
        if error <= max(tolerance * size, min(wobble, _MOST_ERROR * size)):
            matched = True
            continue
        errors.append(f"by {error:.3g}, on outputs of {size:.3g}")
        # An input in a scaling that the model does not expect can make it chaotic, and then proves nothing.
        if imported.learned or not wobble > _MOST_ERROR * size:
            matched = False
            break
    if not matched:
        raise GateError(f"The import differs from its source {errors[-1]}. {advice}")


def _wobble(run: Interpreter, sample: np.ndarray, measure: Callable[..., Any]) -> float:
    """How far the output moves for a change of the input no larger than float32's errors along the way."""
    noise = np.random.default_rng(0).standard_normal(sample.shape, np.float32)
    return float(measure(np.abs(run(sample * (1 + _FLOAT_ERROR * noise)) - run(sample))))


def as_nhwc(output: np.ndarray, is_nchw: bool) -> np.ndarray:
    """An output of (N, H, W) has had its one channel squeezed away."""
    if output.ndim not in (3, 4):
        raise TinysegError(
            f"The model's output has the shape {output.shape}, and is no image. Choose another output."
        )
    return output[..., None] if output.ndim == 3 else np.moveaxis(output, 1, 3) if is_nchw else output


def _with_rounding(imported: Imported) -> Graph:
    """The graph with its activations rounded to the ranges that were learned, as the source rounds them."""
    graph, nodes, rounded = imported.graph, [], dict[Tensor, Tensor]()
    for node in (None, *graph.nodes):
        if node:
            nodes.append(replace(node, inputs=tuple(rounded.get(tensor, tensor) for tensor in node.inputs)))
        if (tensor := node.output if node else graph.input) in imported.learned:
            steps = replace(tensor, dtype="int8", quantization=imported.learned[tensor])
            rounded[tensor] = replace(tensor)
            nodes += [Node("QUANTIZE", (tensor,), (steps,)), Node("DEQUANTIZE", (steps,), (rounded[tensor],))]
    return Graph(tuple(nodes), graph.input, rounded.get(graph.output, graph.output))
