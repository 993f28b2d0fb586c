"""YOLO's segmentation text: a line for each object, with its class and a polygon on a scale of 0 to 1."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from tinyseg.data.cache import survey_files, text_digest
from tinyseg.data.formats.coco import draw_polygons
from tinyseg.data.formats.labelling import Annotation, Label, Labelling, Size, is_background
from tinyseg.data.formats.tables import Table
from tinyseg.data.formats.text import read_lines
from tinyseg.errors import TinysegError

_MARGIN = 0.5
"""How far outside the image a point may lie, in image sizes."""


@dataclass(frozen=True)
class YoloFacts:
    digest: str
    numbers: tuple[int, ...]


def read_yolo(
    paths: Sequence[Path], sizes: Sequence[Size], table: Table | None, cache: Path | None
) -> Labelling:
    """YOLO has no background, so each class's id is its number plus 1."""
    facts = survey_files(paths, survey_yolo, YoloFacts, cache)
    annotations = tuple(
        Annotation(each.digest, None, tuple(map(str, each.numbers)), partial(_draw, path, size))
        for path, each, size in zip(paths, facts, sizes, strict=True)
    )
    names = table.names if table else {}
    shift = 0 if is_background(names.get(0, "")) else 1
    numbers = sorted(
        {number for each in facts for number in each.numbers} | {key for key in names if key >= 0}
    )
    labels = tuple(Label(str(number), names.get(number), number + shift) for number in numbers)
    description = f"YOLO polygons, named by {table.path.name}" if table else "YOLO polygons"
    return Labelling(description, annotations, labels, is_drawn=True)


def survey_yolo(path: Path) -> YoloFacts:
    return YoloFacts(text_digest(path), tuple(sorted({number for number, _ in _objects(path)})))


def _objects(path: Path) -> Iterator[tuple[int, np.ndarray]]:
    for count, line in enumerate(read_lines(path), 1):
        if not line.strip():
            continue
        where = f"Line {count} of {path}"
        try:
            number, *coordinates = map(float, line.split())
        except ValueError as error:
            raise TinysegError(f"{where} is not a YOLO label: a class number, then x y x y...") from error
        if len(coordinates) == 4:
            raise TinysegError(f"{where} is a box, not a polygon. Export the labels for segmentation.")
        if len(coordinates) < 6 or len(coordinates) % 2 or number < 0 or not number.is_integer():
            raise TinysegError(f"{where} is not a class number and three or more x y points.")
        if not all(-_MARGIN <= value <= 1 + _MARGIN for value in coordinates):
            raise TinysegError(f"{where} has points outside 0 to 1. Divide them by the image's size.")
        yield int(number), np.reshape(coordinates, (-1, 2))


def _draw(path: Path, size: Size, ids: Mapping[str, int]) -> np.ndarray:
    canvas = np.zeros(size[::-1], np.uint8)
    for number, points in _objects(path):
        canvas[draw_polygons([(points * size).ravel().tolist()], size)] = ids[str(number)]
    return canvas
