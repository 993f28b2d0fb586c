"""Sorting the files under a data folder into images and candidate labels."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import Literal

from tinyseg.data import names
from tinyseg.data.formats import coco
from tinyseg.data.formats.text import read_json
from tinyseg.data.images import IMAGE_SUFFIXES
from tinyseg.data.reading import Reading, UnsettledError
from tinyseg.errors import TinysegError

Kind = Literal["image", "mask", "labelme", "coco", "yolo"]

_VOC_CLASSES = "SegmentationClass"


@dataclass(frozen=True)
class Entry:
    """An image, a label file, or one image's part of a COCO file."""

    path: Path
    kind: Kind
    stem: str
    source: str
    """A pattern for the files like it in every split, as `images` and `labels` take in the recipe."""
    split: str | None
    place: tuple[str, ...]
    """Its folders, less those that give its source and its split: a clip, say, or a patient."""
    record: coco.Record | None = None


@dataclass(frozen=True)
class Layout:
    root: Path
    files: tuple[Path, ...]
    images: tuple[Entry, ...]
    labels: tuple[Entry, ...]
    """Of one source. There are none in a plain folder of images."""
    fields_of_view: tuple[Entry, ...]


def find_layout(root: Path, reading: Reading) -> Layout:
    folders = _walk(root, reading.unlabelled)
    entries = [entry for folder in folders.items() for entry in _sort_folder(root, *folder)]
    if reading.images:
        wanted = _select(root, entries, "images", reading.images, {"image"})
        images = [replace(entry, kind="image") for entry in wanted]
    else:
        images = [entry for entry in entries if entry.kind == "image"]
    stems = {names.normalised(entry.stem).casefold() for entry in images}
    entries += (entry for paths in folders.values() for entry in _text_labels(root, paths, stems))
    entries = _apart_from(entries, images) + ([] if reading.images else images)
    views = _select(root, entries, "field_of_view", reading.field_of_view, {"mask"})
    labels = _choose_labels(root, _apart_from(entries, views), reading)
    files = tuple(path for paths in folders.values() for path in paths)
    return Layout(root, files, tuple(_apart_from(images, [*labels, *views])), tuple(labels), tuple(views))


def list_files(root: Path) -> list[Path]:
    return [path for paths in _walk(root, None).values() for path in paths]


def _walk(root: Path, skipped: Path | None) -> dict[Path, list[Path]]:
    """The files of each folder. Hidden ones, such as macOS's `._*`, do not count."""

    def refuse(error: OSError) -> None:
        raise TinysegError(f"Cannot read the folder {error.filename}: {error.strerror}.") from error

    if not root.is_dir():
        hint = " Write paths with forward slashes." if "\\" in str(root) else ""
        raise TinysegError(f"There is no data folder {root}.{hint}")
    found = {}
    for top, folders, files in os.walk(root, onerror=refuse, followlinks=True):
        folder = Path(top)
        folders[:] = sorted(
            name
            for name in folders
            if not name.startswith((".", "__MACOSX")) and _enters(folder / name, skipped)
        )
        found[folder] = [folder / name for name in sorted(files) if not name.startswith(".")]
    return found


def _enters(folder: Path, skipped: Path | None) -> bool:
    real = folder.resolve()
    loops = folder.is_symlink() and any(parent.resolve().is_relative_to(real) for parent in folder.parents)
    return not loops and not (skipped and real == skipped.resolve())


def _folder_entry(root: Path, folder: Path) -> Entry:
    """What the files of a folder have in common. The deepest name that has a role decides."""
    parts = folder.relative_to(root).parts
    named = [part for part in parts if names.role_of(part)]
    place = tuple(
        names.normalised(part) for part in parts if not names.role_of(part) and not names.split_of(part)
    )
    split = next(filter(None, map(names.split_of, reversed(parts))), None)
    if named and names.role_of(named[-1]) == "label":
        return Entry(folder, "mask", "", names.in_any_split(named[-1]), split, place)
    return Entry(folder, "image", "", names.in_any_split(named[-1]) if named else "", split, place)


def _sort_folder(root: Path, folder: Path, paths: Sequence[Path]) -> Iterator[Entry]:
    """A folder that has labels beside their images holds images, whatever its name."""
    common = _folder_entry(root, folder)
    rasters = [path for path in paths if path.suffix.lower() in IMAGE_SUFFIXES]
    beside = _masks_beside_images(rasters)
    if common.kind == "mask" and 3 * len(beside) < len(rasters):
        beside = {}
    if beside or {path.stem for path in rasters} & {
        path.stem for path in paths if path.suffix.lower() == ".json"
    }:
        common = common if common.kind == "image" else replace(common, kind="image", source="")
    for path in rasters:
        kind: Kind = "mask" if path in beside else common.kind
        source = beside.get(path, common.source)
        yield Entry(path, kind, path.stem, source, common.split, common.place)


