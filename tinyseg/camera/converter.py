"""From a frame to the model's image, with the very arithmetic of firmware/camera/tinyseg_camera.c.

Rows are resized first, in the frame's own components, and rounded to 8 bits. Columns follow. YUV becomes
RGB last, where there are the fewest pixels.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tinyseg.camera.description import MOST_SIDE, Camera
from tinyseg.camera.filter import Filter, triangle_filter
from tinyseg.camera.formats import LUMA
from tinyseg.errors import TinysegError

ACROSS_BITS = 11
"""With the five bits of red or blue, this fills half a word: one multiplication serves both."""
GAIN_BITS = 12
DOWN_BITS = 8
"""With 8-bit pixels, this fills half a word: one multiplication serves two rows."""
COLOUR_BITS = 14


@dataclass(frozen=True)
class Converter:
    camera: Camera
    shape: tuple[int, int, int]
    """The image's height, width and channels."""

    def __post_init__(self) -> None:
        height, width, channels = self.shape
        if channels not in (1, 3) or max(height, width) > MOST_SIDE:
            raise TinysegError(
                f"The model takes {height}x{width} pixels of {channels} channels, but a camera gives grey or "
                f"RGB images of at most {MOST_SIDE} pixels a side. Leave the camera out."
            )

    @property
    def planes(self) -> int:
        """The values of each pixel between the two resizes."""
        return min(self.shape[2], len(self.camera.pixel_format.peaks))

    @property
    def is_yuv(self) -> bool:
        return self.camera.pixel_format.layout == "yuyv"

    @property
    def enlarges_height(self) -> bool:
        return self.shape[0] > self.camera.window.height

    @cached_property
    def across(self) -> Filter:
        """Where chroma is read, taps come in the pairs that share it."""
        window, step = self.camera.window, 2 if self.is_yuv and self.planes == 3 else 1
        return triangle_filter(window.x, window.width, self.camera.width, self.shape[1], ACROSS_BITS, step)

    @cached_property
    def down(self) -> Filter:
        window = self.camera.window
        return triangle_filter(window.y, window.height, self.camera.height, self.shape[0], DOWN_BITS)

    @property
    def rows_needed(self) -> np.ndarray:
        """For each row of the image, the count of the frame's rows after which it is finished."""
        return self.down.ends

    @cached_property
    def gains(self) -> np.ndarray:
        """Of each component that is read. They widen it to 8 bits, or weigh it for a grey image."""
        peaks = np.array((255,) * self.planes if self.is_yuv else self.camera.pixel_format.peaks)
        shares = LUMA if len(peaks) > self.planes else 1
        return np.rint(2**GAIN_BITS * 255 / peaks * shares).astype(np.uint32)

    @cached_property
    def colours(self) -> np.ndarray:
        """For YUV: each channel's factor on each plane, and then its offset, which also rounds."""
        form, planes = self.camera.pixel_format, self.planes
        factors = np.rint(2**COLOUR_BITS * form.yuv_to_rgb[:planes, :planes]).astype(np.int32)
        return np.column_stack([factors, 2 ** (COLOUR_BITS - 1) - factors @ form.zeros[:planes]])

    def convert(self, frame: np.ndarray | bytes) -> np.ndarray:
        """The uint8 image, height x width x channels, for the bytes of one frame."""
        camera = self.camera
        rows = np.frombuffer(frame, np.uint8) if isinstance(frame, bytes) else frame
        rows = rows.reshape(camera.height, camera.row_pitch)[:, : camera.row_bytes]
        components = camera.pixel_format.unpack(rows)[..., : len(self.gains)]
        sums = self.across.apply(np.ascontiguousarray(components.swapaxes(0, 1))) * self.gains
        sums = sums if len(self.gains) == self.planes else sums.sum(axis=-1, keepdims=True, dtype=np.uint32)
        narrow = np.ascontiguousarray(_round(sums, ACROSS_BITS + GAIN_BITS).swapaxes(0, 1))
        image = _round(self.down.apply(narrow), DOWN_BITS)
        if self.is_yuv:
            image = np.clip((image @ self.colours[:, :-1].T + self.colours[:, -1]) >> COLOUR_BITS, 0, 255)
        return np.broadcast_to(image, self.shape).astype(np.uint8, order="C")


def _round(values: np.ndarray, bits: int) -> np.ndarray:
    return (values + np.uint32(1 << bits - 1)) >> np.uint32(bits)
