"""From image files to a model's images, through the camera if there is one."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tinyseg.camera import Camera, Converter
from tinyseg.data.frames import load_frame
from tinyseg.data.images import load_image
from tinyseg.data.storage import stack_on_disk


def load_images(
    paths: Sequence[Path], shape: tuple[int, int, int], camera: Camera | None, scratch: Path | None = None
) -> np.ndarray:
    """uint8, count x height x width x channels. The count may be 0. They lie in a file in `scratch`."""
    converter = Converter(camera, shape) if camera else None

    def load(path: Path) -> np.ndarray:
        return (
            converter.convert(load_frame(path, converter.camera)) if converter else load_image(path, *shape)
        )

    return stack_on_disk(load, paths, shape, scratch)
