"""Labels saved as pictures: class ids, black and white, palette indices or colours."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from tinyseg.data.cache import file_digest, survey_files
from tinyseg.data.distances import outline
from tinyseg.data.formats.labelling import Annotation, Label, Labelling, Size, is_ignored, number_names
from tinyseg.data.formats.tables import Table
from tinyseg.data.images import IGNORE, is_grey, open_image
from tinyseg.data.names import words
from tinyseg.data.reading import MAX_CLASSES
from tinyseg.errors import TinysegError

_BLACK = "#000000"
_MOST_VALUES = 256
_JPEG_COLOUR_NOISE = 48
_LEVELS_OF_A_SMOOTHED_EDGE = 5
_MASKS_TO_TELL_INSTANCES = 8
_INSTANCE_WORDS = {"instance", "instances", "object", "objects"}

TableFinder = Callable[[bool], Table | None]
"""Gives the data set's class table, and is told whether the labels need one."""


@dataclass(frozen=True)
class MaskFacts:
    digest: str
    size: Size
    values: tuple[int, ...]
    """The grey levels or palette indices in it. A colour picture has none."""
    colours: tuple[str, ...]
    """How each of those looks, or else the picture's colours."""
    has_palette: bool


def read_masks(paths: Sequence[Path], find_table: TableFinder, cache: Path | None) -> Labelling:
    facts = survey_files(paths, survey_mask, MaskFacts, cache)
    by_colour = _needs_colours(facts, find_table)
    annotations = tuple(
        Annotation(
            each.digest,
            each.size,
            each.colours if by_colour else tuple(map(str, each.values)),
            partial(_draw, path, by_colour),
        )
        for path, each in zip(paths, facts, strict=True)
    )
    if by_colour:
        colours = sorted({colour for each in facts for colour in each.colours})
        return _colour_labelling(annotations, colours, find_table(True))
    values = {path: set(each.values) for path, each in zip(paths, facts, strict=True)}
    return _value_labelling(annotations, values, find_table(False))


def survey_mask(path: Path) -> MaskFacts:
    values, palette = _decode(path)
    found = _distinct(values)
    if len(found) > _MOST_VALUES or (values.dtype == np.uint32 and _is_jpeg(path)):
        raise TinysegError(
            f"{path} has {len(found)} colours: it is a photograph, or compression or smoothing has mixed its "
            'classes. Export the masks as PNG, or name the right folder under [data]: `labels = "NAME"`.'
        )
    size = values.shape[1], values.shape[0]
    if values.dtype == np.uint32:
        return MaskFacts(file_digest(path), size, (), tuple(map(_hex, found)), False)
    colours = (min(value, 255) * 0x010101 if palette is None else palette[value] for value in found)
    return MaskFacts(file_digest(path), size, tuple(found), tuple(map(_hex, colours)), palette is not None)


def _decode(path: Path) -> tuple[np.ndarray, np.ndarray | None]:
    """Grey levels; or indices and their palette; or, as uint32, colours. A colour is 0xRRGGBB."""
    image = open_image(path)
    if image.mode == "P":
        palette = np.zeros((256, 3), np.uint8)
        given = np.reshape(image.getpalette() or [], (-1, 3))
        palette[: len(given)] = given
        if not is_grey(palette):
            return np.asarray(image), _packed(palette)
        image = image.convert("RGBA")
    if image.mode.startswith(("I", "F")):
        values = np.asarray(image)
        if wrong := values[values != values.astype(np.uint16)][:1].tolist():
            raise TinysegError(f"{path} holds the value {wrong[0]}. Save masks with class ids: 0, 1, 2...")
        return values.astype(np.uint16), None
    if image.mode in ("1", "L"):
        return _unblurred(np.asarray(image.convert("L")), path), None
    pixels = _on_black(image)
    red, green, blue = (np.asarray(band) for band in pixels.split())
    if _is_jpeg(path):
        spread = np.maximum(np.maximum(red, green), blue) - np.minimum(np.minimum(red, green), blue)
        if spread.max() <= _JPEG_COLOUR_NOISE:
            return _unblurred(np.asarray(pixels.convert("L")), path), None
    elif np.array_equal(red, green) and np.array_equal(red, blue):
        return _unblurred(red, path), None
    return _packed(np.asarray(pixels)), None


