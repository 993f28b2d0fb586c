"""A labelled data set whose masks have been checked, and its splits in memory."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tinyseg.data.folders import SPLITS, Pair, find_splits
from tinyseg.data.images import IGNORE, load_image, load_mask, open_image, resize_mask
from tinyseg.errors import TinysegError

MAX_CLASSES = 64

_ASPECT_TOLERANCE = 0.03
_MASK_RULE = "A mask holds class ids 0, 1, 2 and so on, with 255 for pixels to ignore; or just 0 and 255."


@dataclass(frozen=True)
class Split:
    images: np.ndarray
    """uint8, count x height x width x channels, at the model's input size."""
    masks: tuple[np.ndarray, ...]
    """Class ids, each at a size of its own."""

    def spread(self, count: int) -> Split:
        """At most `count` examples, evenly spaced, since neighbouring files tend to be alike."""
        chosen = np.unique(np.linspace(0, len(self.masks) - 1, count).round().astype(int))
        return Split(self.images[chosen], tuple(self.masks[index] for index in chosen))


@dataclass(frozen=True)
class Dataset:
    splits: Mapping[str, tuple[Pair, ...]]
    classes: int
    white_is_foreground: bool
    """The masks hold only 0 and 255, so 255 is class 1 and nothing is ignored."""
    unlabelled: tuple[Path, ...] = ()
    """Training images that have no label."""

    @property
    def class_names(self) -> tuple[str, ...]:
        """One for each class: its name where the labels give one, or else its id."""
        return tuple(map(str, range(self.classes)))

    def pairs(self, split: str) -> tuple[Pair, ...]:
        if split == "all":
            return tuple(pair for name in SPLITS for pair in self.splits[name])
        if split not in SPLITS:
            raise TinysegError(f"There is no split named '{split}'. Choose train, val, test or all.")
        return self.splits[split]

    def load(self, split: str, height: int, width: int, channels: int, small_masks: bool = False) -> Split:
        """`small_masks` are twice the input's size: fine enough to train on, however large the files."""
        images = [load_image(pair.image, height, width, channels) for pair in self.pairs(split)]
        masks = (self._class_ids(pair) for pair in self.pairs(split))
        if small_masks:
            masks = (resize_mask(mask, 2 * height, 2 * width) for mask in masks)
        return Split(np.stack(images), tuple(masks))

    def load_unlabelled(self, height: int, width: int, channels: int) -> np.ndarray:
        """uint8, count x height x width x channels. The count may be 0."""
        images = [load_image(path, height, width, channels) for path in self.unlabelled]
        return np.array(images, np.uint8).reshape(-1, height, width, channels)

    def digest(self, split: str) -> str:
        """Changes with the content of the split's files, but not with their place or their dates."""
        files = [path for pair in self.pairs(split) for path in (pair.image, pair.mask)]
        files += self.unlabelled if split == "train" else ()
        hashes = b"".join(hashlib.sha256(path.read_bytes()).digest() for path in files)
        return hashlib.sha256(hashes + bytes([self.white_is_foreground])).hexdigest()

    def _class_ids(self, pair: Pair) -> np.ndarray:
        mask = load_mask(pair.mask)
        return mask // IGNORE if self.white_is_foreground else mask


def open_dataset(folder: Path) -> Dataset:
    """Read every file once, so that a bad one is named now and not after minutes of training."""
    splits = find_splits(folder)
    values = {pair.mask: _mask_values(pair) for pairs in splits.values() for pair in pairs}
    found = set().union(*values.values())
    if found == {0, IGNORE}:
        return Dataset(splits, 2, white_is_foreground=True)
    _check_class_ids(folder, found - {IGNORE})
    _check_one_convention(values)
    return Dataset(splits, max(found - {IGNORE}) + 1, white_is_foreground=False)


def _mask_values(pair: Pair) -> set[int]:
    if pair.mask.suffix.lower() in (".jpg", ".jpeg"):
        raise TinysegError(f"{pair.mask} is a JPEG, which blurs class ids. Export the masks as PNG.")
    mask = load_mask(pair.mask)
    _check_alignment(pair, mask.shape)
    values = set(np.flatnonzero(np.bincount(mask.ravel())).tolist())
    if (largest := max(values - {IGNORE}, default=0)) >= MAX_CLASSES:
        raise TinysegError(
            f"{pair.mask} holds the value {largest}, which looks like a grey level or a smoothed edge: "
            f"class ids end at {MAX_CLASSES - 1}. {_MASK_RULE}"
        )
    return values


def _check_alignment(pair: Pair, mask_shape: Sequence[int]) -> None:
    """A mask may be a scaled copy of its image, but one of another shape cannot line up with it."""
    image, (height, width) = open_image(pair.image), mask_shape
    if not math.isclose(image.width / image.height, width / height, rel_tol=_ASPECT_TOLERANCE):
        raise TinysegError(
            f"{pair.mask} is {width}x{height}, but its image is {image.width}x{image.height} "
            "(after any EXIF rotation). Save both with the same shape and the same way up."
        )


def _check_class_ids(folder: Path, ids: set[int]) -> None:
    if len(ids) < 2:
        raise TinysegError(f"The masks in {folder} hold fewer than two classes. {_MASK_RULE}")
    if max(ids) >= 8 * len(ids):
        raise TinysegError(f"The masks in {folder} hold {sorted(ids)}: grey levels, it seems. {_MASK_RULE}")


def _check_one_convention(values: Mapping[Path, set[int]]) -> None:
    """Where 255 never shares a mask with an object, it is an object saved by another tool."""
    white = [path for path, found in values.items() if IGNORE in found and len(found) > 1]
    if white and all(values[path] == {0, IGNORE} for path in white):
        other = next(path for path, found in values.items() if found - {0, IGNORE})
        raise TinysegError(
            f"{white[0]} holds only 0 and 255, but {other} holds class ids, so its 255 would be ignored. "
            "Save all masks in one way: with class ids, or with 0 and 255."
        )
