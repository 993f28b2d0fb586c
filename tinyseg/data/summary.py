"""What `tinyseg data` shows of a data set: its splits, its classes, and what may leak between splits."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from tinyseg.data.cache import map_files
from tinyseg.data.dataset import Dataset
from tinyseg.data.images import IGNORE
from tinyseg.data.names import SPLITS
from tinyseg.data.opening import group_images
from tinyseg.data.reading import Reading
from tinyseg.data.splits import UNUSED


@dataclass(frozen=True)
class SplitSummary:
    images: int
    groups: int
    """Of near-duplicate or related images."""
    empty_images: int
    class_images: tuple[int, ...]
    class_shares: tuple[float, ...]
    """Per cent of an image, averaged over the images."""
    ignored_share: float


@dataclass(frozen=True)
class Summary:
    dataset: Dataset
    splits: Mapping[str, SplitSummary]
    notes: tuple[str, ...]


def summarise(dataset: Dataset, reading: Reading) -> Summary:
    """Reads every mask."""
    pairs = dataset.pairs("all")
    places = np.repeat(SPLITS, [len(dataset.splits[split]) for split in SPLITS])
    groups = group_images([pair.name for pair in pairs], [pair.thumbnail for pair in pairs], reading)
    counts = np.array(
        map_files(lambda pair: np.bincount(pair.read_mask().ravel(), minlength=IGNORE + 1), pairs)
    )
    splits = {
        split: _summarise(counts[places == split], groups[places == split], dataset.classes)
        for split in SPLITS
    }
    return Summary(dataset, splits, (*dataset.notes, *_notes(dataset, splits, places, groups)))


def _summarise(counts: np.ndarray, groups: np.ndarray, classes: int) -> SplitSummary:
    shares = 100 * (counts / counts.sum(axis=1, keepdims=True)).sum(axis=0) / max(len(counts), 1)
    empty = (counts[:, 0] > 0) & ~counts[:, 1:classes].any(axis=1)
    images = tuple((counts[:, :classes] > 0).sum(axis=0).tolist())
    return SplitSummary(
        len(counts),
        len(set(groups)),
        int(empty.sum()),
        images,
        tuple(shares[:classes].tolist()),
        float(shares[IGNORE]),
    )


def _notes(
    dataset: Dataset, splits: Mapping[str, SplitSummary], places: np.ndarray, groups: np.ndarray
) -> Iterator[str]:
    if lacking := [split for split in SPLITS if not splits[split].images]:
        yield f"No images are left for {' or '.join(lacking)}: training needs more unrelated ones."
    leaks = np.flatnonzero((places != "train") & np.isin(groups, groups[places == "train"]))
    if len(leaks):
        pairs = dataset.pairs("all")
        twin = pairs[int(np.argmax(groups == groups[leaks[0]]))]
        yield (
            f"{len(leaks)} held-out images are related to training images, as {pairs[leaks[0]].name} is to "
            f"{twin.name}. The data set's own splits are kept, so scores may flatter."
        )
    if unused := dataset.splits[UNUSED]:
        yield f"{len(unused)} images are unused, being related to test images, such as {unused[0].name}."
    held_out = np.add(splits["val"].class_images, splits["test"].class_images)
    for number in np.flatnonzero((held_out > 0) & (np.array(splits["train"].class_images) == 0)):
        yield f"No training image has the class {dataset.class_names[number]}, so the model cannot learn it."
