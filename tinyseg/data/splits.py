"""Dividing images among the splits, whole groups at a time, and keeping to what was recorded before."""

from __future__ import annotations

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import PurePosixPath

UNUSED = "unused"
"""In place of a split, for an image related to a test image: it would leak, and the test set is closed."""

_HELD_OUT_SHARE = 0.15
_SEED = b"tinyseg"


def divide(
    given: Mapping[str, str | None],
    recorded: Mapping[str, str],
    find_groups: Callable[[Sequence[str], bool], Sequence[int]],
) -> dict[str, str]:
    """The split of each image, by name. `given` is what the data set's own folders or lists say.

    `find_groups` numbers some images by group. It is told whether any of them is new, and so worth comparing.
    """
    fixed = {name: split for name, split in given.items() if split in ("val", "test")}
    pool = [name for name in given if name not in fixed]
    splits = {name: recorded[name] for name in pool if name in recorded}
    to_draw = [split for split in ("test", "val") if split not in fixed.values()]
    if not pool or not to_draw:
        return dict.fromkeys(pool, "train") | splits | fixed
    groups = defaultdict(list)
    for name, number in zip(pool, find_groups(pool, len(splits) < len(pool)), strict=True):
        groups[number].append(name)
    free = []
    for members in groups.values():
        if known := {splits[name] for name in members if name in splits}:
            splits.update({name: _beside(known, splits.get(name)) for name in members})
        else:
            free.append(members)
    if "test" in splits.values() and "test" in to_draw:
        to_draw.remove("test")
    return splits | _draw(free, to_draw, Counter(splits.values()), len(pool)) | fixed


def _beside(known: set[str], own: str | None) -> str:
    """Where an image goes when some of its group already have a split."""
    if known & {"test", UNUSED}:
        return "test" if own == "test" else UNUSED
    return "val" if "val" in known else "train"


def _draw(groups: list[list[str]], splits: Sequence[str], counts: Counter[str], total: int) -> dict[str, str]:
    """In the order of a seeded hash of the file names, so that the draw is the same everywhere."""
    left = sorted(groups, key=lambda members: min(map(_lot, members)))
    wanted, drawn = max(1, round(_HELD_OUT_SHARE * total)), {}
    for split in splits:
        chosen: set[int] = set()
        spare = len(left) - (0 if counts["train"] else 1)
        for index, members in enumerate(left):
            if (
                len(chosen) < spare
                and counts[split] < wanted
                and counts[split] + len(members) <= 1.5 * wanted
            ):
                chosen.add(index)
                counts[split] += len(members)
        if not counts[split] and spare > 0:
            chosen.add(min(range(len(left)), key=lambda index: len(left[index])))
        drawn.update({name: split for index in chosen for name in left[index]})
        left = [members for index, members in enumerate(left) if index not in chosen]
    return drawn | {name: "train" for members in left for name in members}


def _lot(name: str) -> list[bytes]:
    """The folder only breaks ties, so that two exports of one set are divided alike."""
    texts = PurePosixPath(name).name, name
    return [hashlib.sha256(_SEED + text.encode()).digest() for text in texts]
