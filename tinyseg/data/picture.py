"""A picture to judge a model by: image, truth and mask side by side."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from tinyseg.data.dataset import Split
from tinyseg.data.images import PALETTE, resize_mask

_TITLES = ("image", "truth", "int8 mask")
_TILE_WIDTH = 288
_TITLE_HEIGHT = 28
_GAP = 4
_OPACITY = 0.45


def save_picture(path: Path, examples: Split, masks: Sequence[np.ndarray]) -> None:
    """One row for each example, with the classes tinted over the image as the model sees it."""
    _, height, width, _ = examples.images.shape
    size = (_TILE_WIDTH, round(_TILE_WIDTH * height / width))
    lefts = [_GAP + column * (size[0] + _GAP) for column in range(len(_TITLES) + 1)]
    tops = [_TITLE_HEIGHT + row * (size[1] + _GAP) for row in range(len(masks) + 1)]
    picture = Image.new("RGB", (lefts.pop(), tops.pop()), "white")
    for left, title in zip(lefts, _TITLES, strict=True):
        ImageDraw.Draw(picture).text((left, _GAP), title, "black", font_size=16)
    for top, pixels, truth, mask in zip(tops, examples.images, examples.masks, masks, strict=True):
        image = Image.fromarray(pixels.squeeze()).convert("RGB").resize(size, Image.Resampling.BILINEAR)
        for left, tile in zip(lefts, (image, _tint(image, truth), _tint(image, mask)), strict=True):
            picture.paste(tile, (left, top))
    picture.save(path)


def _tint(image: Image.Image, mask: np.ndarray) -> Image.Image:
    mask = resize_mask(mask, image.height, image.width)
    tinted = Image.blend(image, Image.fromarray(PALETTE[mask]), _OPACITY)
    return Image.composite(tinted, image, Image.fromarray(mask > 0))
