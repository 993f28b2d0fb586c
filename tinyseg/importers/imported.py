"""What every importer gives."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from tinyseg.graph import Graph, Quantization, Tensor


@dataclass(frozen=True)
class Imported:
    graph: Graph
    """NHWC, and seen to match its source. It takes its pixels as the source does."""
    learned: Mapping[Tensor, Quantization] = field(default_factory=dict)
    """The ranges that the source was trained with, if any."""
    notes: tuple[str, ...] = ()
    """What the user should be told."""

    @property
    def is_int8(self) -> bool:
        return self.graph.input.dtype == "int8"
