"""Giving each label its image."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path

from tinyseg.data import names
from tinyseg.data.formats.text import read_lines
from tinyseg.data.layout import Entry, Layout
from tinyseg.data.reading import Reading, UnsettledError
from tinyseg.errors import TinysegError

_Words = tuple[str, ...]
_NO_PART_OF_AN_IMAGES_NAME = (names.IMAGE_WORDS, names.IMAGE_WORDS | frozenset(names.SPLIT_WORDS))


@dataclass(frozen=True)
class Match:
    image: Entry
    label: Entry | None
    field_of_view: Entry | None
    split: str | None
    """As the data set's folders or lists give it."""


@dataclass(frozen=True)
class Pairing:
    matches: tuple[Match, ...]
    """One that has no label is all background."""
    unlabelled: tuple[Path, ...]
    notes: tuple[str, ...]


def pair_up(layout: Layout, reading: Reading) -> Pairing:
    if not layout.labels:
        raise TinysegError(
            f"Found no labels in {layout.root}: no masks/ folder, files named like 001_mask.png, LabelMe or "
            'COCO JSON, or YOLO text. If they are there, name their folder under [data]: `labels = "NAME"`.'
        )
    labels, views = (_match(each, layout.images) for each in (layout.labels, layout.fields_of_view))
    listed, images = _voc_splits(layout), _images_like(layout, list(labels), reading)
    matches = [
        Match(
            image,
            label,
            views.get(image.path),
            listed.get(image.stem) or image.split or (label.split if label else None),
        )
        for image in images
        if (label := labels.get(image.path)) or not listed or image.stem in listed
    ]
    if not any(match.label for match in matches if match.split == "test"):
        matches = [match for match in matches if match.split != "test"]
    if not any(match.label for match in matches if match.split == "val"):
        matches = [replace(match, split=None) if match.split == "val" else match for match in matches]
    if views and (alone := [match for match in matches if match.label and not match.field_of_view]):
        raise TinysegError(
            f"The image {alone[0].image.path} has no field of view in {reading.field_of_view}. Add it."
        )
    others = sorted({image.path for image in layout.images} - {match.image.path for match in matches})
    notes = (
        f"Passed over {len(others)} images apart from the labelled ones, such as {one}." for one in others[:1]
    )
    return Pairing(*_settle_unlabelled(matches, reading), tuple(notes))


def _settle_unlabelled(
    matches: Sequence[Match], reading: Reading
) -> tuple[tuple[Match, ...], tuple[Path, ...]]:
    alone = [match for match in matches if not match.label]
    if alone and reading.without_label == "error":
        others = f" ({len(alone)} images lack one)" if len(alone) > 1 else ""
        raise UnsettledError(
            f"The image {alone[0].image.path} has no label{others}. Add it, or say under [data] what such "
            'images are: `without_label = "background"` or `without_label = "unlabelled"`.'
        )
    if reading.without_label == "background":
        return tuple(matches), ()
    unlabelled = tuple(match.image.path for match in alone if match.split in (None, "train"))
    return tuple(match for match in matches if match.label), unlabelled


def _images_like(layout: Layout, labelled: Sequence[Path], reading: Reading) -> list[Entry]:
    """The images that belong with the labelled ones, and not previews, predictions or another export."""
    paths = set(labelled)
    models = [image for image in layout.images if image.path in paths]
    sources, places = {image.source for image in models}, {image.place for image in models}
    top = layout.root
    if reading.labels:
        top = Path(os.path.commonpath([entry.path.parent for entry in (*models, *layout.labels)]))
    return [
        image
        for image in layout.images
        if image.source in sources
        and (image.source or image.place in places or len(places) > 1)
        and (top == layout.root or image.path.is_relative_to(top))
    ]


def _voc_splits(layout: Layout) -> dict[str, str]:
    lists = (path for path in layout.files if path.parts[-3:-1] == ("ImageSets", "Segmentation"))
    known = [(path, names.SPLIT_WORDS[path.stem]) for path in lists if path.stem in names.SPLIT_WORDS]
    return {line.strip(): split for path, split in known for line in read_lines(path) if line.strip()}


