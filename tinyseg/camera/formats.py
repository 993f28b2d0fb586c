"""The pixel formats of cameras: how each packs its components, and what those mean."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

FormatName = Literal["grey", "rgb888", "rgb565le", "rgb565be", "yuyv", "yuyv-limited"]

LUMA = np.array([0.299, 0.587, 0.114])
"""BT.601, as in JPEG and Pillow."""
_RGB_TO_YUV = np.array([LUMA, ((0, 0, 1) - LUMA) / 1.772, ((1, 0, 0) - LUMA) / 1.402])


@dataclass(frozen=True)
class PixelFormat:
    layout: Literal["grey", "rgb888", "rgb565", "yuyv"]
    pixel_bytes: int
    peaks: tuple[int, ...]
    """The span of each component, from its black or its one extreme to the other."""
    zeros: tuple[int, ...] = (0, 0, 0)
    """The components of black."""
    is_big_endian: bool = False

    @property
    def yuv_to_rgb(self) -> np.ndarray:
        """For components less their `zeros`."""
        return np.linalg.inv(_RGB_TO_YUV) * 255 / self.peaks

    def pack(self, pixels: np.ndarray) -> np.ndarray:
        """Rows of bytes, from rows of uint8 pixels: grey for the grey format, and RGB for the others."""
        if self.layout == "rgb565":
            red, green, blue = np.moveaxis(pixels.astype(np.uint16), -1, 0)
            words = red >> 3 << 11 | green >> 2 << 5 | blue >> 3
            return np.ascontiguousarray(words, self._word).view(np.uint8)
        if self.layout == "yuyv":
            to_yuv = np.rint(_RGB_TO_YUV.T * self.peaks / 255 * 2**14).astype(np.int32)
            yuv = pixels.astype(np.int32) @ to_yuv + np.int32(2**14) * np.array(self.zeros, np.int32)
            chroma = (yuv[:, 0::2, 1:] + yuv[:, 1::2, 1:]) >> 1
            fine = np.stack([yuv[..., 0], chroma.reshape(len(pixels), -1)], axis=-1)
            pixels = np.clip((fine + 2**13) >> 14, 0, 255).astype(np.uint8)
        return pixels.reshape(len(pixels), -1)

    def unpack(self, rows: np.ndarray) -> np.ndarray:
        """Each pixel's components as they are stored: rows x columns x components."""
        if self.layout == "rgb565":
            words = np.ascontiguousarray(rows).view(self._word)
            return np.stack([words >> 11, words >> 5 & 63, words & 31], axis=-1)
        if self.layout == "yuyv":
            return np.stack([rows[:, 0::2], rows[:, 1::4].repeat(2, 1), rows[:, 3::4].repeat(2, 1)], axis=-1)
        return rows.reshape(len(rows), -1, self.pixel_bytes)

    @property
    def _word(self) -> str:
        return ">u2" if self.is_big_endian else "<u2"


FORMATS: dict[FormatName, PixelFormat] = {
    "grey": PixelFormat("grey", 1, (255,)),
    "rgb888": PixelFormat("rgb888", 3, (255, 255, 255)),
    "rgb565le": PixelFormat("rgb565", 2, (31, 63, 31)),
    "rgb565be": PixelFormat("rgb565", 2, (31, 63, 31), is_big_endian=True),
    "yuyv": PixelFormat("yuyv", 2, (255, 255, 255), (0, 128, 128)),
    "yuyv-limited": PixelFormat("yuyv", 2, (219, 224, 224), (16, 128, 128)),
}
