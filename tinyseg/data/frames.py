"""Images and labels as a camera would see them, and files of its raw frames. See docs/camera.md."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from PIL import Image

from tinyseg.camera import Camera
from tinyseg.data.images import IMAGE_SUFFIXES, eight_bits, open_image
from tinyseg.errors import TinysegError


def load_frames(path: Path, camera: Camera) -> np.ndarray:
    """uint8, count x height x pitch: the frame that shows an image file, or those of a raw file."""
    if path.suffix.lower() not in IMAGE_SUFFIXES:
        return _load_raw(path, camera)
    return load_frame(path, camera)[None]


def load_frame(path: Path, camera: Camera) -> np.ndarray:
    """The frame that shows an image file."""
    image = eight_bits(open_image(path), path)
    pixels = np.asarray(image if image.mode in ("L", "RGB") else image.convert("RGB"))
    return camera.capture(pixels, is_cropped(image.size, camera))


def is_cropped(size: tuple[int, int], camera: Camera) -> bool:
    """An image shows the whole frame, unless its width and height are exactly those of the crop."""
    return size == camera.window[2:]


def crop_mask(mask: np.ndarray, camera: Camera) -> np.ndarray:
    """The crop's part of a mask that covers the whole frame, as fine as it was."""
    x, y, width, height = camera.window
    scales = np.divide(mask.shape[::-1], (camera.width, camera.height))
    left, top, right, bottom = np.minimum(scales * [(x, y), (x + width, y + height)], mask.shape[::-1]).flat
    size = max(round(right - left), 1), max(round(bottom - top), 1)
    return np.asarray(
        Image.fromarray(mask).resize(size, Image.Resampling.NEAREST, (left, top, right, bottom))
    )


def _load_raw(path: Path, camera: Camera) -> np.ndarray:
    try:
        size = path.stat().st_size
        if not size or size % camera.frame_bytes:
            raise TinysegError(
                f"{path} has {size:,} bytes, but a raw frame of the camera ({camera}) has "
                f"{camera.frame_bytes:,}. Give whole frames without a header, or an image file."
            )
        return np.memmap(path, np.uint8, "r").reshape(-1, camera.height, camera.row_pitch)
    except OSError as error:
        raise TinysegError(f"Cannot read {path}: {error.strerror}.") from error
