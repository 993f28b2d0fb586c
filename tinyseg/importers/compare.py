"""The check that every import passes: the graph computes what its source does."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from tinyseg.errors import GateError, TinysegError
from tinyseg.graph import Graph, Node, Tensor
from tinyseg.graph.oracle import litert_interpreter
from tinyseg.importers.imported import Imported

_TOLERANCE = 1e-3
"""Of the output's largest value. Rounding gives about 1e-6, and a wrong layout about 1."""
_MOST_ERROR = 0.05
"""A model that magnifies rounding errors, as an untrained one can, is allowed for them up to a point."""
_ROUNDED_TOLERANCE = 0.05
"""For a source that rounds its activations, where a tie can fall either way: mean error over mean value."""


def require_match(
    imported: Imported,
    inputs: np.ndarray,
    outputs: Sequence[np.ndarray],
    nudged_outputs: Callable[[], Sequence[np.ndarray]],
    advice: str,
) -> None:
    """`outputs` are the source's for `inputs`, and `nudged_outputs` for `nudged(inputs)`. All are NHWC.

    Only the source can earn an allowance: a wrong import may well be unsteady, and must not excuse itself.
    """
    run, neighbours = litert_interpreter(_with_rounding(imported)), cache(nudged_outputs)
    measure, tolerance = (np.mean, _ROUNDED_TOLERANCE) if imported.learned else (np.max, _TOLERANCE)
    is_excused = is_proven = False
    for index, (sample, wanted) in enumerate(zip(inputs, outputs, strict=True)):
        given, size = run(np.ascontiguousarray(sample)), measure(np.abs(wanted))
        if not np.isfinite(size):
            raise TinysegError("The model itself gives NaN or infinity. Check its weights.")
        error = measure(np.abs(given - wanted)) if given.shape[1:] == wanted.shape[-3:] else np.inf
        allowed = tolerance * size
        if allowed < error < np.inf and not imported.learned:
            wobble = np.abs(neighbours()[index] - wanted).max()
            # An input in a scaling that the model does not expect can make it chaotic, and proves nothing.
            if min(error, wobble) > _MOST_ERROR * size:
                is_excused = True
                continue
            allowed = wobble
        if not error <= allowed:
            raise GateError(
                f"The import differs from its source by {error:.3g}, on outputs of {size:.3g}. {advice}"
            )
        # A blank output, as from a saturated sigmoid, would match a wrong import too.
        is_proven |= np.ptp(wanted.reshape(-1, wanted.shape[-1]), axis=0).max() > allowed
    if not len(inputs) or (is_excused and not is_proven):
        raise GateError(
            "The import cannot be checked: rounding errors alone change the model's output by over "
            f"{_MOST_ERROR:.0%}. Check its weights, and give --pixels."
        )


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
