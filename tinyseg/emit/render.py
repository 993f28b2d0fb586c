"""Jinja, with the filters that keep generated sources valid whatever the model's names are."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cache

import jinja2
import numpy as np

from tinyseg.assets import TEMPLATES

_INDENT = "    "
_LINE_WIDTH = 110
# Pairs that would end a comment, open another, or start a trigraph.
_COMMENT_HAZARD = re.compile(r"\*(?=/)|/(?=\*)|\?(?=\?)")


def render(template: str, /, **values: object) -> str:
    """A file of the templates folder. Values are escaped in those whose names end in .html.j2."""
    return _environment().get_template(template).render(**values)


def printable(text: object) -> str:
    """The text on one line, without control or invisible characters."""
    return "".join(character if character.isprintable() else " " for character in str(text))


def comment(text: object) -> str:
    """The text, made safe between the `/* ` and ` */` of a C comment."""
    return _COMMENT_HAZARD.sub(r"\g<0> ", printable(text).replace("\\", "|"))


def numbers(values: Iterable[int] | np.ndarray) -> str:
    """The body of a C array: indented lines of integers, each with a comma after it."""
    words = list(map(str, values.ravel().tolist() if isinstance(values, np.ndarray) else values))
    count = (_LINE_WIDTH - len(_INDENT)) // (max(map(len, words), default=0) + len(", "))
    lines = (", ".join(words[start : start + count]) for start in range(0, len(words), count))
    return "\n".join(f"{_INDENT}{line}," for line in lines)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        autoescape=jinja2.select_autoescape(["html.j2"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(comment=comment, numbers=numbers)
    return environment
