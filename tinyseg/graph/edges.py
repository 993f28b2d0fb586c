"""Which size a model is fixed at, and which of its outputs is taken."""

from __future__ import annotations

from collections.abc import Sequence

from tinyseg.errors import TinysegError
from tinyseg.graph.limits import check_input_shape


def parse_size(text: str) -> tuple[int, int]:
    """Height and width, from `96x128`, or from `128` for a square."""
    sides = text.lower().split("x")
    if len(sides) > 2 or not all(side.strip().isdecimal() and int(side) for side in sides):
        raise TinysegError(f"--size {text} is not a size. Give HEIGHTxWIDTH, such as 96x128.")
    return int(sides[0]), int(sides[-1])


def fix_size(own: Sequence[int | None], size: tuple[int, int] | None) -> tuple[int, int]:
    """The input's height and width. `own` are the model's, with None for one that it leaves open."""
    height, width = size or own
    if height is None or width is None:
        raise TinysegError("The model's size is left open. Give --size HEIGHTxWIDTH, as in 96x128.")
    if any(side not in (None, wanted) for side, wanted in zip(own, (height, width), strict=True)):
        raise TinysegError(
            f"The model is fixed at {'x'.join(str(side or 'any') for side in own)}. Leave --size out, "
            f"or export the model again at {height}x{width}."
        )
    check_input_shape((height, width))
    return height, width


def is_channels_first(shape: Sequence[int | None]) -> bool:
    """Whether a model's input is NCHW. No image is as few as four pixels high."""
    if len(shape) != 4:
        raise TinysegError(
            f"The model's input has the shape {tuple(shape)}. Export it for a batch of images, on 4 axes."
        )
    second, last = (5 if side is None else side for side in (shape[1], shape[3]))
    return second <= 4 < last


def choose_output(names: Sequence[str], wanted: str | None) -> str:
    """The first, or the one that `wanted` gives by name or by position from 0."""
    if not names:
        raise TinysegError("The model returns no tensor. Make it return the scores of each class.")
    positions = {str(position): name for position, name in enumerate(names)}
    if wanted is None or wanted in names:
        return wanted or names[0]
    if wanted not in positions:
        raise TinysegError(
            f"The model has no output `{wanted}`. Give one of {', '.join(names)}, or its position from 0."
        )
    return positions[wanted]
