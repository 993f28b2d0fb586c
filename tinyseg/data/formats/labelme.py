"""LabelMe's JSON: one file of shapes for each image."""

from __future__ import annotations

import base64
import io
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
from PIL import Image, ImageDraw
from pydantic import BaseModel, Field

from tinyseg.data.cache import survey_files, text_digest
from tinyseg.data.formats.labelling import Annotation, Label, Labelling, Size, number_names
from tinyseg.data.formats.tables import Table
from tinyseg.data.formats.text import read_document
from tinyseg.data.names import normalised, words
from tinyseg.errors import TinysegError

# As LabelMe's own export draws them.
_LINE_WIDTH = 10
_POINT_RADIUS = 5
_LEAST_POINTS = {"polygon": 3, "oriented_rectangle": 4, "point": 1, "points": 1} | dict.fromkeys(
    ("rectangle", "circle", "line", "linestrip", "mask"), 2
)
# Pillow walks all of a shape, however far outside the image it reaches.
_Coordinate = Annotated[float, Field(gt=-(2**20), lt=2**20)]


class _Shape(BaseModel):
    label: str
    points: list[tuple[_Coordinate, _Coordinate]]
    shape_type: str | None = None
    mask: str | None = None

    @property
    def key(self) -> str:
        return normalised(self.label).strip()


class _File(BaseModel):
    shapes: list[_Shape]
    imageWidth: int | None = None
    imageHeight: int | None = None


@dataclass(frozen=True)
class ShapeFacts:
    digest: str
    size: Size | None
    names: tuple[str, ...]


def read_labelme(
    paths: Sequence[Path], sizes: Sequence[Size], table: Table | None, cache: Path | None
) -> Labelling:
    """Classes are in the table's order where it lists them all, and otherwise in the alphabet's."""
    facts = survey_files(paths, survey_labelme, ShapeFacts, cache)
    annotations = tuple(
        Annotation(each.digest, each.size, each.names, partial(_draw, path, each.size or size))
        for path, each, size in zip(paths, facts, sizes, strict=True)
    )
    found = sorted({name for each in facts for name in each.names})
    listed = list(table.names.values()) if table and set(found) & set(table.names.values()) else []
    ids = number_names(listed + found, has_background=True)
    description = f"LabelMe shapes, numbered by {table.path.name}" if table and listed else "LabelMe shapes"
    labels = tuple(Label(name, name, ids[name]) for name in ids)
    return Labelling(description, annotations, labels, _two_spellings(list(ids)), is_drawn=True)


def _two_spellings(names: Sequence[str]) -> str | None:
    """Labels are typed by hand."""
    first: dict[tuple[str, ...], str] = {}
    for name in names:
        if (other := first.setdefault(words(name.lower()) or (name,), name)) != name:
            return (
                f"The labels have both '{other}' and '{name}'. If they are one class, set under [data] "
                f'`relabel = {{"{name}" = "{other}"}}`. If not, list all the names as `classes`.'
            )
    return None


def survey_labelme(path: Path) -> ShapeFacts:
    file = read_document(path, _File, "LabelMe")
    for shape in file.shapes:
        kind = shape.shape_type or "polygon"
        if kind not in _LEAST_POINTS or not shape.key:
            raise TinysegError(
                f"{path} has a '{kind}' labelled '{shape.label}'. Draw it again as a named polygon."
            )
        if len(shape.points) < _LEAST_POINTS[kind]:
            raise TinysegError(
                f"{path} has a {kind} '{shape.label}' of {len(shape.points)} points, which covers no area. "
                "Draw it again as a polygon, or remove it."
            )
    size = (file.imageWidth, file.imageHeight) if file.imageWidth and file.imageHeight else None
    return ShapeFacts(text_digest(path), size, tuple(sorted({shape.key for shape in file.shapes})))


def _draw(path: Path, size: Size, ids: Mapping[str, int]) -> np.ndarray:
    """A later shape covers an earlier one."""
    canvas = Image.new("L", size)
    for shape in read_document(path, _File, "LabelMe").shapes:
        try:
            _paint(canvas, shape, ids[shape.key])
        except (OSError, ValueError) as error:
            raise TinysegError(f"The shape '{shape.label}' in {path} is damaged. Draw it again.") from error
    return np.asarray(canvas)


def _paint(canvas: Image.Image, shape: _Shape, value: int) -> None:
    pen, points, kind = ImageDraw.Draw(canvas), shape.points, shape.shape_type
    (left, right), (top, bottom) = ((min(axis), max(axis)) for axis in zip(*points, strict=True))
    if kind == "rectangle":
        pen.rectangle((left, top, right, bottom), value)
    elif kind in ("circle", "point", "points"):
        radius = math.dist(*points[:2]) if kind == "circle" else _POINT_RADIUS
        for x, y in points if kind == "points" else points[:1]:
            pen.ellipse((x - radius, y - radius, x + radius, y + radius), value)
    elif kind in ("line", "linestrip"):
        pen.line(points, value, _LINE_WIDTH)
    elif kind == "mask":
        patch = np.asarray(Image.open(io.BytesIO(base64.b64decode(shape.mask or ""))).convert("L"))
        canvas.paste(value, (int(left), int(top)), Image.fromarray(patch > 0))
    else:
        pen.polygon(points, value, value)
