"""What the benchmark commands share: their models, a checked run in the emulator, and tables."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tinyseg.errors import GateError, TinysegError
from tinyseg.graph import Graph
from tinyseg.graph.mask import to_mask
from tinyseg.graph.oracle import oracle
from tinyseg.graph.pixels import stated_range
from tinyseg.graph.tflite import read_tflite
from tinyseg.plan.budget import Runtime
from tinyseg.plan.job import Goal, Output
from tinyseg.target.bench import Bench, build_bench
from tinyseg.target.harness import Result
from tinyseg.tools import missing_tflm

BOARDS = {"cortex-m7": "stm32h7", "cortex-m4": "stm32l4r5", "cortex-m55": "corstone-300"}


@dataclass(frozen=True, eq=False)
class Model:
    path: Path
    graph: Graph

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def segments(self) -> bool:
        """Classifiers are listed, but stay out of the means."""
        return self.graph.output.hwc[:2] != (1, 1)

    @property
    def pixels(self) -> str:
        """The `--pixels` that the input states itself. Where it states none, the caller fills the tensor."""
        return stated_range(self.graph.input) or "none"


@dataclass(frozen=True, eq=False)
class Trial:
    bench: Bench
    image: np.ndarray
    result: Result


def read_models(folder: Path) -> list[Model]:
    """Segmentation models first."""
    models = [Model(path, read_tflite(path)) for path in sorted(folder.glob("*.tflite"))]
    if not models:
        raise TinysegError(f"{folder} has no .tflite files. `python -m benchmarks.networks` writes some.")
    return sorted(models, key=lambda model: not model.segments)


@contextmanager
def run_trial(model: Model, core: str, runtime: Runtime) -> Iterator[Trial]:
    """One inference on seeded noise, checked against the oracle.

    Native goes from pixels to a mask, as `convert` has it by default. TFLite Micro only goes from its
    input tensor to its logits, so that none of our code counts against it. With the goal `ram`, it
    keeps the model's own operators.
    """
    if runtime == "tflm" and (advice := missing_tflm()):
        raise TinysegError(f"Measuring TFLite Micro needs its library. {advice}")
    graph, whole_path = model.graph, runtime == "native"
    pixels = model.pixels if whole_path else "none"
    output: Output = "mask" if whole_path else "logits"
    goal: Goal = "balanced" if whole_path else "ram"
    with build_bench(graph, BOARDS[core], runtime, output, "emulator", pixels=pixels, goal=goal) as bench:
        image, tensor = _noise(bench)
        (result,), logits = bench.run([image]), oracle(graph)(tensor)
        if not np.array_equal(result.output, to_mask(graph.output, logits) if whole_path else logits):
            raise GateError(f"The {runtime} output of {model.name} on the {core} is not the oracle's.")
        yield Trial(bench, image, result)


def _noise(bench: Bench) -> tuple[np.ndarray, np.ndarray]:
    """What the firmware takes, and the input tensor that it stands for."""
    job = bench.budget.job
    pixels = np.random.default_rng(0).integers(0, 256, job.graph.input.hwc, dtype=np.uint8)
    if job.pixels is None:
        return pixels.view(np.int8), pixels.view(np.int8)
    return pixels, job.pixels.apply(pixels)


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---", *["---:"] * (len(header) - 1)], *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def folder_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    return parser


def run_command(main: Callable[[], None]) -> None:
    try:
        main()
    except TinysegError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_status)