def _masks_beside_images(paths: Sequence[Path]) -> dict[Path, str]:
    """Each file whose name is another's with a label's word, and a pattern for such names."""
    named = {path: names.without(names.words(path.stem), names.IMAGE_WORDS) for path in paths}
    known, masks = set(named.values()), {}
    for word in sorted(names.LABEL_WORDS.intersection(chain.from_iterable(known)), reverse=True):
        bare = {path: names.without(name, frozenset([word])) for path, name in named.items() if word in name}
        if known.intersection(bare.values()):
            masks.update(dict.fromkeys(bare, f"*{word}*"))
    if masks:
        return masks
    stems = {path.stem for path in paths}
    return {path: "*_L.*" for path in paths if path.stem.endswith("_L") and path.stem[:-2] in stems}


def _text_labels(root: Path, paths: Sequence[Path], stems: set[str]) -> Iterator[Entry]:
    """LabelMe and YOLO files are named for their images, and the first in a folder speaks for the rest."""
    texts = [path for path in paths if path.suffix.lower() in (".json", ".txt")]
    if not texts:
        return
    common = _folder_entry(root, texts[0].parent)
    named = [path for path in texts if names.normalised(path.stem).casefold() in stems]
    if common.kind == "mask" or len(texts) < len(paths):
        source = common.source if common.kind == "mask" else "*.txt"
        yolo = (path for path in named if path.suffix.lower() == ".txt")
        yield from (replace(common, path=path, kind="yolo", stem=path.stem, source=source) for path in yolo)
    documents = [path for path in named if path.suffix.lower() == ".json"]
    if documents and isinstance(first := read_json(documents[0]), dict) and "shapes" in first:
        source = common.source if common.kind == "mask" else "*.json"
        yield from (
            replace(common, path=path, kind="labelme", stem=path.stem, source=source) for path in documents
        )
    for path in sorted({path for path in texts if path.suffix.lower() == ".json"} - set(documents)):
        yield from _coco_entries(path, common)


def _coco_entries(path: Path, common: Entry) -> Iterator[Entry]:
    with suppress(OSError):
        if b'"annotations"' not in path.read_bytes():
            return
    for record in coco.read_records(path):
        file = PurePosixPath(record.file_name.replace("\\", "/"))
        split = common.split or names.split_in(path.stem)
        inner = _folder_entry(Path(file.anchor), Path(file.parent))
        source = names.in_any_split(path.stem) + path.suffix
        yield Entry(path, "coco", file.stem, source, split or inner.split, common.place + inner.place, record)


def _apart_from(entries: Sequence[Entry], taken: Sequence[Entry]) -> list[Entry]:
    paths = {entry.path for entry in taken}
    return [entry for entry in entries if entry.path not in paths]


def _select(
    root: Path, entries: Sequence[Entry], key: str, pattern: str | None, kinds: set[Kind]
) -> list[Entry]:
    """The entries that match, or lie in a folder that does. Of those, the ones of these kinds if any are."""
    if pattern is None:
        return []
    if same := [
        entry for entry in entries if entry.source == pattern and entry.kind in kinds and "*" in pattern
    ]:
        return same
    folded = names.normalised(pattern).casefold()

    def matches(path: Path) -> bool:
        return PurePosixPath(names.normalised(path.absolute().as_posix()).casefold()).match(folded)

    folders = {
        folder
        for folder in {entry.path.parent for entry in entries}
        if any(matches(each) for each in (folder, *folder.parents) if each.is_relative_to(root))
    }
    found = [entry for entry in entries if entry.path.parent in folders or matches(entry.path)]
    if not found:
        raise TinysegError(
            f'Nothing in {root} matches `{key} = "{pattern}"`. Give a folder\'s name, or a pattern.'
        )
    return [
        replace(entry, source=pattern) for entry in [each for each in found if each.kind in kinds] or found
    ]


def _choose_labels(root: Path, entries: Sequence[Entry], reading: Reading) -> list[Entry]:
    if reading.labels:
        entries = _select(root, entries, "labels", reading.labels, {"mask", "labelme", "coco", "yolo"})
        if all(entry.kind == "image" for entry in entries):
            return [_as_mask(entry, reading.labels) for entry in entries]
    sources = defaultdict(list)
    for entry in entries:
        if entry.kind != "image":
            sources[entry.source, entry.kind].append(entry)
    if (_VOC_CLASSES, "mask") in sources:
        others = [key for key in sources if key[0].startswith("Segmentation") and key[0] != _VOC_CLASSES]
        sources = defaultdict(list, {key: each for key, each in sources.items() if key not in others})
    if len(sources) > 1:
        kinds_differ = len({source for source, _ in sources}) < len(sources)
        patterns = [f"*{each[0].path.suffix}" if kinds_differ else key[0] for key, each in sources.items()]
        lines = " or ".join(f'`labels = "{pattern}"`' for pattern in patterns)
        view = " If one of them only marks the part of the image that counts, name it as `field_of_view`."
        raise UnsettledError(
            f"{root} has {len(sources)} candidate sets of labels. Choose under [data] in the recipe: {lines}."
            + (view if all(kind == "mask" for _, kind in sources) else "")
        )
    return next(iter(sources.values()), [])


def _as_mask(entry: Entry, pattern: str) -> Entry:
    """A file that only the recipe marks as a label. Its folder's name is then no part of its place."""
    place = tuple(part for part in entry.place if not PurePosixPath(part).match(pattern))
    return replace(entry, kind="mask", place=place)
