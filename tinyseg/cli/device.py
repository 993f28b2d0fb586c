"""The commands that run the generated firmware."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

import tinyseg


def run(
    directory: Annotated[Path, Argument(metavar="DIR", help="A folder that convert wrote.")],
    inputs: Annotated[
        list[Path], Argument(metavar="INPUT...", help="Images, folders of them, or int8 .npy.")
    ],
    on: Annotated[Literal["host", "emulator"], Option(help="Where the firmware runs.")] = "host",
    runtime: Annotated[
        Literal["native", "tflm"] | None, Option(help="Default: the only one built, or else native.")
    ] = None,
    out: Annotated[
        Path | None,
        Option("-o", "--out", metavar="PATH", help="A folder, or one file. Default: predictions/."),
    ] = None,
) -> None:
    """Turn images into masks with the generated firmware."""
    ran = tinyseg.run_project(directory, inputs, on, runtime, out)
    first, count = ran.outputs[0], len(ran.outputs)
    print(f"Ran {ran.summary}. Wrote {first if count == 1 else f'{count} files to {first.parent}'}.")
