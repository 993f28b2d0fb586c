"""From an image's label to its class ids: lined up with the image, filled, and cut to the field of view."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from tinyseg.data.formats.labelling import Annotation, Size
from tinyseg.data.images import IGNORE, open_image, resize_mask
from tinyseg.data.outlines import fill_outlines
from tinyseg.data.survey import SIDEWAYS, ImageFacts

_ASPECT_TOLERANCE = 0.03


@dataclass(frozen=True)
class Truth:
    image: ImageFacts
    annotation: Annotation | None
    ids: Mapping[str, int]
    field_of_view: tuple[Path, str] | None
    """A mask that is black where pixels do not count, and its digest."""
    fill: bool
    as_stored: bool
    """The label was drawn on the pixels as they are stored, by a tool that ignores EXIF rotation."""

    @property
    def lines_up(self) -> bool:
        """A label may be a scaled copy of its image, but one of another shape cannot line up with it."""
        size = self.annotation and self.annotation.size
        turned = self.as_stored and self.image.orientation in SIDEWAYS
        return not size or same_aspect(size[::-1] if turned else size, self.image.size)

    @property
    def digest(self) -> str:
        label = self.annotation and (self.annotation.digest, [self.ids[key] for key in self.annotation.keys])
        view = self.field_of_view and self.field_of_view[1]
        turn = self.image.orientation if self.as_stored else 1
        return hashlib.sha256(repr((self.image.digest, label, view, self.fill, turn)).encode()).hexdigest()

    def __call__(self) -> np.ndarray:
        mask = (
            self.annotation.draw(self.ids) if self.annotation else np.zeros(self.image.size[::-1], np.uint8)
        )
        mask = fill_outlines(mask) if self.fill else mask
        mask = self._upright(mask) if self.annotation else mask
        if self.field_of_view:
            view = self._upright(np.asarray(open_image(self.field_of_view[0]).convert("L")))
            mask = np.where(resize_mask(view, *mask.shape) > view.max() // 2, mask, np.uint8(IGNORE))
        return mask

    def _upright(self, mask: np.ndarray) -> np.ndarray:
        if not self.as_stored:
            return mask
        picture = Image.fromarray(mask)
        picture.getexif()[ExifTags.Base.Orientation] = self.image.orientation
        return np.asarray(ImageOps.exif_transpose(picture))


def same_aspect(first: Size, second: Size) -> bool:
    return math.isclose(first[0] / first[1], second[0] / second[1], rel_tol=_ASPECT_TOLERANCE)
