"""What opening a data set needs to know of an image, from one quick decoding."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from tinyseg.data.cache import file_digest
from tinyseg.data.images import eight_bits, reading_image

THUMBNAIL_SIDE = 16
SIDEWAYS = (5, 6, 7, 8)
"""The EXIF orientations that swap width and height."""


@dataclass(frozen=True)
class ImageFacts:
    digest: str
    size: tuple[int, int]
    """Width and height, upright."""
    orientation: int
    thumbnail: str
    """Grey pixels, in hexadecimal."""
    deep_peak: int | None
    """The brightest pixel of a 16-bit image."""


def survey_image(path: Path) -> ImageFacts:
    with reading_image(path) as image:
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        size = image.size
        is_reduced = image.draft("L", (4 * THUMBNAIL_SIDE,) * 2)
        upright = ImageOps.exif_transpose(image)
    size = (size[::-1] if orientation in SIDEWAYS else size) if is_reduced else upright.size
    peak = int(np.asarray(upright).max()) if upright.mode.startswith("I") else None
    small = eight_bits(upright, path).convert("L").resize((THUMBNAIL_SIDE,) * 2, Image.Resampling.BILINEAR)
    return ImageFacts(
        file_digest(path), size, orientation if orientation in range(9) else 1, small.tobytes().hex(), peak
    )
