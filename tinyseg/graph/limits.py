"""The largest model that tinyseg takes. See docs/limits.md."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tinyseg.errors import TinysegError
from tinyseg.graph.model import Graph

MOST_FILE_BYTES = 512 * 2**20
MOST_LAYERS = 5000
MOST_TENSORS = 8 * MOST_LAYERS
MOST_AXES = 6
MOST_VALUES = 2**26
MOST_INPUT_SIDE = 4096
MOST_WINDOW = 4096
"""Of a filter with its dilation, of a pooling, and of a stride."""
MOST_TRANSPOSED_STRIDE = 32


def require_within(what: str, count: int, most: int, advice: str = "Use a smaller model.") -> None:
    if count > most:
        raise TinysegError(f"{what} is {count:,}, and the limit is {most:,}. {advice}")


def check_input_shape(shape: Sequence[int]) -> None:
    advice = "Export the model for a smaller image."
    require_within("The longest axis of the input", max(shape, default=1), MOST_INPUT_SIDE, advice)
    require_within("The input's number of values", math.prod(shape), MOST_VALUES, advice)


def check_limits(graph: Graph) -> None:
    check_input_shape(graph.input.shape)
    require_within("The model's number of layers", len(graph.nodes), MOST_LAYERS)
    largest = max(graph.tensors, key=lambda tensor: tensor.size)
    require_within(f"The number of values in `{largest.name[:200]}`", largest.size, MOST_VALUES)
