"""For tests and benchmarks: build a graph once, whether or not it fits, and run inputs through it.

with build_bench(graph, "stm32h7", "native", "logits", on="emulator") as bench:
    results = bench.run(tensors, profile=True)
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from tinyseg.board import Board, load_board
from tinyseg.camera import Camera
from tinyseg.emit.project import render_project
from tinyseg.graph import Graph
from tinyseg.graph.pixels import pixel_table
from tinyseg.plan.budget import Budget, Options, Runtime, make_budget
from tinyseg.plan.job import Goal, Output
from tinyseg.target.build import LibrarySize, Workshop, open_workshop
from tinyseg.target.emulator import qemu_command
from tinyseg.target.harness import Harness, Probe, Request, Result, request_for


@dataclass(frozen=True, eq=False)
class Bench:
    budget: Budget
    workshop: Workshop
    harness: Harness

    @property
    def elf(self) -> Path:
        """The emulator's program. `harness.command` runs it, wherever `harness.write_requests` wrote."""
        return self.workshop.harness_elf(self.budget.runtime)

    @property
    def library_size(self) -> LibrarySize:
        return self.workshop.library_size(self.budget.runtime)

    def run(
        self, images: Iterable[np.ndarray], profile: bool = False, probe: Probe = Probe.NONE
    ) -> list[Result]:
        """Each image in freshly dirtied RAM: int8 as the input tensor, uint8 through the pixel table.

        With `profile`, each runs a second time to count its layers, so that the observer is not in the
        instructions or the stack.
        """
        requests = [request_for(image, self.budget.job.pixels is not None, probe) for image in images]
        results = self.harness.run(requests)
        if not profile:
            return results
        profiles = self.harness.run([Request(each.image, each.probe | Probe.PROFILE) for each in requests])
        pairs = zip(results, profiles, strict=True)
        return [replace(plain, layer_instructions=profiled.layer_instructions) for plain, profiled in pairs]


def board_with(core: str) -> Board:
    """A roomy board with any of the cores, of which some have no board that ships."""
    return load_board("stm32h7").model_copy(update={"core_name": core, "port": None})


@contextmanager
def build_bench(
    graph: Graph,
    board: Board | str = "stm32h7",
    runtime: Runtime = "native",
    output: Output = "logits",
    on: Literal["host", "emulator"] = "host",
    *,
    sanitize: bool = False,
    pixels: str | None = "none",
    goal: Goal = "balanced",
    ram_limit: int | None = None,
    rows: bool = False,
    camera: Camera | None = None,
    folder: Path | None = None,
) -> Iterator[Bench]:
    """Compiler warnings are errors here. `sanitize` adds AddressSanitizer and UBSan on the host.

    In a `folder` that last served the same core and settings, only what changed is compiled.
    """
    board = load_board(board) if isinstance(board, str) else board
    budget = make_budget(
        graph,
        pixel_table(graph.input, pixels),
        board,
        runtime,
        Options(output, goal, ram_limit, rows, camera),
    )
    with open_workshop(render_project([budget], pixels).files, strict=True, folder=folder) as workshop:
        if on == "host":
            assert runtime == "native", "only the native runtime builds for the host"
            command: tuple[str, ...] = (str(workshop.build_for_host(sanitize)),)
        else:
            workshop.build_for_core(board.core, [runtime], with_demo=False)
            command = qemu_command(board.core, workshop.harness_elf(runtime))
        yield Bench(
            budget, workshop, Harness(command, budget.job.graph, output, len(budget.footprint.layers))
        )
