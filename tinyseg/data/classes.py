"""Giving each label its class: by the recipe first, then as recorded, then as its format has it."""

from __future__ import annotations

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tinyseg.data.formats.labelling import Label, Labelling, is_background
from tinyseg.data.images import IGNORE
from tinyseg.data.names import normalised
from tinyseg.data.reading import MAX_CLASSES, Reading, UnsettledError
from tinyseg.errors import TinysegError

_ANY_OTHER = "*"

_Rules = Mapping[str, int | str]


@dataclass(frozen=True)
class Classes:
    names: tuple[str, ...]
    """By id. A class that nothing names goes by its id."""
    ids: dict[str, int]
    """By the key of each label in the files."""


def assign_classes(labelling: Labelling, reading: Reading, recorded: Sequence[str]) -> Classes:
    """`recorded` are the classes of an earlier run. Those keep their ids, and new ones follow them."""
    rules = {_as_key(key): target for key, target in (reading.relabel or {}).items()}
    used = {key for annotation in labelling.annotations for key in annotation.keys}
    _check_rules(labelling, rules)
    if labelling.doubt and not rules and not _covers(reading.class_count or len(recorded), labelling.labels):
        raise UnsettledError(labelling.doubt)
    targets = {label: _target(label, rules) for label in labelling.labels}
    if isinstance(reading.classes, list):
        names = dict(enumerate(map(normalised, reading.classes)))
        _check_list(
            list(names.values()), {label: targets[label] for label in targets if label.key in used}, labelling
        )
    else:
        names = _place_names(targets, recorded, labelling.is_drawn)
    places = {name: number for number, name in reversed(names.items())}
    ids = {
        label.key: places.get(target, 0) if isinstance(target, str) else target
        for label, target in targets.items()
    }
    found = {ids[key] for key in used} - {IGNORE} | ({0} if labelling.is_drawn else set())
    count = _count(found, max(set(ids.values()) - {IGNORE}, default=0) + 1, reading, len(recorded))
    return Classes(tuple(names.get(number, str(number)) for number in range(count)), ids)


def _as_key(text: str) -> str:
    return text.lower() if text.startswith("#") else normalised(text)


def _covers(count: int, labels: Sequence[Label]) -> bool:
    return all(label.id is not None and (label.id < count or label.id == IGNORE) for label in labels)


def _check_rules(labelling: Labelling, rules: _Rules) -> None:
    """A rule for an absent label is harmless, but one that misspells a label would lose that class."""
    known = {text for label in labelling.labels for text in (label.key, label.name) if text}
    spellings = {
        text.casefold(): text
        for text in known - set(rules)
        if not text.startswith("#") and not text.isdigit()
    }
    for key in rules.keys() - known - {_ANY_OTHER}:
        if close := difflib.get_close_matches(key.casefold(), spellings, 1, 0.8):
            raise TinysegError(
                f"`relabel` names '{key}', which no label is. Did you mean '{spellings[close[0]]}'?"
            )


def _target(label: Label, rules: _Rules) -> int | str:
    """A class id, or the name of a class that has yet to be given one."""
    keys = [label.key, label.name or label.key] + [_ANY_OTHER] * (label.id != IGNORE)
    target = next((rules[key] for key in keys if key in rules), None)
    if target is not None:
        return IGNORE if target == "ignore" else normalised(target) if isinstance(target, str) else target
    if label.id is None:
        raise UnsettledError(
            f"The masks hold {label.key}, which is no class. Add it to the table, or set under [data] "
            f'`relabel = {{"{label.key}" = "ignore"}}`. The key "*" stands for all that are not listed.'
        )
    return label.name if label.name and label.id != IGNORE else label.id


def _check_list(listed: Sequence[str], targets: Mapping[Label, int | str], labelling: Labelling) -> None:
    for label, target in targets.items():
        if isinstance(target, str) and target not in listed and not is_background(target):
            raise TinysegError(
                f"The labels have the class '{target}', which `classes` does not list. Add it, or say under "
                f'[data] its class: `relabel = {{"{label.name or label.key}" = "{listed[0]}"}}`, or "ignore".'
            )
        if labelling.is_drawn and label.id and target == label.name == listed[0]:
            raise TinysegError(
                f"The first of `classes` is the background, but '{target}' is an object. "
                'Put "background" before it.'
            )


def _place_names(
    targets: Mapping[Label, int | str], recorded: Sequence[str], is_drawn: bool
) -> dict[int, str]:
    """The format's own ids hold on a first run that merges or drops no named class."""
    wanted = {target: label for label, target in targets.items() if isinstance(target, str)}
    numbered = {target for target in targets.values() if isinstance(target, int)} - {IGNORE}
    names = {number: name for number, name in enumerate(recorded) if name != str(number)}
    is_intact = all(
        target == label.name or label.id == IGNORE for label, target in targets.items() if label.name
    )
    for name, label in wanted.items():
        if name in names.values():
            continue
        if is_background(name) and not (is_intact and label.id and name == label.name):
            names.setdefault(0, name)
        elif (
            is_intact and name == label.name and label.id is not None and label.id not in {*names, *numbered}
        ):
            names[label.id] = name
        else:
            names[max(len(recorded) - 1, 0, *names, *numbered) + 1] = name
    if is_drawn:
        names.setdefault(0, "background")
    return names


def _count(found: set[int], declared: int, reading: Reading, recorded: int) -> int:
    """`found` are the ids in the files. A table may declare more."""
    if len(found) < 2 and not (reading.class_count or recorded):
        raise TinysegError(
            "The labels hold fewer than two classes. A mask holds class ids 0, 1, 2 and so on, with 255 for "
            "pixels to ignore; or just black and white. JPEG can only hold the latter."
        )
    needed = max(found, default=0) + 1
    count = reading.class_count or (max(recorded, needed) if recorded else declared)
    if max(count, needed) > MAX_CLASSES:
        raise UnsettledError(
            f"The labels have {max(count, needed)} classes, and the most is {MAX_CLASSES}. Pick some under "
            '[data], as in `relabel = {person = "person", "*" = "background"}`.'
        )
    if count < needed:
        raise TinysegError(
            f"The labels hold class ids up to {needed - 1}, but the recipe's `classes` gives {count}. "
            f"Set it to {needed}, or merge classes with `relabel`."
        )
    return count
