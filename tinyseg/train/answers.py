"""What a teacher says of each training image. It is asked once, so a student's steps cost it nothing."""

from __future__ import annotations

import math
import tempfile
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tinyseg.data.dataset import spread
from tinyseg.nets.segmenter import Prediction
from tinyseg.train.batches import to_inputs

_BATCH = 8
_HINT_CHANNELS = 64
_SURVEY_IMAGES = 128


def ask_teacher(
    teacher: Callable[[Tensor], Prediction],
    image_sets: Sequence[np.ndarray],
    size: Sequence[int],
    strides: Sequence[float],
    mirrors: bool,
) -> tuple[np.ndarray, ...]:
    """For the images of all the sets in turn: the logits at `size`, then a hint at each of `strides`.

    With `mirrors`, each answer is the mean of
    those for the image and its mirror image. They are kept in files, which the system pages in.
    """

    def answers(images: np.ndarray) -> Iterator[list[Tensor]]:
        for start in range(0, len(images), _BATCH):
            batch = to_inputs(images[start : start + _BATCH])
            maps = pick(batch)
            yield (
                [(a + b.flip(3)) / 2 for a, b in zip(maps, pick(batch.flip(3)), strict=True)]
                if mirrors
                else maps
            )

    def pick(batch: Tensor) -> list[Tensor]:
        taught = teacher(batch)
        logits = functional.interpolate(taught.logits, size, mode="bilinear", antialias=True)
        return [logits, *(_at_stride(taught.features, batch, each) for each in strides if taught.features)]

    survey = image_sets[0][spread(len(image_sets[0]), _SURVEY_IMAGES)]
    _, *features = (torch.cat(each) for each in zip(*answers(survey if strides else survey[:1]), strict=True))
    reducers = [lambda logits: logits, *map(_principal_components, features)]
    kept: list[np.ndarray] = []
    start, count = 0, sum(map(len, image_sets))
    for maps in (maps for images in image_sets for maps in answers(images)):
        reduced = [reduce(each).half().cpu().numpy() for reduce, each in zip(reducers, maps, strict=True)]
        kept = kept or [_on_disk((count, *each.shape[1:])) for each in reduced]
        for whole, part in zip(kept, reduced, strict=True):
            whole[start : start + len(part)] = part
        start += len(maps[0])
    return tuple(kept)


def _on_disk(shape: tuple[int, ...]) -> np.ndarray:
    with tempfile.TemporaryFile() as file:
        return np.memmap(file, np.float16, "w+", shape=shape)


def _at_stride(features: Sequence[Tensor], images: Tensor, stride: float) -> Tensor:
    return min(features, key=lambda each: abs(math.log(each.shape[2] * stride / images.shape[2]))).float()


def _principal_components(features: Tensor) -> Callable[[Tensor], Tensor]:
    """Projects on the strongest few, half whitened so that the first does not drown the rest."""
    rows = features.permute(0, 2, 3, 1).flatten(0, 2).cpu()
    variances, axes = torch.linalg.eigh(rows.T.cov(correction=0))
    variances, axes = variances[-_HINT_CHANNELS:].clamp(min=1e-8), axes[:, -_HINT_CHANNELS:]
    axes = (axes * variances**-0.25 / variances.sqrt().mean().sqrt()).to(features)
    mean = rows.mean(0).to(features)[:, None, None]
    return lambda maps: torch.einsum("nchw,ck->nkhw", maps - mean, axes)
