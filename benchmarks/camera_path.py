"""A model's score through each camera format, and whether the emulated firmware gives the scored masks.

python -m benchmarks.camera_path MODEL DATA [--frame 320x240] [--images 3] [--tflm]
"""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tinyseg.camera import parse_camera
from tinyseg.camera.formats import FORMATS
from tinyseg.data import Dataset, open_dataset
from tinyseg.data.frames import load_frame
from tinyseg.data.scores import score_masks
from tinyseg.evaluate import predict_masks, read_for_scoring
from tinyseg.graph import Graph
from tinyseg.plan.budget import Runtime
from tinyseg.target.bench import build_bench
from tinyseg.target.harness import Probe, Result


def emulate(
    graph: Graph, dataset: Dataset, count: int, runtime: Runtime
) -> Iterator[tuple[str, list[Result]]]:
    """The first test images as frames of the data set's camera: whole, and with native also row by row."""
    camera, has_rows = dataset.camera, runtime == "native"
    assert camera
    frames = [load_frame(pair.image, camera) for pair in dataset.pairs("test")[:count]]
    with build_bench(
        graph, "stm32h7", runtime, "mask", "emulator", pixels=None, rows=has_rows, camera=camera
    ) as bench:
        yield f"{runtime} whole", bench.run(frames, probe=Probe.FRAME)
        if has_rows:
            yield f"{runtime} by rows", bench.run(frames, probe=Probe.FRAME | Probe.ROWS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--frame", default="320x240")
    parser.add_argument("--images", type=int, default=3, help="How many go through the emulator.")
    parser.add_argument(
        "--tflm", action="store_true", help="That runtime too. Set TFLM_ROOT and TFLM_LIBRARY."
    )
    arguments = parser.parse_args()
    plain = open_dataset(arguments.data)
    graph = read_for_scoring(arguments.model, plain)
    runtimes: tuple[Runtime, ...] = ("native", "tflm") if arguments.tflm else ("native",)
    for name in (None, *FORMATS):
        dataset = plain.through(parse_camera(f"{arguments.frame},{name}") if name else None)
        examples = dataset.load("test", *graph.input.hwc)
        masks = predict_masks(graph, examples.images)
        scores = score_masks(masks, examples.masks, dataset.classes)
        print(
            f"{name or 'no camera'}: {scores.metric} {scores.score:.3f} on {scores.images} images", flush=True
        )
        for runtime in runtimes if name and arguments.images else ():
            for mode, results in emulate(graph, dataset, arguments.images, runtime):
                same = sum(
                    np.array_equal(each.output, mask) for each, mask in zip(results, masks, strict=False)
                )
                print(f"  {mode}: {same} of {len(results)} equal, {results[0].instructions:,} instructions")


if __name__ == "__main__":
    main()