def _match(labels: Sequence[Entry], images: Sequence[Entry]) -> dict[Path, Entry]:
    """The label of each image that has one."""
    if not labels:
        return {}
    index, readings = _Index(images), _ways_to_read(labels)
    found: dict[Path, Entry] = {}
    for label in labels:
        image = index.find(label, readings(label))
        if image is None:
            what = (
                f"{label.path} lists {label.record.file_name}, which"
                if label.record
                else f"The label {label.path}"
            )
            raise TinysegError(
                f"{what} has no image. Add the image or remove the label. If the images were not recognised, "
                'name their folder under [data]: `images = "NAME"`.'
            )
        if (other := found.setdefault(image.path, label)) is not label:
            raise TinysegError(
                f"{image.path} has two labels, {other.path} and {label.path}. Remove one, or give a pattern "
                'for the right ones under [data], such as `labels = "*_mask.png"`.'
            )
    return found


def _ways_to_read(labels: Sequence[Entry]) -> Callable[[Entry], Iterator[_Words]]:
    """A label's name as it is, then without what marks it as a label: a known word, or an ending of all."""
    ending = _alike_at_first([names.words(label.stem)[::-1] for label in labels])

    def readings(label: Entry) -> Iterator[_Words]:
        words = names.words(label.stem)
        yield (names.normalised(label.stem),)
        yield words
        yield names.without(words, names.LABEL_WORDS)
        for count in range(1, min(ending, len(words) - 1) + 1):
            if not words[-count].isdigit():
                yield words[:-count]

    return readings


def _alike_at_first(rows: Sequence[_Words]) -> int:
    """The length of the start that they share."""
    return len(list(takewhile(lambda column: len(set(column)) == 1, zip(*rows, strict=False))))


class _Index:
    """Images by name. Where several have one name, the nearest to the label is meant."""

    def __init__(self, images: Sequence[Entry]) -> None:
        self._by_name: list[dict[object, list[Entry]]] = [defaultdict(list) for _ in range(4)]
        for image in images:
            words = names.words(image.stem)
            bare = (names.without(words, dropped) for dropped in _NO_PART_OF_AN_IMAGES_NAME)
            for table, name in zip(
                self._by_name, [(names.normalised(image.stem),), words, *bare], strict=True
            ):
                table[name].append(image)
                table[image.split, image.place, name].append(image)

    def find(self, label: Entry, readings: Iterator[_Words]) -> Entry | None:
        tried = []
        for name in readings:
            tried.append(name)
            for table in self._by_name:
                if found := table.get((label.split, label.place, name)):
                    return _nearest(label, found)
        for name in tried:
            for table in self._by_name:
                if found := [image for image in table.get(name, ()) if _may_pair(label, image)]:
                    return _nearest(label, found)
        return None


def _may_pair(label: Entry, image: Entry) -> bool:
    """Frame 1 of one split or clip is not frame 1 of another."""
    other_split = label.split and image.split and label.split != image.split
    other_place = label.place and len(label.place) == len(image.place) and label.place != image.place
    return not other_split and not other_place


def _nearest(label: Entry, images: Sequence[Entry]) -> Entry:
    def nearness(image: Entry) -> tuple[bool, int, bool]:
        named = bool(label.record and image.path.as_posix().endswith("/" + label.record.file_name))
        return named, _alike_at_first([label.path.parts, image.path.parts]), bool(image.source)

    if len(images) == 1:
        return images[0]
    first, second, *_ = sorted(images, key=nearness, reverse=True)
    if nearness(first) == nearness(second):
        way_out = (
            "They differ only in extension or spelling: remove or rename one."
            if first.path.parent == second.path.parent
            else f'Choose under [data]: `images = "{first.path.parent.name}"`, say.'
        )
        raise TinysegError(f"The label {label.path} fits both {first.path} and {second.path}. {way_out}")
    return first
