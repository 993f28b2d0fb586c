"""Finding a data set's files: pairing images with masks, and dividing the pairs into splits."""

from __future__ import annotations

import hashlib
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tinyseg.data.images import find_images
from tinyseg.errors import TinysegError

SPLITS = ("train", "val", "test")

_HELD_OUT_SHARE = 0.15
_SPLIT_SEED = b"tinyseg"
_FOLDER_NAMES = {"train": ("train", "training"), "val": ("val", "valid", "validation"), "test": ("test",)}
_LAYOUT = "A data set has images/ and masks/, either directly or under train/, val/ and test/."


@dataclass(frozen=True)
class Pair:
    image: Path
    mask: Path


def find_splits(folder: Path) -> dict[str, tuple[Pair, ...]]:
    """The pairs of each split. A split that has no folder is drawn from the training pairs."""
    if not folder.is_dir():
        raise TinysegError(f"There is no data folder {folder}. {_LAYOUT}")
    found = {split: _subfolder(folder, *names) for split, names in _FOLDER_NAMES.items()}
    found["train"] = found["train"] or folder
    splits = {split: _pairs(path) for split, path in found.items() if path}
    missing = [split for split in SPLITS if split not in splits]
    return splits | _hold_out(splits["train"], missing)


def sample_image(folder: Path) -> Path:
    """A validation image of a data set, or the first of a plain folder of images."""
    if _subfolder(folder, "masks", *_FOLDER_NAMES["train"]):
        return find_splits(folder)["val"][0].image
    return next(iter(_by_name(_subfolder(folder, "images") or folder).values()))


def _subfolder(folder: Path, *names: str) -> Path | None:
    return next((path for path in sorted(folder.glob("*/")) if path.name.lower() in names), None)


def _name(path: Path) -> str:
    """What an image and its mask have in common. macOS stores accents decomposed."""
    return unicodedata.normalize("NFC", path.stem)


def _by_name(folder: Path) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for path in find_images(folder):
        if (other := files.setdefault(_name(path), path)) != path:
            raise TinysegError(f"{other} and {path.name} differ only in extension. Remove or rename one.")
    if not files:
        raise TinysegError(f"{folder} holds no images. They must lie directly in it, as PNG or JPEG, say.")
    return files


def _pairs(folder: Path) -> tuple[Pair, ...]:
    image_folder, mask_folder = _subfolder(folder, "images"), _subfolder(folder, "masks")
    if not image_folder or not mask_folder:
        raise TinysegError(f"{folder} has no {'masks' if image_folder else 'images'}/ folder. {_LAYOUT}")
    images, masks = _by_name(image_folder), _by_name(mask_folder)
    if alone := [path for name, path in images.items() if name not in masks]:
        others = f" ({len(alone)} images lack one)" if len(alone) > 1 else ""
        raise TinysegError(
            f"The image {alone[0]} has no mask{others}. "
            f"Add {mask_folder / alone[0].stem}.png, or remove the image."
        )
    if alone := [path for name, path in masks.items() if name not in images]:
        raise TinysegError(f"The mask {alone[0]} has no image in {image_folder}. Add one, or remove it.")
    return tuple(Pair(image, masks[name]) for name, image in images.items())


def _hold_out(pairs: Sequence[Pair], splits: Sequence[str]) -> dict[str, tuple[Pair, ...]]:
    """Draw by a seeded hash of the name, so that the draw needs no recipe and is the same everywhere."""
    if len(pairs) <= len(splits):
        raise TinysegError(
            f"{pairs[0].image.parent} has too few images to divide among train, {' and '.join(splits)}. "
            "Add more: a useful model needs dozens at least."
        )
    order = sorted(pairs, key=lambda pair: hashlib.sha256(_SPLIT_SEED + _name(pair.image).encode()).digest())
    count = max(1, round(_HELD_OUT_SHARE * len(pairs)))
    drawn = dict(zip(order, (split for split in reversed(splits) for _ in range(count)), strict=False))
    return {s: tuple(pair for pair in pairs if drawn.get(pair, "train") == s) for s in ("train", *splits)}
