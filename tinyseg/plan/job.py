"""What a runtime's planner is asked for, and what every planner answers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from tinyseg.board import Core
from tinyseg.camera import Camera, Converter
from tinyseg.graph import Graph
from tinyseg.graph.pixels import PixelTable

Kernels = Literal["portable", "dsp", "helium"]
Output = Literal["mask", "logits"]
Goal = Literal["balanced", "speed", "ram"]

BLOCK_ALIGNMENT = 16
BUFFER_ALIGNMENT = 32
"""A library puts each of the caller's buffers on a cache line, for DMA."""


@dataclass(frozen=True, eq=False)
class Job:
    graph: Graph
    output: Output
    pixels: PixelTable | None
    """None when the caller fills the int8 input tensor."""
    core: Core
    room: Mapping[str, int]
    """The bytes of each RAM bank that the workspace may take, fastest bank first."""
    goal: Goal = "balanced"
    flash_room: int = 2**31
    """The flash that the library may take."""
    rows: bool = False
    """The caller hands over each row of the input once, and takes each row of the output as it is made."""
    camera: Camera | None = None
    most_instructions: int | None = None
    """On the estimate. It comes before the goal, but after fitting."""

    @property
    def kernels(self) -> Kernels:
        return self.core.kernels

    @cached_property
    def converter(self) -> Converter | None:
        return Converter(self.camera, self.graph.input.hwc) if self.camera else None

    @property
    def image_bytes(self) -> int:
        return self.graph.input.nbytes

    @property
    def output_bytes(self) -> int:
        height, width, _ = self.graph.output.hwc
        return height * width if self.output == "mask" else self.graph.output.nbytes

    @property
    def input_rows(self) -> int:
        """Of what the model's calls take: the image, or in rows mode any camera's frame."""
        return self.camera.height if self.rows and self.camera else self.graph.input.hwc[0]

    @property
    def input_row_bytes(self) -> int:
        return self.camera.row_bytes if self.rows and self.camera else self.image_bytes // self.input_rows

    @property
    def output_row_bytes(self) -> int:
        return self.output_bytes // self.graph.output.hwc[0]


@dataclass(frozen=True)
class LayerCost:
    name: str
    op: str
    shape: tuple[int, ...]
    macs: int
    weight_bytes: int
    live_bytes: int
    """The most workspace in use while the layer runs."""
    instructions_estimate: int | None = None
    node: str = ""
    """The name of the graph's node that the layer computes, or part of it. Empty for the input's layer."""


@dataclass(frozen=True)
class Footprint:
    blocks: Mapping[str, int]
    """Workspace bytes by bank, in the order that `tinyseg_init` takes them. Over the room if it must be."""
    state_bytes: int
    """The `tinyseg_model` struct and any statics."""
    stack_bytes: int
    flash_bytes: int
    layers: tuple[LayerCost, ...]
    """In the order of the indices that an observer receives."""
    peak: tuple[tuple[str, int], ...]
    """What is live when the workspace is fullest: names and bytes, largest first."""
    instructions_estimate: int | None = None
    call_instructions_estimate: int | None = None
    """In rows mode, the longest call."""
    pieces: tuple[int, ...] = ()
    """Where the workspace can be cut in only one way, the sizes that it then has, largest first."""
