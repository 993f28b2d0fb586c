"""What a user can say about how a data set is read: the recipe's [data] keys. See docs/data.md."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, ValidationInfo, field_validator

from tinyseg.errors import TinysegError

MAX_CLASSES = 64


class UnsettledError(TinysegError):
    """The files can be read in more than one way. The message gives the recipe line that settles it."""


def forward_slashes(text: str) -> str:
    """Windows paths work in single quotes. In double quotes, TOML has already made `\\t` a tab."""
    if re.search(r"[\x00-\x1f]", text):
        raise ValueError(f"a backslash made an escape in {text!r}. Write paths with forward slashes")
    return text.replace("\\", "/")


def _from_the_recipe(path: object, info: ValidationInfo) -> Path:
    if not isinstance(path, str | Path):
        raise ValueError(f"{path!r} should be a path in quotes")
    return (info.context or Path()) / os.path.expanduser(forward_slashes(str(path)))


def _pattern(text: str) -> str:
    if not Path(text := forward_slashes(text)).parts:
        raise ValueError("give the name of a folder, or a pattern such as *_mask.png")
    return text


RecipePath = Annotated[Path, BeforeValidator(_from_the_recipe)]
_Pattern = Annotated[str, AfterValidator(_pattern)]


class Reading(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True)

    images: _Pattern | None = None
    labels: _Pattern | None = None
    field_of_view: _Pattern | None = None
    class_table: RecipePath | None = None
    classes: int | list[str] | None = None
    relabel: dict[str, int | str] | None = None
    fill_outlines: bool | None = None
    without_label: Literal["error", "background", "unlabelled"] = "error"
    unlabelled: RecipePath | None = None
    group: str | None = None
    group_near_duplicates: bool = True

    @property
    def class_count(self) -> int | None:
        return len(self.classes) if isinstance(self.classes, list) else self.classes

    @field_validator("classes", mode="before")
    @classmethod
    def _count_or_names(cls, classes: object) -> object:
        names = isinstance(classes, list) and all(isinstance(name, str) for name in classes)
        count = len(set(classes)) if isinstance(classes, list) and names else classes
        if classes is not None and (type(count) is not int or not 2 <= count <= MAX_CLASSES):
            raise ValueError(f"give a number from 2 to {MAX_CLASSES}, or a list of that many names")
        if isinstance(classes, list) and count != len(classes):
            raise ValueError("a name occurs twice")
        return classes

    @field_validator("relabel", mode="before")
    @classmethod
    def _ids_or_names(cls, relabel: object) -> object:
        for label, target in relabel.items() if isinstance(relabel, dict) else ():
            if not isinstance(target, str) and (type(target) is not int or not 0 <= target < MAX_CLASSES):
                raise ValueError(
                    f'{label} should become a class id up to {MAX_CLASSES - 1}, a class name or "ignore"'
                )
        return relabel

    @field_validator("group")
    @classmethod
    def _regular_expression(cls, group: str | None) -> str | None:
        try:
            re.compile(group or "")
        except (re.error, OverflowError) as error:
            raise ValueError(f"{group!r} is not a regular expression: {error}") from error
        return group
