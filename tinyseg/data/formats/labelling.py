"""What every format of labels is read into."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from tinyseg.data.images import IGNORE

Size = tuple[int, int]
"""Width and height."""

_BACKGROUND = re.compile(r"_*(background|bg)_*", re.IGNORECASE)
_IGNORED = re.compile(r"_*(ignore|void)_*", re.IGNORECASE)


@dataclass(frozen=True)
class Label:
    """One thing that label files tell apart."""

    key: str
    """As the files hold it: a number, a #rrggbb colour or a name."""
    name: str | None
    id: int | None
    """The class that the format gives it, or IGNORE. None where the recipe must say."""


@dataclass(frozen=True)
class Annotation:
    """The labels of one image."""

    digest: str
    size: Size | None
    """None for shapes that fit an image of any size."""
    keys: tuple[str, ...]
    draw: Callable[[Mapping[str, int]], np.ndarray]
    """From the class id of each key to a uint8 mask."""


@dataclass(frozen=True)
class Labelling:
    description: str
    annotations: tuple[Annotation, ...]
    labels: tuple[Label, ...]
    """Those in the files, and any more that a table declares."""
    doubt: str | None = None
    """Why the ids may not be classes, and the recipe line that settles it."""
    is_drawn: bool = False
    """Shapes on a background, which is class 0."""


def is_background(name: str) -> bool:
    return bool(_BACKGROUND.fullmatch(name))


def is_ignored(name: str) -> bool:
    return bool(_IGNORED.fullmatch(name))


def number_names(names: list[str], has_background: bool = False) -> dict[str, int]:
    """Ids in the order given. A background is 0, wherever it stands; `has_background` keeps 0 for one."""
    names = list(dict.fromkeys(names))
    first = int(has_background or any(map(is_background, names)))
    objects = [name for name in names if not is_ignored(name) and not is_background(name)]
    ids = {name: IGNORE if is_ignored(name) else 0 for name in names}
    return ids | {name: number + (number >= IGNORE) for number, name in enumerate(objects, first)}
