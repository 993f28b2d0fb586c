"""What a teacher says of each training image. It is asked once, and not in each of a student's steps."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tinyseg.data.dataset import spread
from tinyseg.files import writing_atomically
from tinyseg.nets.segmenter import Prediction
from tinyseg.train.batches import to_inputs

_BATCH = 8
_LOGITS = "logits"
_LEAST_HINT_STRIDE = 8
_HINT_CHANNELS = 64
_SURVEY_IMAGES = 128

_Maps = dict[str, Tensor]
"""The logits, and features by their stride."""


@dataclass(frozen=True)
class Answers:
    """Each array is images x channels x height x width, and stays in its file."""

    logits: np.ndarray
    hints: dict[int, np.ndarray]
    """By their stride in the teacher's image. A user's own module gives none."""

    @classmethod
    def open(cls, file: Path) -> Answers:
        records = np.load(file, mmap_mode="r")
        strides = (name for name in records.dtype.names if name != _LOGITS)
        return cls(records[_LOGITS], {int(name): records[name] for name in strides})

    def hint_near(self, stride: float) -> np.ndarray:
        return self.hints[min(self.hints, key=lambda each: abs(math.log(each / stride)))]


def ask_teacher(
    teacher: Callable[[Tensor], Prediction], image_sets: Sequence[np.ndarray], mirrors: bool, file: Path
) -> None:
    """For the images of all the sets in turn. With `mirrors`, it is asked about each mirror image too."""

    def answers(images: np.ndarray) -> Iterator[_Maps]:
        for start in range(0, len(images), _BATCH):
            maps = _maps(teacher, batch := to_inputs(images[start : start + _BATCH]))
            mirrored = _maps(teacher, batch.flip(3)) if mirrors else {}
            yield maps | {name: (maps[name] + each.flip(3)) / 2 for name, each in mirrored.items()}

    images = image_sets[0]
    survey = [*answers(images[spread(len(images), _SURVEY_IMAGES)])]
    reducers = {
        name: torch.nn.Identity()
        if name == _LOGITS
        else _principal_components([maps[name] for maps in survey])
        for name in survey[0]
    }
    record = np.dtype(
        [(name, np.float16, reducers[name](each).shape[1:]) for name, each in survey[0].items()]
    )
    header = {"descr": record.descr, "fortran_order": False, "shape": (sum(map(len, image_sets)),)}
    with writing_atomically(file) as out:
        np.lib.format.write_array_header_1_0(out, header)
        for maps in (maps for images in image_sets for maps in answers(images)):
            reduced = [reducers[name](each).numpy() for name, each in maps.items()]
            out.write(np.array(list(zip(*reduced, strict=True)), record).tobytes())


def _maps(teacher: Callable[[Tensor], Prediction], images: Tensor) -> _Maps:
    """The logits are at most half the images' size, which is as fine as any student's."""
    taught, half = teacher(images), (images.shape[2] // 2, images.shape[3] // 2)
    is_fine = taught.logits.shape[2] > half[0]
    maps = {_LOGITS: functional.adaptive_avg_pool2d(taught.logits, half) if is_fine else taught.logits}
    for each in taught.features:
        if (stride := round(images.shape[2] / each.shape[2])) >= _LEAST_HINT_STRIDE:
            maps[str(stride)] = each
    return {name: each.float().cpu() for name, each in maps.items()}


def _principal_components(features: Sequence[Tensor]) -> Callable[[Tensor], Tensor]:
    """Projects on the strongest few, half whitened so that the first does not drown the rest."""
    rows = torch.cat([each.permute(0, 2, 3, 1).flatten(0, 2) for each in features])
    variances, axes = torch.linalg.eigh(rows.T.cov(correction=0))
    variances, axes = variances[-_HINT_CHANNELS:].clamp(min=1e-8), axes[:, -_HINT_CHANNELS:]
    axes, mean = axes * variances**-0.25 / variances.sqrt().mean().sqrt(), rows.mean(0)[:, None, None]
    return lambda maps: torch.einsum("nchw,ck->nkhw", maps - mean, axes)
