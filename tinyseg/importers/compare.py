"""The check that every import passes: the graph computes what its source does."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from tinyseg.errors import GateError
from tinyseg.graph import Graph
from tinyseg.graph.oracle import litert_interpreter

_TOLERANCE = 1e-3
"""Of the output's largest value. Rounding gives about 1e-6, and a wrong layout about 1."""


def require_match(graph: Graph, samples: np.ndarray, outputs: Iterable[np.ndarray], advice: str) -> float:
    """The largest difference from the source's `outputs`, as a share of their largest value. All is NHWC."""
    run, worst = litert_interpreter(graph), 0.0
    for sample, wanted in zip(samples, outputs, strict=True):
        given, largest = run(np.ascontiguousarray(sample)), np.abs(wanted).max()
        error = np.abs(given - wanted).max() if given.shape[1:] == wanted.shape[-3:] else np.inf
        if not error <= _TOLERANCE * largest:
            raise GateError(
                f"The converted model differs from its source by {error:.3g}, on outputs of up to "
                f"{largest:.3g}. {advice}"
            )
        worst = max(worst, float(error / (largest or 1)))
    return worst
