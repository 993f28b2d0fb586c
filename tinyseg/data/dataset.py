"""A labelled data set whose labels have been understood, and its splits at a model's size."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from tinyseg.camera import Camera
from tinyseg.data.frames import crop_mask, is_cropped
from tinyseg.data.images import resize_mask
from tinyseg.data.loading import load_images
from tinyseg.data.names import SPLITS
from tinyseg.data.storage import Masks
from tinyseg.data.truth import same_aspect
from tinyseg.errors import TinysegError


@dataclass(frozen=True)
class Split:
    images: np.ndarray
    """uint8, count x height x width x channels, at the model's input size."""
    masks: Sequence[np.ndarray]
    """Class ids, each at a size of its own."""

    def spread(self, count: int) -> Split:
        chosen = spread(len(self.masks), count)
        return Split(self.images[chosen], Masks.of(self.masks[index] for index in chosen))


@dataclass(frozen=True)
class Pair:
    name: str
    """The image's path in the data set, without its extension."""
    image: Path
    mask: Path | None
    """The file that holds its label. None for an image that is background because it has none."""
    digest: str
    """Of the image, the label and how the label is read."""
    thumbnail: str = field(repr=False)
    read_mask: Callable[[], np.ndarray] = field(repr=False, compare=False)
    """Gives its class ids, at the label's size."""
    size: tuple[int, int]
    """The image's width and height."""

    def through(self, camera: Camera) -> Pair:
        """With its label cut to the camera's crop. The pitch changes no pixel, and so not the digest."""
        view = repr((self.digest, camera.width, camera.height, camera.format, *camera.window))
        seen = replace(self, digest=hashlib.sha256(view.encode()).hexdigest())
        if is_cropped(self.size, camera):
            return seen
        return replace(seen, read_mask=lambda: crop_mask(self.read_mask(), camera))


@dataclass(frozen=True)
class Dataset:
    folder: Path
    splits: Mapping[str, tuple[Pair, ...]]
    """train, val and test, any of which may be empty; and `unused`."""
    class_names: tuple[str, ...]
    """One for each class: its name where the labels give one, or else its id."""
    description: str
    """How the labels were read."""
    notes: tuple[str, ...] = ()
    unlabelled: tuple[Path, ...] = ()
    """Training images that have no label."""
    unlabelled_digest: str = ""
    camera: Camera | None = None
    scratch: Path | None = None
    """The folder for resized images. Without one, it is the system's temporary folder."""

    def through(self, camera: Camera | None) -> Dataset:
        """As the camera would see it: images go through its frames, and labels are cut to its crop."""
        if camera is None:
            return self
        splits = {name: tuple(pair.through(camera) for pair in pairs) for name, pairs in self.splits.items()}
        frame = camera.width, camera.height
        sizes = (pair.size for pair in self.pairs("all") if not is_cropped(pair.size, camera))
        odd = [size for size in sizes if not same_aspect(size, frame)]
        notes = tuple(
            f"{len(odd)} images, such as one of {width}x{height}, are not of the shape of the camera's "
            f"frame, {camera.width}x{camera.height}. They are stretched over it."
            for width, height in odd[:1]
        )
        return replace(self, splits=splits, camera=camera, notes=self.notes + notes)

    @property
    def classes(self) -> int:
        return len(self.class_names)

    def pairs(self, split: str) -> tuple[Pair, ...]:
        if split == "all":
            return tuple(pair for name in SPLITS for pair in self.splits[name])
        if split not in SPLITS:
            raise TinysegError(f"There is no split named '{split}'. Choose train, val, test or all.")
        if not self.splits[split]:
            raise TinysegError(
                f"{self.folder} has too few images, or unrelated ones, for a {split} split. Add more. "
                "If distinct images were grouped, set `group_near_duplicates = false` under [data]."
            )
        return self.splits[split]

    def load(
        self,
        split: str,
        height: int,
        width: int,
        channels: int,
        small_masks: bool = False,
        most: int | None = None,
    ) -> Split:
        """`small_masks` are twice the input's size: fine enough to train on, however large the files."""
        pairs = self.pairs(split)
        pairs = tuple(pairs[index] for index in spread(len(pairs), most or len(pairs)))

        def mask(pair: Pair) -> np.ndarray:
            return resize_mask(pair.read_mask(), 2 * height, 2 * width) if small_masks else pair.read_mask()

        return Split(
            load_images([pair.image for pair in pairs], (height, width, channels), self.camera, self.scratch),
            Masks.read(mask, pairs),
        )

    def load_unlabelled(self, height: int, width: int, channels: int) -> np.ndarray:
        """uint8, count x height x width x channels. The count may be 0."""
        return load_images(self.unlabelled, (height, width, channels), self.camera, self.scratch)

    def digest(self, split: str) -> str:
        """Changes with the content of the split's files, but not with their place or their dates."""
        digests = [pair.digest for pair in self.pairs(split)] + [self.unlabelled_digest] * (split == "train")
        return hashlib.sha256("".join(digests).encode()).hexdigest()


def spread(length: int, count: int) -> list[int]:
    """At most `count` indices, evenly spaced, since neighbouring files tend to be alike."""
    return np.linspace(0, length - 1, min(count, length)).round().astype(int).tolist()
