"""COCO's JSON: one file for many images, with polygons or run lengths. pycocotools draws both."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from pydantic import BaseModel, FiniteFloat, NonNegativeInt, PositiveInt

from tinyseg.data.formats.labelling import (
    Annotation,
    Label,
    Labelling,
    Size,
    is_background,
    is_ignored,
    number_names,
)
from tinyseg.data.formats.text import read_document
from tinyseg.data.images import IGNORE
from tinyseg.data.names import normalised
from tinyseg.data.reading import MAX_CLASSES
from tinyseg.errors import TinysegError


class _RunLengths(BaseModel):
    size: tuple[PositiveInt, PositiveInt]
    counts: str | list[NonNegativeInt]


class _Object(BaseModel):
    image_id: int | str
    category_id: int
    segmentation: list[list[FiniteFloat]] | _RunLengths | None = None


class _Image(BaseModel):
    id: int | str
    file_name: str
    width: PositiveInt
    height: PositiveInt


class _Category(BaseModel):
    id: int
    name: str


class _File(BaseModel):
    images: list[_Image] = []
    annotations: list[_Object] = []
    categories: list[_Category] = []


@dataclass(frozen=True, eq=False)
class Record:
    """One image's part of a file."""

    path: Path
    file_name: str
    size: Size
    objects: Sequence[_Object]
    categories: Mapping[int, str]


def read_records(path: Path) -> list[Record]:
    """None at all from a file of boxes or captions."""
    file = read_document(path, _File, "COCO") if b'"segmentation"' in path.read_bytes() else _File()
    categories = {each.id: normalised(each.name).strip() for each in file.categories}
    objects: dict[str, list[_Object]] = defaultdict(list)
    for each in file.annotations:
        objects[str(each.image_id)].append(each)
    return [
        Record(path, each.file_name, (each.width, each.height), objects[str(each.id)], categories)
        for each in file.images
    ]


def read_coco(records: Sequence[Record]) -> Labelling:
    annotations = tuple(map(_annotation, records))
    used = {name for annotation in annotations for name in annotation.keys}
    files = {record.path: record.categories for record in records}
    declared = sorted({pair for categories in files.values() for pair in categories.items()})
    # Roboflow gives id 0 to a parent category that no object has.
    declared = [(number, name) for number, name in declared if number or name in used or is_background(name)]
    ids = {name: IGNORE if is_ignored(name) else number for number, name in declared}
    distinct = len(ids) == len(declared) == len(dict(declared))
    if not distinct or not all(0 < number < MAX_CLASSES or is_background(name) for number, name in declared):
        ids = number_names([name for _, name in declared], has_background=True)
    labels = tuple(Label(name, name, 0 if is_background(name) else ids[name]) for name in ids)
    return Labelling("COCO objects", annotations, labels, is_drawn=True)


def draw_polygons(polygons: Sequence[Sequence[float]], size: Size) -> np.ndarray:
    """The pixels inside any of them. Each is x, y, x, y and so on."""
    from pycocotools import mask

    # pycocotools walks every edge from end to end, so a stray point far outside would take all memory.
    bounded = [np.clip(polygon, -max(size), 2 * max(size)).tolist() for polygon in polygons]
    return mask.decode(mask.merge(mask.frPyObjects(bounded, size[1], size[0]))).astype(bool)


def _annotation(record: Record) -> Annotation:
    for each in record.objects:
        if fault := _fault(each, record):
            raise TinysegError(f"In {record.path}, an object of {record.file_name} {fault}. Export it again.")
    names = [record.categories[each.category_id] for each in record.objects]
    shapes = [each.model_dump_json(include={"segmentation"}) for each in record.objects]
    digest = hashlib.sha256(repr((record.size, names, shapes)).encode()).hexdigest()
    return Annotation(digest, record.size, tuple(sorted(set(names))), partial(_draw, record))


def _fault(item: _Object, record: Record) -> str | None:
    shape = item.segmentation
    if item.category_id not in record.categories:
        return f"has the category {item.category_id}, which is not listed"
    if not shape:
        return "has a box but no segmentation"
    if isinstance(shape, list):
        return "has a polygon with half a point" if any(len(polygon) % 2 for polygon in shape) else None
    covers = isinstance(shape.counts, str) or sum(shape.counts) == shape.size[0] * shape.size[1]
    return None if covers and shape.size[::-1] == record.size else "has run lengths for another size"


def _draw(record: Record, ids: Mapping[str, int]) -> np.ndarray:
    """A later object covers an earlier one."""
    from pycocotools import mask

    canvas = np.zeros(record.size[::-1], np.uint8)
    for each in record.objects:
        shape, value = each.segmentation, ids[record.categories[each.category_id]]
        if isinstance(shape, _RunLengths):
            runs = {"size": list(shape.size), "counts": shape.counts}
            try:
                region = mask.decode(
                    runs if isinstance(shape.counts, str) else mask.frPyObjects(runs, *shape.size)
                )
            except ValueError as error:
                raise TinysegError(
                    f"In {record.path}, run lengths of {record.file_name} are damaged."
                ) from error
            canvas[region.astype(bool)] = value
        elif polygons := [polygon for polygon in shape or () if len(polygon) >= 6]:
            canvas[draw_polygons(polygons, record.size)] = value
    return canvas
