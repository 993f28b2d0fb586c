"""Boots a model's demo on each complete board's emulator, and gets masks from it over the serial link.

    TFLM_ROOT=... python -m benchmarks.serial_link MODEL --tflm 'libraries/{core}/libtensorflow-microlite.a'

Without --tflm, it tries the native runtime alone.
"""

from __future__ import annotations

import argparse
import os
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from benchmarks.common import markdown_table, run_command
from tinyseg import GateError, convert_model, list_boards, run_project
from tinyseg.board import Board
from tinyseg.graph.load import load_int8
from tinyseg.graph.mask import to_mask
from tinyseg.graph.oracle import oracle
from tinyseg.graph.pixels import pixel_table
from tinyseg.plan.budget import Runtime
from tinyseg.target.boot import boot

EMULATOR_TIMEOUT = 120
"""Emulated time passes slowly on a busy computer."""


def check_board(model: Path, board: Board, runtime: Runtime, folder: Path) -> str:
    """Raises GateError unless the self-test passes, and two images of noise give the oracle's masks."""
    report = convert_model(model, board.name, runtime=runtime, out=folder / "project")
    if not report.fits:
        return "does not fit"
    report.require_pass()
    graph = load_int8(model)
    table = pixel_table(graph.input, None)
    assert table
    images = np.random.default_rng(1).integers(0, 256, (2, *graph.input.hwc), np.uint8)
    paths = [folder / f"{index}.png" for index in range(len(images))]
    for image, path in zip(images, paths, strict=True):
        Image.fromarray(image.squeeze()).save(path)
    with boot(board, (folder / "project" / f"{runtime}.bin").read_bytes()) as port:
        ran = run_project(folder / "project", paths, port, out=folder / "masks", timeout=EMULATOR_TIMEOUT)
    for image, path in zip(images, ran.outputs, strict=True):
        with Image.open(path) as mask:
            if not np.array_equal(np.asarray(mask), to_mask(graph.output, oracle(graph)(table.apply(image)))):
                raise GateError(f"The {runtime} mask from {board.name} is not the oracle's.")
    return "the oracle's masks"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("--tflm", metavar="LIBRARY", help="its path, with {core} for the core's name")
    arguments = parser.parse_args()
    runtimes: tuple[Runtime, ...] = ("native", "tflm") if arguments.tflm else ("native",)
    rows = []
    for board in (board for board in list_boards() if board.is_complete):
        os.environ["TFLM_LIBRARY"] = (arguments.tflm or "").format(core=board.core.name)
        rows.append([board.name])
        for runtime in runtimes:
            with TemporaryDirectory() as folder:
                rows[-1].append(check_board(arguments.model, board, runtime, Path(folder)))
    print(markdown_table(["Board", *runtimes], rows))


if __name__ == "__main__":
    run_command(main)
