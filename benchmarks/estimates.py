"""Shows how far `instructions_estimate` is from the instructions counted in the emulator, on every core.

    python -m benchmarks.estimates FOLDER

Each cell has the error of the total. In brackets: the sizes of the layers' errors, summed, over that total.
"""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.common import folder_parser, markdown_table, read_models, run_command
from tinyseg.board import CORES
from tinyseg.graph import Graph
from tinyseg.plan.costs import Tally
from tinyseg.plan.job import Goal, Output
from tinyseg.plan.native import NativePlan
from tinyseg.target.bench import board_with, build_bench


@dataclass(frozen=True)
class Sample:
    """One layer of one inference."""

    tally: Tally
    steps: int
    counted: int


def count_layers(
    graph: Graph, core: str, folder: Path, output: Output = "mask", goal: Goal = "balanced"
) -> list[Sample]:
    """`folder` keeps the compiled kernels for the next graph."""
    image = np.random.default_rng(0).integers(-128, 128, graph.input.shape, dtype=np.int8)
    with build_bench(
        graph, board_with(core), "native", output, "emulator", goal=goal, folder=folder / core
    ) as bench:
        (result,), plan = bench.run([image], profile=True), bench.budget.plan
    assert isinstance(plan, NativePlan)
    counts, entries = np.array(result.layer_instructions), plan.linked.entries
    steps = np.array([entry.step_count for entry in entries])
    observer = (counts.sum() - result.instructions) / steps.sum()
    return [
        Sample(entry.tally, entry.step_count, round(count - observer * entry.step_count))
        for entry, count in zip(entries, counts, strict=True)
    ]


def errors(samples: list[Sample], core: str) -> tuple[float, float]:
    """Of the total and of the layers, as shares of the total."""
    differences = np.array([sample.tally.instructions(core) - sample.counted for sample in samples])
    total = sum(sample.counted for sample in samples)
    return differences.sum() / total, np.abs(differences).sum() / total


def main() -> None:
    models = read_models(folder_parser(__doc__).parse_args().folder)
    with TemporaryDirectory(prefix="tinyseg-") as folder:
        rows = [
            [
                f"`{model.name}`",
                *(
                    "{:+.1%} ({:.1%})".format(*errors(count_layers(model.graph, core, Path(folder)), core))
                    for core in CORES
                ),
            ]
            for model in models
        ]
    print(markdown_table(["Model", *CORES], rows))


if __name__ == "__main__":
    run_command(main)
