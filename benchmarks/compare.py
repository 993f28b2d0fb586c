"""Compares the native runtime with TFLite Micro + CMSIS-NN on a folder of int8 models, as Markdown.

    python -m benchmarks.compare FOLDER [--measure-baseline 'libraries/{core}/libtensorflow-microlite.a']

Our figures come from the report of a default `tinyseg convert MODEL --board B --runtime native`. Theirs
come from FOLDER/baseline.json. Every ratio is theirs over ours, so more is better. Instructions are
counted in QEMU, and are not cycles.
"""

from __future__ import annotations

import json
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory

from benchmarks.baseline import Baseline, read_baseline, write_baseline
from benchmarks.common import BOARDS, Model, folder_parser, markdown_table, read_models, run_command
from tinyseg.errors import GateError

_TINYSEG = (sys.executable, "-c", "from tinyseg.cli import main; main()")


@dataclass(frozen=True)
class Conversion:
    instructions: int
    ram_bytes: int
    workspace_bytes: int
    flash_bytes: int
    seconds: float


@dataclass(frozen=True)
class Comparison:
    """One model's figures, by core."""

    model: Model
    theirs: Mapping[str, Baseline]
    ours: Mapping[str, Conversion]


@dataclass(frozen=True)
class Column:
    title: str
    core: str
    theirs: str
    ours: str
    unit: int

    def figures(self, row: Comparison) -> tuple[int, int]:
        return getattr(row.theirs[self.core], self.theirs), getattr(row.ours[self.core], self.ours)

    def ratio(self, row: Comparison) -> float:
        theirs, ours = self.figures(row)
        return theirs / ours

    def cell(self, row: Comparison) -> str:
        return f"{self.ratio(row):.2f}x ({self.figures(row)[1] / self.unit:.1f})"


def _on_each_core(title: str, key: str, unit: int) -> list[Column]:
    return [Column(title.format(board), core, key, key, unit) for core, board in BOARDS.items()]


COLUMNS = (
    *_on_each_core("Instructions, {} (M)", "instructions", 10**6),
    Column("Arena / RAM, stm32h7 (KiB)", "cortex-m7", "arena_bytes", "ram_bytes", 1024),
    Column("Arena / workspace, stm32h7 (KiB)", "cortex-m7", "arena_bytes", "workspace_bytes", 1024),
    *_on_each_core("Flash, {} (KiB)", "flash_bytes", 1024),
)


def convert(model: Model, board: str) -> Conversion:
    """In a process of its own, so that the time is what a user waits."""
    with TemporaryDirectory(prefix="tinyseg-") as folder:
        options = ("--board", board, "--runtime", "native", "--pixels", model.pixels, "-o", folder)
        start = time.monotonic()
        done = subprocess.run(
            [*_TINYSEG, "convert", str(model.path), *options], capture_output=True, text=True
        )
        seconds = time.monotonic() - start
        if done.returncode:
            raise GateError(f"{model.name} does not convert for {board}. {done.stderr.strip()}")
        report = json.loads(Path(folder, "report.json").read_bytes())["runtimes"]["native"]
    if not report["verified"]:
        raise GateError(f"{model.name} was not verified for {board}. Install the cross compiler and QEMU.")
    keys = ("instructions", "ram_bytes", "workspace_bytes", "flash_bytes")
    return Conversion(**{key: report[key] for key in keys}, seconds=seconds)


def compare(models: Sequence[Model]) -> list[Comparison]:
    baselines = [{core: read_baseline(model, core) for core in BOARDS} for model in models]
    return [
        Comparison(model, theirs, {core: convert(model, board) for core, board in BOARDS.items()})
        for model, theirs in zip(models, baselines, strict=True)
    ]


def format_table(rows: Sequence[Comparison]) -> str:
    def cells(row: Comparison) -> list[str]:
        slowest = max(conversion.seconds for conversion in row.ours.values())
        return [f"`{row.model.name}`", *(column.cell(row) for column in COLUMNS), f"{slowest:.0f}"]

    def summary(title: str, combine: Callable[[list[float]], float]) -> list[str]:
        ratios = (combine([column.ratio(row) for row in segmenters]) for column in COLUMNS)
        return [f"**{title}**", *(f"**{ratio:.2f}x**" for ratio in ratios), ""]

    segmenters = [row for row in rows if row.model.segments]
    summaries = [summary("Geometric mean", geometric_mean), summary("Least", min)] if segmenters else []
    classifiers = [row for row in rows if not row.model.segments]
    header = ["Model", *(column.title for column in COLUMNS), "Slowest `convert`, s"]
    return markdown_table(header, [*map(cells, segmenters), *summaries, *map(cells, classifiers)])


def main() -> None:
    parser = folder_parser(__doc__)
    parser.add_argument(
        "--measure-baseline",
        metavar="LIBRARY",
        help="first write baseline.json by running our tflm firmware, with TFLM_ROOT's headers\n"
        f"and this library, in whose path {{core}} stands for {', '.join(BOARDS)}",
    )
    arguments = parser.parse_args()
    models = read_models(arguments.folder)
    if arguments.measure_baseline:
        write_baseline(arguments.folder, models, arguments.measure_baseline)
    print(format_table(compare(models)))
    print("\nRatios are TFLite Micro + CMSIS-NN over native. In brackets: native's own figure.")


if __name__ == "__main__":
    run_command(main)
