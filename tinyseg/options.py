"""The options of `convert` and `report`. Each is declared once, as a Python keyword and as a flag.

`tinyseg --help` reads this file, so it imports nothing heavy.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, TypedDict

Package = Literal["cmake", "zephyr", "esp-idf", "arduino"]


@dataclass(frozen=True)
class Flag:
    help: str
    metavar: str | None = None


PIXELS = Flag(
    "How the model wants its pixels: unit, signed, raw, imagenet or MEAN/DEVIATION, each also with "
    "-bgr at the end; or none. Needed unless its input's range says so.",
    "P",
)
CAMERA = Flag(
    "The camera's frames, as in 320x240,rgb565be,crop=240x240+40+0,pitch=704. Formats: grey, rgb888, "
    "rgb565le, rgb565be, yuyv, yuyv-limited. Default: the recipe's; none drops that.",
    "SPEC",
)
RUNTIME = Flag("Default: the recipe's, or else both.")


class FirmwareOptions(TypedDict, total=False):
    """Each takes the place of the recipe's key of that name under [firmware], and is checked as that is."""

    runtime: Annotated[Literal["native", "tflm"] | None, RUNTIME]
    output: Annotated[Literal["mask", "logits"] | None, Flag("What the firmware gives. Default: mask.")]
    goal: Annotated[
        Literal["balanced", "speed", "ram"] | None,
        Flag("What the native planner favours. Default: balanced."),
    ]
    rows: Annotated[bool | None, Flag("Take the image and give the mask row by row. Only native does.")]
    name: Annotated[str | None, Flag("What the library's C names start with. Default: tinyseg.", "PREFIX")]
    library: Annotated[bool | None, Flag("Write the library alone, for a project of your own.")]
    package: Annotated[
        Package | None, Flag("The library's layout; arduino serves PlatformIO too. Implies --library.")
    ]
    ram_limit: Annotated[int | str | None, Flag("The most RAM that inference may use, as in 96K.", "SIZE")]
    flash_limit: Annotated[int | str | None, Flag("The most flash for the model and its runtime.", "SIZE")]
    instruction_limit: Annotated[
        int | str | None, Flag("The most instructions for one inference, as in 15M.", "COUNT")
    ]
    millisecond_limit: Annotated[float | None, Flag("The longest modelled time for one inference.", "MS")]
    baseline: Annotated[
        Path | str | None, Flag("An earlier report.json: shows what has changed.", "OLD.json")
    ]
    growth_limit: Annotated[
        str | None, Flag("The most growth over the baseline, as in 5%, or 2K of RAM and flash.", "GROWTH")
    ]


class PlanOptions(FirmwareOptions, total=False):
    """With the camera, and those that say how to read a given model."""

    camera: Annotated[str | None, CAMERA]
    pixels: Annotated[str | None, PIXELS]
    size: Annotated[
        str | tuple[int, int] | None, Flag("The input's size, where the model leaves it open.", "HxW")
    ]
    model_output: Annotated[
        str | None, Flag("Which of several outputs, by name or from 0. Default: the first.", "NAME")
    ]
    weights: Annotated[Path | str | None, Flag("The state dict for package.module:build.", "FILE")]