def _on_black(image: Image.Image) -> Image.Image:
    """What is transparent is background. Black paint on a transparent sheet is taken for white."""
    if "A" not in image.getbands() or (alpha := image.getchannel("A")).getextrema()[0] != 0:
        return image.convert("RGB")
    if not (pixels := image.convert("RGB")).getbbox():
        return alpha.convert("RGB")
    half = max(np.asarray(alpha).max() // 2, 1)
    return Image.composite(pixels, Image.new("RGB", image.size), Image.fromarray(np.asarray(alpha) >= half))


def _unblurred(grey: np.ndarray, path: Path) -> np.ndarray:
    """Black and white again, if its greys lie only along edges, as JPEG and smoothing leave them."""
    levels = _distinct(grey)
    is_smoothed = len(levels) >= _LEVELS_OF_A_SMOOTHED_EDGE and any(
        MAX_CLASSES <= each < 255 for each in levels
    )
    if not is_smoothed and not _is_jpeg(path):
        return grey
    plateau = (grey >= 32) & (grey < 224)
    for _ in range(3):
        plateau &= ~outline(plateau)
    if not plateau.any():
        return np.where(grey > 127, np.uint8(255), np.uint8(0))
    if _is_jpeg(path):
        raise TinysegError(
            f"{path} is a JPEG with greys, which compression has mixed. Export the masks as PNG."
        )
    return grey


def _is_jpeg(path: Path) -> bool:
    return path.suffix.lower() in (".jpg", ".jpeg")


def _packed(colours: np.ndarray) -> np.ndarray:
    red, green, blue = (colours[..., channel].astype(np.uint32) for channel in range(3))
    return red << 16 | green << 8 | blue


def _hex(colour: int) -> str:
    return f"#{colour:06x}"


def _distinct(values: np.ndarray) -> list[int]:
    """A mask is mostly long runs, so only the pixels that start one are sorted."""
    flat = values.ravel()
    return np.union1d(flat[:1], flat[1:][flat[1:] != flat[:-1]]).tolist()


def _draw(path: Path, by_colour: bool, ids: Mapping[str, int]) -> np.ndarray:
    values, palette = _decode(path)
    found = _distinct(values)
    if not by_colour:
        keys = list(map(str, found))
    elif values.dtype == np.uint32:
        return np.array([ids[_hex(colour)] for colour in found], np.uint8)[np.searchsorted(found, values)]
    else:
        keys = [_hex(min(value, 255) * 0x010101 if palette is None else palette[value]) for value in found]
    table = np.zeros(found[-1] + 1, np.uint8)
    table[found] = [ids[key] for key in keys]
    return table.take(values)


def _needs_colours(facts: Sequence[MaskFacts], find_table: TableFinder) -> bool:
    """A palette's index is the class, unless an optimiser has ordered each file's palette in its own way."""
    if any(not each.values for each in facts):
        return True
    used = {
        pair for each in facts if each.has_palette for pair in zip(each.values, each.colours, strict=True)
    }
    indices, colours = {index for index, _ in used}, {colour for _, colour in used}
    if not len(used) == len(indices) == len(colours):
        return True
    if any(colour == _BLACK and index not in (0, IGNORE) for index, colour in used):
        return True
    return bool(used and (table := find_table(False)) and colours <= set(table.colours))


def _colour_labelling(
    annotations: tuple[Annotation, ...], found: list[str], table: Table | None
) -> Labelling:
    if table and table.colours:
        ids = number_names(list(table.colours.values()))
        labels = [Label(colour, name, ids[name]) for colour, name in table.colours.items()]
        labels += (Label(colour, None, None) for colour in found if colour not in table.colours)
        return Labelling(f"colours, by {table.path.name}", annotations, tuple(labels))
    if len(found) == 2 and _BLACK in found:
        return Labelling(
            f"black and {found[1]}", annotations, (Label(_BLACK, None, 0), Label(found[1], None, 1))
        )
    doubt = (
        f"The masks are colour pictures, with {len(found)} colours and no table. Under [data], give "
        f'`class_table = "PATH"`, a file of `R G B name` lines; or {_relabel_line(found)}.'
    )
    return Labelling("colours", annotations, tuple(Label(colour, None, None) for colour in found), doubt)


def _value_labelling(
    annotations: tuple[Annotation, ...], values: Mapping[Path, set[int]], table: Table | None
) -> Labelling:
    found = sorted(set().union(*values.values()))
    names = table.names if table else {}
    if len(found) == 2 and found[0] == 0 and found[1] >= MAX_CLASSES:
        pair = (
            [names[0], names.get(found[1], names.get(1))] if len(names) == 2 and 0 in names else [None, None]
        )
        labels = Label("0", pair[0], 0), Label(str(found[1]), pair[1], 1)
        return Labelling(f"black and white, where {found[1]} is class 1", annotations, labels)
    if not set(found) - {IGNORE} <= set(names) or _holds_instances(values):
        names = {}
    ids = {
        value: value if value < MAX_CLASSES or value == IGNORE else None
        for value in [*found, *names]
        if value >= 0
    }
    ids |= {value: IGNORE for value, name in names.items() if value >= 0 and is_ignored(name)}
    description = f"class ids, named by {table.path.name}" if table and names else "class ids"
    if doubt := _two_conventions(values):
        ids[IGNORE] = None
    named = tuple(Label(str(value), names.get(value), ids[value]) for value in sorted(ids))
    return Labelling(description, annotations, named, doubt or (None if names else _doubt(values, found)))


def _doubt(values: Mapping[Path, set[int]], found: list[int]) -> str | None:
    ids = [value for value in found if value != IGNORE]
    as_they_are = f"If they are class ids as they stand, set `classes = {max(ids, default=0) + 1}`."
    if _holds_instances(values):
        return (
            "The masks seem to number the objects in each image: instance ids, not classes. To make all "
            f'objects one class, set under [data] `relabel = {{0 = 0, "*" = 1}}`. {as_they_are}'
        )
    if ids == [1, 2, 3]:
        return (
            "The masks hold 1, 2 and 3 and no 0, as trimaps do. If 1 is the object, 2 the background and 3 "
            f'the border, set under [data] `relabel = {{1 = 1, 2 = 0, 3 = "ignore"}}`. {as_they_are}'
        )
    if len(ids) > 1 and (ids[-1] >= MAX_CLASSES or ids[-1] >= 8 * len(ids) or ids[0] > 0):
        cause = "no 0 for the background" if ids[0] > 0 else "grey levels, it seems"
        return (
            f"The masks hold {', '.join(map(str, found[:12]))}{'...' * (len(found) > 12)}: {cause}. Give "
            f"each a class under [data]: {_relabel_line(found)}. {as_they_are * (ids[-1] < MAX_CLASSES)}"
        ).strip()
    return None


def _two_conventions(values: Mapping[Path, set[int]]) -> str | None:
    """Where 255 never shares a mask with an object, it may be an object saved by another tool."""
    white = [path for path, each in values.items() if IGNORE in each and len(each) > 1]
    other = next((path for path, each in values.items() if each - {0, IGNORE}), None)
    if white and other and all(values[path] == {0, IGNORE} for path in white):
        return (
            f"{white[0]} holds only 0 and 255, but {other} holds class ids. Say under [data] what 255 is: "
            '`relabel = {255 = 1}` or `relabel = {255 = "ignore"}`.'
        )
    return None


def _holds_instances(values: Mapping[Path, set[int]]) -> bool:
    """By the folder's name; or every mask counts up from 1, each to a number of its own."""
    objects = [each - {0, IGNORE} for each in values.values()]
    if max(map(len, objects)) > 1 and _INSTANCE_WORDS & set(words(next(iter(values)).parent.name)):
        return True
    counts = Counter(len(each) for each in objects if each)
    counting = all(max(each) == len(each) for each in objects if each)
    return counting and len(objects) >= _MASKS_TO_TELL_INSTANCES and len(counts) >= 3


def _relabel_line(found: Sequence[object]) -> str:
    keys = [f'"{key}"' if isinstance(key, str) else key for key in found[:8]]
    entries = [f"{key} = {number}" for number, key in enumerate(keys)] + ["..."] * (len(found) > 8)
    return f"`relabel = {{{', '.join(entries)}}}`"
