"""How raw pixels become a model's int8 input."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from tinyseg.errors import TinysegError
from tinyseg.graph.model import Tensor

# The mean and deviation of each channel, as fractions of the brightest pixel.
Normalization = tuple[tuple[float, ...], tuple[float, ...]]

_RANGES: dict[str, Normalization] = {
    "unit": ((0.0,), (1.0,)),
    "signed": ((0.5,), (0.5,)),
    "raw": ((0.0,), (1 / 255,)),
}
_NAMED = {**_RANGES, "imagenet": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))}
BGR = "-bgr"
CHOICES = (
    "unit (0 to 1), signed (-1 to 1), raw (0 to 255), imagenet, or MEAN/DEVIATION on the 0 to 1 scale "
    "(0.4,0.5,0.6/0.2,0.2,0.2), each also with -bgr at the end; or none, to fill the int8 tensor yourself"
)
# Converters round the zero point, and some take 128 or 256 steps to the unit where others take 127.5 or 255.
_RANGE_TOLERANCE_STEPS = 1.5


@dataclass(frozen=True, eq=False)
class PixelTable:
    """Input channel `c` of the model is `values[c, pixel[sources[c]]]`."""

    values: np.ndarray
    sources: tuple[int, ...]

    @classmethod
    def centred(cls, channels: int) -> PixelTable:
        """Each pixel minus 128."""
        return cls(np.tile(np.arange(-128, 128).astype(np.int8), (channels, 1)), tuple(range(channels)))

    def apply(self, image: np.ndarray) -> np.ndarray:
        """The int8 input for a uint8 image whose last axis is its channels."""
        return self.values[np.arange(len(self.sources)), image[..., list(self.sources)]]


def pixel_table(tensor: Tensor, pixels: str | None) -> PixelTable | None:
    """The table that `--pixels` asks for, or that the input states. None if the caller fills the tensor."""
    choice = pixels.strip().lower() if pixels is not None else stated_range(tensor)
    if choice is None:
        low, high = (tensor.scale * (stored - tensor.zero_point) for stored in (-128, 127))
        raise TinysegError(
            f"The model's input spans {low:.3g} to {high:.3g}, which does not say how it wants its pixels. "
            f"Give --pixels: {CHOICES}."
        )
    if choice == "none":
        return None
    channels = tensor.hwc[2]
    (normalization, is_bgr), table = pixel_scaling(choice, channels), PixelTable.centred(channels)
    is_stated = choice.removesuffix(BGR) == stated_range(tensor)
    values = table.values if is_stated else _quantize(tensor, normalization)
    return PixelTable(values, table.sources[::-1] if is_bgr else table.sources)


def pixel_scaling(pixels: str, channels: int) -> tuple[Normalization, bool]:
    """What `--pixels` means: a normalisation, in the model's order of channels, and whether that is BGR."""
    choice = pixels.strip().lower()
    name, is_bgr = choice.removesuffix(BGR), choice.endswith(BGR)
    normalization = _NAMED.get(name) or _parse_normalization(name, choice)
    if wanted := {3 if is_bgr else 1, *map(len, normalization)} - {1, channels}:
        raise TinysegError(
            f"--pixels {choice} is for {max(wanted)} channels, and the model's input has {channels}."
        )
    return normalization, is_bgr


def scale_pixels(images: np.ndarray, pixels: str) -> np.ndarray:
    """A float model's input for uint8 RGB or grey images, whose last axis is their channels."""
    (mean, deviation), is_bgr = pixel_scaling(pixels, images.shape[-1])
    return ((images[..., :: -1 if is_bgr else 1] / 255 - mean) / deviation).astype(np.float32)


def named_scalings(channels: int) -> list[str]:
    """Those in RGB order that suit a model with this many channels."""
    return [name for name, (mean, _) in _NAMED.items() if len(mean) in (1, channels)]


def costliest_table(tensor: Tensor) -> PixelTable:
    """Stands in for a table that is not yet known: it has no shortcut, so no real one costs more."""
    channels = tensor.hwc[2]
    values = np.arange(256) // 2 - np.arange(channels)[:, None]
    return PixelTable(values.astype(np.int8), tuple(reversed(range(channels))))


def stated_range(tensor: Tensor) -> str | None:
    """The plain range (unit, signed or raw) that an int8 input spans from end to end, if any."""
    for name, normalization in _RANGES.items():
        ends = _steps(tensor, normalization)[0, [0, -1]]
        if np.abs(ends - (-128, 127)).max() <= _RANGE_TOLERANCE_STEPS:
            return name
    return None


def _steps(tensor: Tensor, normalization: Normalization) -> np.ndarray:
    """The stored value of each pixel of each channel, before rounding."""
    mean, deviation = (np.array(values)[:, None] for values in normalization)
    real = (np.arange(256) / 255 - mean) / deviation
    return np.broadcast_to(real / tensor.scale + tensor.zero_point, (tensor.hwc[2], 256))


def _quantize(tensor: Tensor, normalization: Normalization) -> np.ndarray:
    return np.clip(np.rint(_steps(tensor, normalization)), -128, 127).astype(np.int8)


def _parse_normalization(text: str, choice: str) -> Normalization:
    try:
        mean, deviation = (tuple(map(float, half.split(","))) for half in text.split("/"))
    except ValueError as error:
        raise TinysegError(f"--pixels {choice} is not known. Give {CHOICES}.") from error
    if not all(0 <= value <= 1 for value in mean) or not all(0 < value < math.inf for value in deviation):
        raise TinysegError(
            f"--pixels {choice}: means run from 0 to 1 and deviations are above 0. "
            "If yours are for pixels of 0 to 255, divide both by 255."
        )
    return mean, deviation
