"""Arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

Model = Annotated[Path, Argument(metavar="MODEL", help="A full-int8 .tflite file.")]
MODEL_KINDS = "A .tflite, .onnx, .pt2, .keras or .h5 file, a SavedModel, or package.module:build."
Size = Annotated[str | None, Option(metavar="HxW", help="The input's size, where the model leaves it open.")]
ModelOutput = Annotated[
    str | None,
    Option(metavar="NAME", help="Which of several outputs, by name or from 0. Default: the first."),
]
Weights = Annotated[Path | None, Option(metavar="FILE", help="The state dict for package.module:build.")]
Board = Annotated[str | None, Option(metavar="B", help="A name from `tinyseg boards`, or a board file.")]
Recipe = Annotated[Path | None, Option("-c", "--recipe", metavar="RECIPE", help="The recipe to follow.")]
Runtime = Annotated[Literal["native", "tflm"] | None, Option(help="Default: the recipe's, or else both.")]
Output = Annotated[Literal["mask", "logits"] | None, Option(help="What the firmware gives. Default: mask.")]
Goal = Annotated[
    Literal["balanced", "speed", "ram"] | None,
    Option(help="What the native planner favours. Default: balanced."),
]
RamLimit = Annotated[
    str | None, Option(metavar="SIZE", help="The most RAM that inference may use, as in 96K.")
]
Pixels = Annotated[
    str | None,
    Option(
        metavar="P",
        help="How the model wants its pixels: unit, signed, raw, imagenet or MEAN/DEVIATION, each also with "
        "-bgr at the end; or none. Needed unless its input's range says so.",
    ),
]
