"""The tables from which firmware/common/ts_details.c works out each pixel's confidence."""

from __future__ import annotations

import numpy as np

from tinyseg.emit.render import render
from tinyseg.graph import Graph, Tensor
from tinyseg.graph.mask import WHOLE_STEP, gives_probabilities, logits_positions, spans_probabilities

_STORED = np.arange(-128, 128)
_CERTAIN = 255
_EXPONENTIAL_OF_ZERO = 2**16 - 1


def render_details(graph: Graph, logits: Tensor) -> str:
    """`logits` is the tensor that the runtime holds when it makes the mask."""
    output = graph.output
    rows, columns = (logits_positions(graph, logits, axis) for axis in (0, 1))
    needs_softmax = output.hwc[2] > 1 and not gives_probabilities(graph)
    return render(
        "project/ts_details_tables.h.j2",
        channels=output.hwc[2],
        positions=None if logits is output else {"row": rows, "column": columns},
        blends=bool((np.r_[rows, columns] % WHOLE_STEP).any()),
        exponentials=_exponentials(output) if needs_softmax else None,
        confidences=_confidences(output),
    )


def _exponentials(output: Tensor) -> np.ndarray:
    return np.rint(_EXPONENTIAL_OF_ZERO * np.exp(-output.scale * np.arange(256))).astype(int)


def _confidences(output: Tensor) -> np.ndarray:
    """Where one stored value is enough: it is a probability, or the only channel."""
    real = output.scale * (_STORED - output.zero_point)
    if output.hwc[2] == 1:
        foreground = real if spans_probabilities(output) else (1 + np.tanh(real / 2)) / 2
        real = np.maximum(foreground, 1 - foreground)
    return np.rint(_CERTAIN * np.clip(real, 0, 1)).astype(int)
