"""A picture to judge a model by: image, truth and mask side by side."""

from __future__ import annotations

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from tinyseg.data.dataset import Split
from tinyseg.data.images import PALETTE, resize_mask
from tinyseg.files import write_atomically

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
        for left, tile in zip(lefts, (image, tint(image, truth), tint(image, mask)), strict=True):
            picture.paste(tile, (left, top))
    picture.save(content := io.BytesIO(), "PNG")
    write_atomically(path, content.getvalue())


def tint(image: Image.Image, mask: np.ndarray) -> Image.Image:
    """The background keeps its colours, and a white line parts the classes."""
    mask = resize_mask(mask, image.height, image.width)
    tinted = Image.blend(image, Image.fromarray(PALETTE[mask]), _OPACITY)
    edges = (np.diff(mask, axis=0, prepend=mask[:1]) | np.diff(mask, axis=1, prepend=mask[:, :1])) > 0
    shown = np.where((mask > 0)[..., None], np.asarray(tinted), np.asarray(image))
    return Image.fromarray(np.where(edges[..., None], np.uint8(255), shown))
