"""Opening a data set: find the files, pair them, understand the labels, and divide the pairs."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from tinyseg.data.cache import file_digest, survey_files
from tinyseg.data.classes import assign_classes
from tinyseg.data.dataset import Dataset, Pair, spread
from tinyseg.data.formats.coco import read_coco
from tinyseg.data.formats.labelling import Labelling, Size
from tinyseg.data.formats.labelme import read_labelme
from tinyseg.data.formats.masks import read_masks
from tinyseg.data.formats.tables import find_table
from tinyseg.data.formats.yolo import read_yolo
from tinyseg.data.groups import join_by_pattern, near_duplicates
from tinyseg.data.images import IMAGE_SUFFIXES, MOST_PIXELS
from tinyseg.data.layout import Entry, Layout, find_layout, list_files
from tinyseg.data.names import SPLITS, normalised
from tinyseg.data.outlines import is_outline
from tinyseg.data.pairing import Match, pair_up
from tinyseg.data.reading import Reading, UnsettledError
from tinyseg.data.splits import UNUSED, divide
from tinyseg.data.survey import ImageFacts, survey_image
from tinyseg.data.truth import Truth
from tinyseg.errors import TinysegError

_MASKS_TO_TELL_OUTLINES = 6
_PEAK_OF_12_BITS = 4095


@dataclass(frozen=True)
class Recorded:
    """What an earlier run decided, and this one keeps."""

    class_names: Sequence[str] = ()
    splits: Mapping[str, str] = field(default_factory=dict)


def open_dataset(
    folder: Path, reading: Reading | None = None, recorded: Recorded | None = None, cache: Path | None = None
) -> Dataset:
    """Check every file, so that a bad one is named now and not after minutes of training.

    `cache` is a folder in which to remember what was found, so that only changed files are read next time.
    """
    reading = reading or Reading()
    return open_layout(find_layout(folder, reading), reading, recorded or Recorded(), cache)


def open_layout(layout: Layout, reading: Reading, recorded: Recorded, cache: Path | None) -> Dataset:
    pairing = pair_up(layout, reading)
    matches, unlabelled = pairing.matches, [*pairing.unlabelled, *_unlabelled_images(reading.unlabelled)]
    paths = [match.image.path for match in matches] + unlabelled
    facts = dict(zip(paths, survey_files(paths, survey_image, ImageFacts, cache), strict=True))
    _check_depth(facts)
    sizes = [facts[match.image.path].size for match in matches if match.label]
    labelling = _read_labels(layout, [match.label for match in matches if match.label], sizes, reading, cache)
    classes = assign_classes(labelling, reading, recorded.class_names)
    truths = _truths(matches, facts, labelling, classes.ids, reading)
    pairs = {}
    for match, truth in zip(matches, truths, strict=True):
        name, label = _name(match.image.path, layout.root), match.label.path if match.label else None
        if name in pairs:
            raise TinysegError(f"Two images named {name} differ only in extension. Remove or rename one.")
        pairs[name] = Pair(
            name, match.image.path, label, truth.digest, truth.image.thumbnail, truth, truth.image.size
        )

    def find_groups(names: Sequence[str], any_is_new: bool) -> list[int]:
        return group_images(names, [pairs[name].thumbnail for name in names], reading, any_is_new).tolist()

    places = divide(
        {name: match.split for name, match in zip(pairs, matches, strict=True)}, recorded.splits, find_groups
    )
    splits = {
        split: tuple(pairs[name] for name in pairs if places[name] == split) for split in (*SPLITS, UNUSED)
    }
    description = labelling.description + ", outlines filled" * bool(reading.fill_outlines)
    dataset = Dataset(layout.root, splits, classes.names, description, pairing.notes, scratch=cache)
    return (
        _with_unlabelled(dataset, {path: facts[path] for path in unlabelled}, reading)
        if unlabelled
        else dataset
    )


def group_images(
    names: Sequence[str], thumbnails: Sequence[str], reading: Reading, compare: bool = True
) -> np.ndarray:
    """A group number for each image."""
    groups = (
        near_duplicates(thumbnails) if compare and reading.group_near_duplicates else np.arange(len(names))
    )
    return join_by_pattern(groups, names, reading.group) if reading.group else groups


def _name(path: Path, root: Path) -> str:
    return normalised(
        (path.relative_to(root) if path.is_relative_to(root) else path).with_suffix("").as_posix()
    )


def _unlabelled_images(folder: Path | None) -> list[Path]:
    images = [path for path in list_files(folder) if path.suffix.lower() in IMAGE_SUFFIXES] if folder else []
    if folder and not images:
        raise TinysegError(f"{folder} holds no images. Add some, or remove `unlabelled` from the recipe.")
    return images


def _check_depth(facts: Mapping[Path, ImageFacts]) -> None:
    peaks = {path: each.deep_peak for path, each in facts.items() if each.deep_peak is not None}
    if peaks and 0 < (peak := max(peaks.values())) <= _PEAK_OF_12_BITS:
        raise TinysegError(
            f"16-bit images, such as {next(iter(peaks))}, reach only {peak} of 65535. The model sees each "
            "pixel's high byte, which is then nearly black. Scale them to 8 bits, as the firmware must."
        )


def _read_labels(
    layout: Layout, entries: Sequence[Entry], sizes: Sequence[Size], reading: Reading, folder: Path | None
) -> Labelling:
    paths, kind = [entry.path for entry in entries], entries[0].kind
    if kind == "coco":
        return read_coco([entry.record for entry in entries if entry.record])
    # A table lies with the labels or above them. LabelMe's examples keep it beside the data folder.
    above = {parent for path in {path.parent for path in paths} for parent in (path, *path.parents)}
    files = [
        path for path in layout.files if path.suffix.lower() not in IMAGE_SUFFIXES and path.parent in above
    ]
    beside = layout.root.absolute().parent / "labels.txt"
    files = sorted(set(files) - set(paths)) or [beside] * (kind == "labelme" and beside.is_file())
    table = cache(partial(find_table, files, reading.class_table))
    if kind == "mask":
        return read_masks(paths, table, folder)
    return (read_labelme if kind == "labelme" else read_yolo)(paths, sizes, table(True), folder)


def _truths(
    matches: Sequence[Match],
    facts: Mapping[Path, ImageFacts],
    labelling: Labelling,
    ids: Mapping[str, int],
    reading: Reading,
) -> list[Truth]:
    annotations, truths = iter(labelling.annotations), []
    for match in matches:
        view = (
            (match.field_of_view.path, file_digest(match.field_of_view.path)) if match.field_of_view else None
        )
        annotation = next(annotations) if match.label else None
        if (size := annotation and annotation.size) and (min(size) < 1 or size[0] * size[1] > MOST_PIXELS):
            raise TinysegError(
                f"The label of {match.image.path} claims a size of {size[0]}x{size[1]}. Export it again."
            )
        truths.append(
            Truth(facts[match.image.path], annotation, ids, view, bool(reading.fill_outlines), False)
        )
    if not all(truth.lines_up for truth in truths):
        turned = [replace(truth, as_stored=True) for truth in truths]
        if not all(truth.lines_up for truth in turned):
            raise TinysegError(
                next(_misfit(*each) for each in zip(matches, truths, strict=True) if not each[1].lines_up)
            )
        truths = turned
    if reading.fill_outlines is None and not labelling.is_drawn:
        _check_not_outlines(
            [truth for truth in truths if truth.annotation and len(truth.annotation.keys) > 1]
        )
    return truths


def _misfit(match: Match, truth: Truth) -> str:
    sizes = (
        "x".join(map(str, size or ()))
        for size in (truth.annotation and truth.annotation.size, truth.image.size)
    )
    return (
        f"The label {match.label and match.label.path} is {next(sizes)}, but its image is {next(sizes)} "
        "(after any EXIF rotation). Save both with the same shape and the same way up."
    )


def _check_not_outlines(truths: Sequence[Truth]) -> None:
    sample = [truths[index] for index in spread(len(truths), _MASKS_TO_TELL_OUTLINES)]
    if sample and 2 * sum(is_outline(truth()) for truth in sample) >= len(sample):
        raise UnsettledError(
            "The masks hold thin closed lines: outlines, it seems. If the objects are what they enclose, set "
            "under [data] `fill_outlines = true`. If the lines are the objects, set `fill_outlines = false`."
        )


def _with_unlabelled(dataset: Dataset, facts: Mapping[Path, ImageFacts], reading: Reading) -> Dataset:
    """Less those related to a held-out image, which the student must not see."""
    pairs, first_held_out = dataset.pairs("all"), len(dataset.splits["train"])
    names = [pair.name for pair in pairs] + [
        _name(path, reading.unlabelled or dataset.folder) for path in facts
    ]
    thumbnails = [pair.thumbnail for pair in pairs] + [each.thumbnail for each in facts.values()]
    groups = group_images(names, thumbnails, reading)
    leaks = np.isin(groups[len(pairs) :], groups[first_held_out : len(pairs)])
    kept = tuple(path for path, leak in zip(facts, leaks, strict=True) if not leak)
    digest = hashlib.sha256("".join(facts[path].digest for path in kept).encode()).hexdigest()
    note = f"Left out {leaks.sum()} unlabelled images that are related to validation or test images."
    return replace(
        dataset, unlabelled=kept, unlabelled_digest=digest, notes=dataset.notes + (note,) * bool(leaks.any())
    )
