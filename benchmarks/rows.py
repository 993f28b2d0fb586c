"""Measures rows mode and the details on a folder of int8 models, for the stm32h7, as Markdown.

    python -m benchmarks.rows FOLDER

The arena comes from FOLDER/baseline.json. Instructions are counted in QEMU, and are not cycles. Every
mask is compared with that of the default whole-image library, which is compared with the oracle's.
"""

from __future__ import annotations

from statistics import geometric_mean

import numpy as np

from benchmarks.baseline import read_baseline
from benchmarks.common import (
    BOARDS,
    Model,
    folder_parser,
    markdown_table,
    read_models,
    run_command,
    run_trial,
)
from tinyseg.errors import GateError
from tinyseg.target.bench import build_bench
from tinyseg.target.harness import Probe, Request

_CORE = "cortex-m7"
_HEADER = (
    "Model",
    "`rows_ram_bytes`, KiB",
    "Arena over that",
    "Whole image, M instructions",
    "By rows",
    "Longest call, K instructions (estimate)",
    "Regions",
    "Confidence",
)


def measure(model: Model) -> tuple[float, list[str]]:
    """The arena over the RAM, and the table's row."""
    with run_trial(model, _CORE, "native") as trial:
        whole, image = trial.result, trial.image
    with build_bench(
        model.graph, BOARDS[_CORE], "native", "mask", "emulator", pixels=model.pixels, rows=True
    ) as bench:
        extras = (Probe.NONE, Probe.REGIONS, Probe.CONFIDENCE)
        rows, *detailed = bench.harness.run([Request(image, Probe.ROWS | extra) for extra in extras])
    if not all(np.array_equal(each.output, whole.output) for each in (rows, *detailed)):
        raise GateError(f"The mask of {model.name} by rows is not that of the whole image.")
    budget = bench.budget
    ratio = read_baseline(model, _CORE).arena_bytes / budget.ram_bytes
    estimate = budget.footprint.call_instructions_estimate or 0
    return ratio, [
        f"`{model.name}`",
        f"{budget.ram_bytes / 1024:.1f}",
        f"{ratio:.2f}x",
        f"{whole.instructions / 1e6:.1f}",
        f"{rows.instructions / whole.instructions - 1:+.1%}",
        f"{rows.call_instructions / 1e3:.0f} ({estimate / 1e3:.0f})",
        *(f"{each.instructions / rows.instructions - 1:+.1%}" for each in detailed),
    ]


def main() -> None:
    models = read_models(folder_parser(__doc__).parse_args().folder)
    ratios, rows = zip(*(measure(model) for model in models if model.segments), strict=True)
    mean = ["**Geometric mean**", "", f"**{geometric_mean(ratios):.2f}x**", *[""] * (len(_HEADER) - 3)]
    print(markdown_table(_HEADER, [*rows, mean]))


if __name__ == "__main__":
    run_command(main)
