"""What `--data` gives a command that does not train: images, and their masks if there are any."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tinyseg.camera import Camera
from tinyseg.data.dataset import Dataset, spread
from tinyseg.data.layout import find_layout
from tinyseg.data.loading import load_images
from tinyseg.data.opening import Recorded, open_layout
from tinyseg.data.reading import Reading
from tinyseg.errors import TinysegError


@dataclass(frozen=True)
class Samples:
    paths: tuple[Path, ...]
    """The images to calibrate on. Those of a labelled set are its training images."""
    dataset: Dataset | None = None
    """None for a plain folder of images."""
    camera: Camera | None = None

    @classmethod
    def of(cls, dataset: Dataset) -> Samples:
        pairs = dataset.splits["train"] or dataset.pairs("all")
        return cls((*(pair.image for pair in pairs), *dataset.unlabelled), dataset, dataset.camera)

    def images(self, height: int, width: int, channels: int, most: int | None = None) -> np.ndarray:
        """uint8, count x height x width x channels: all of `paths`, or `most` of them, evenly spaced."""
        chosen = spread(len(self.paths), most or len(self.paths))
        return load_images([self.paths[index] for index in chosen], (height, width, channels), self.camera)

    def test_image(self, height: int, width: int, channels: int) -> np.ndarray:
        """For the self-test: a validation image, or else the first."""
        held_out = self.dataset.splits["val"] if self.dataset else ()
        path = held_out[0].image if held_out else self.paths[0]
        return load_images([path], (height, width, channels), self.camera)[0]


def open_samples(
    folder: Path,
    reading: Reading | None = None,
    open_labelled: Callable[[], Dataset] | None = None,
    camera: Camera | None = None,
) -> Samples:
    """`open_labelled` is for a caller that has its own way to open the folder if it has labels."""
    reading = reading or Reading()
    layout = find_layout(folder, reading)
    if layout.labels:
        return Samples.of(
            open_labelled()
            if open_labelled
            else open_layout(layout, reading, Recorded(), None).through(camera)
        )
    if not layout.images:
        raise TinysegError(f"{folder} holds no images. They may be PNG, JPEG, TIFF, BMP, GIF, WebP or PGM.")
    return Samples(tuple(image.path for image in layout.images), None, camera)
