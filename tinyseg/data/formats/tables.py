"""Class tables: a list of names, names with colours, or the `names` of a YOLO data file."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from tinyseg.data.formats.text import read_lines, read_text
from tinyseg.data.names import normalised, words
from tinyseg.errors import TinysegError

_TABLE_WORDS = {"label", "labels", "labelmap", "class", "classes", "names", "colors", "colours", "colormap"}
_FIELDS = re.compile(r"""[\t,;:()\[\]"]""")
_HEX = re.compile(r"#[0-9a-f]{6}\b", re.IGNORECASE)
_TRIPLE = re.compile(r"(?<!\S)(\d{1,3})\s+(\d{1,3})\s+(\d{1,3})(?!\S)(?!\s+\d+(?!\S))")
_NUMBERED = re.compile(r"(\d+)\s+(.+)")


@dataclass(frozen=True)
class Table:
    path: Path
    names: dict[int, str]
    """By line, counted from 0, or by the number that the line starts with."""
    colours: dict[str, str]
    """The name of each #rrggbb colour, if the table has colours."""


def find_table(files: Iterable[Path], given: Path | None, with_colours: bool = False) -> Table | None:
    """The table that the recipe names, or the one among the files."""
    if given:
        return _read_table(given)
    tables = [table for table in map(_read_table, filter(_may_be_table, files)) if len(table.names) > 0]
    tables = [table for table in tables if table.colours] or ([] if with_colours else tables)
    different = [table for table in tables if _classes(table) != _classes(tables[0])]
    if different:
        raise TinysegError(
            f"Both {tables[0].path} and {different[0].path} look like the table of classes. "
            'Choose under [data]: `class_table = "PATH"`.'
        )
    return max(tables, key=lambda table: len(table.path.parts), default=None)


def _classes(table: Table) -> list[str]:
    return [name for name in table.names.values() if not name.startswith("__")]


def _may_be_table(path: Path) -> bool:
    if path.suffix.lower() in (".yaml", ".yml", ".names"):
        return True
    return (
        path.suffix.lower() in (".txt", ".csv", ".tsv")
        and set(words(path.stem)) - {"dict", "other", "map"} <= _TABLE_WORDS
        and bool(_TABLE_WORDS & set(words(path.stem)))
    )


def _read_table(path: Path) -> Table:
    if path.suffix.lower() in (".yaml", ".yml"):
        return Table(path, _yolo_names(path), {})
    lines = (" ".join(_FIELDS.sub(" ", normalised(line)).split()) for line in read_lines(path))
    rows = [line for line in lines if line and not (line.startswith("#") and not _HEX.match(line))]
    if coloured := [found for row in rows if (found := _coloured(row, path))]:
        numbered = all(_NUMBERED.fullmatch(name) for _, name in coloured)
        names = _by_number([name for _, name in coloured])
        colours = [colour for colour, _ in coloured]
        if len(set(colours)) < len(colours) or (numbered and len(names) < len(colours)):
            raise TinysegError(f"{path} gives two classes the same colour or number. Give each its own.")
        return Table(path, names, dict(zip(colours, names.values(), strict=True)))
    return Table(path, _by_number(rows), {})


def _coloured(row: str, path: Path) -> tuple[str, str] | None:
    """The colour in a row, and the rest of the row. A header has none."""
    if found := _HEX.search(row):
        colour = found[0].lower()
    elif found := _TRIPLE.search(row):
        if max(levels := list(map(int, found.groups()))) > 255:
            raise TinysegError(f"{path} has the row '{row}', but colours run from 0 to 255.")
        colour = "#" + bytes(levels).hex()
    else:
        return None
    return colour, " ".join(f"{row[: found.start()]} {row[found.end() :]}".split()) or colour


def _by_number(rows: list[str]) -> dict[int, str]:
    """LabelMe's list starts with `__ignore__`, which has no id."""
    numbered = [found for row in rows if (found := _NUMBERED.fullmatch(row))]
    if len(numbered) >= max(len(rows) - 1, 2):
        return {int(found[1]): found[2] for found in numbered}
    return dict(enumerate(rows, -1 if rows[:1] == ["__ignore__"] else 0))


def _yolo_names(path: Path) -> dict[int, str]:
    import yaml

    try:
        document = yaml.safe_load(read_text(path))
        names = document.get("names", {}) if isinstance(document, dict) else {}
        pairs = names.items() if isinstance(names, dict) else enumerate(names)
        return {int(number): normalised(str(name)) for number, name in pairs}
    except (yaml.YAMLError, TypeError, ValueError) as error:
        raise TinysegError(
            f"Cannot read the class names in {path}. It should be YAML with a list of `names`."
        ) from error
