"""CPU time and memory of `tinyseg data` and `tinyseg eval` as a data set grows. It needs Linux.

python -m benchmarks.data_sizes [COUNT...]
"""

from __future__ import annotations

import argparse
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image, ImageDraw

from benchmarks.builder import GraphBuilder
from tinyseg.graph.tflite import serialize_tflite

_FILE_SIZE = 320, 240
_INPUT = 96, 128, 3


def write_pair(folder: Path, number: int) -> None:
    rng = np.random.default_rng(number)
    colours = Image.fromarray(rng.integers(256, size=(9, 12, 3), dtype=np.uint8))
    colours.resize(_FILE_SIZE, Image.Resampling.BILINEAR).save(folder / "images" / f"{number}.jpg")
    mask, corner = Image.new("L", _FILE_SIZE), rng.integers(120, size=2)
    ImageDraw.Draw(mask).ellipse([*corner.tolist(), *(corner + rng.integers(30, 120, 2)).tolist()], 255)
    mask.save(folder / "masks" / f"{number}.png", compress_level=1)


def cost(arguments: list[str], folder: Path) -> tuple[float, float]:
    """CPU seconds, and the most MiB that no file stands behind, which is what the system cannot take back."""
    process = subprocess.Popen(
        [sys.executable, "-m", "tinyseg", *arguments], cwd=folder, stdout=subprocess.DEVNULL
    )
    most = 0
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        if found := re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
            most = max(most, int(found[1]))
        time.sleep(0.02)
    assert ended[1] == 0, f"tinyseg {arguments[0]} failed"
    return ended[2].ru_utime + ended[2].ru_stime, most / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", nargs="*", type=int, default=[10, 1000, 10000])
    counts = sorted(parser.parse_args().counts)
    net = GraphBuilder(_INPUT)
    graph = net.graph(net.conv(net.max_pool(net.max_pool(net.max_pool(net.input))), 2, kernel=1))
    with TemporaryDirectory() as name:
        folder = Path(name)
        for part in ("images", "masks"):
            (folder / "set" / part).mkdir(parents=True)
        (folder / "model.tflite").write_bytes(serialize_tflite(graph))
        print("| Images | `data`: CPU seconds | MiB | `eval --split all`: CPU seconds | MiB |")
        for written, count in zip([0, *counts], counts, strict=False):
            for number in range(written, count):
                write_pair(folder / "set", number)
            commands = ["data", "set"], ["eval", "model.tflite", "--data", "set", "--split", "all"]
            cells = ("{:.1f} | {:.0f}".format(*cost(command, folder)) for command in commands)
            print(f"| {count:,} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
