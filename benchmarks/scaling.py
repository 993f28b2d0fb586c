"""Time and memory of the commands, on models of few and many layers and pixels.

    python -m benchmarks.scaling [FOLDER]

With FOLDER, it also times `tinyseg report` on each .tflite file there, beside `import tensorflow`.
Each figure is the least of several runs, and the times are CPU seconds, which other work disturbs least.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.builder import GraphBuilder
from benchmarks.common import markdown_table, run_command
from tinyseg.errors import TinysegError
from tinyseg.graph import Graph
from tinyseg.graph.shrink import at_size
from tinyseg.graph.tflite import serialize_tflite

SIZES = ((20, 64, 64), (100, 64, 64), (1000, 64, 64), (20, 192, 256), (20, 480, 640), (100, 480, 640))
"""Layers, height and width."""
_BOARD = 'format = 1\ncore = "cortex-m7"\nclock_mhz = 400\nflash = {origin = 0, size = "16M"}\n'
_BOARD += 'ram = [{name = "RAM", origin = 0x20000000, size = "16M"}]\n'
# A child's peak memory starts at its parent's, so a small process stands between.
_LAUNCHER = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(status, usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
"""
_LAYERS_OUTSIDE_BLOCKS = 11


@dataclass(frozen=True, order=True)
class Cost:
    seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.megabytes:.0f} MB"


def deep_unet(layers: int, height: int, width: int) -> Graph:
    """Three levels, whose residual blocks of three layers each are shared out among them."""
    net = GraphBuilder((32, 32, 3))
    blocks, x, skips = (layers - _LAYERS_OUTSIDE_BLOCKS) // 3, net.input, []
    for level in range(3):
        x = net.conv(x, 8 << level, stride=2, activation="RELU")
        for _ in range(level, blocks, 3):
            x = net.add(x, net.conv(net.depthwise(x, activation="RELU6"), x.shape[3], kernel=1))
        skips.append(x)
    for skip in skips[-2::-1]:
        x = net.resize_nearest(net.conv(x, skip.shape[3], kernel=1, activation="RELU"), skip.hwc[:2])
        x = net.add(x, skip)
    graph = at_size(net.graph(net.resize_bilinear(net.conv(x, 2, kernel=1), (32, 32))), height, width)
    assert graph
    return graph


def measure(arguments: Sequence[str | Path], runs: int) -> Cost:
    """Of a new Python with these arguments. A model that does not fit counts too."""

    def once() -> Cost:
        command = [sys.executable, "-S", "-c", _LAUNCHER, sys.executable, *arguments]
        status, seconds, peak = map(float, subprocess.check_output(command).split())
        if status not in (0, 1):
            raise TinysegError(f"This failed: python {' '.join(map(str, arguments))}")
        return Cost(seconds, peak / (2**20 if sys.platform == "darwin" else 2**10))

    return min(once() for _ in range(runs))


def scaling_rows(runs: int) -> Iterator[list[str]]:
    with tempfile.TemporaryDirectory() as folder:
        (board := Path(folder, "roomy.toml")).write_text(_BOARD)
        for layers, height, width in SIZES:
            graph = deep_unet(layers, height, width)
            (model := Path(folder, "model.tflite")).write_bytes(serialize_tflite(graph))
            out = Path(folder, f"{layers}-{height}")
            commands = (
                ("report", model, "--board", board),
                ("report", model, "--board", "stm32f4", "--ram-limit", "32K"),
                ("convert", model, "--board", board, "--no-build", "-o", out),
            )
            costs = (measure(("-m", "tinyseg", *command), runs) for command in commands)
            yield [f"{len(graph.nodes):,} layers, {width}x{height}", *map(str, costs)]


def start_rows(models: Sequence[Path], runs: int) -> Iterator[list[str]]:
    tensorflow = measure(("-c", "import tensorflow"), runs)
    commands = {"--help": ["--help"]} | {
        f"report {model.name}": ["report", str(model), "--board", "stm32h7"] for model in models
    }
    yield ["import tensorflow", str(tensorflow), ""]
    for name, command in commands.items():
        cost = measure(("-m", "tinyseg", *command), runs)
        yield [name, str(cost), f"{cost.seconds / tensorflow.seconds:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    if arguments.folder:
        rows = start_rows(sorted(arguments.folder.glob("*.tflite")), arguments.runs)
        print(markdown_table(("Command", "Cost", "Share of the import's time"), rows), end="\n\n", flush=True)
    header = ("Model", "report", "report, over budget", "convert --no-build")
    print(markdown_table(header, scaling_rows(arguments.runs)))


if __name__ == "__main__":
    run_command(main)
