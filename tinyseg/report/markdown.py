"""A report as Markdown, short enough for a comment on a pull request."""

from __future__ import annotations

import re
from collections.abc import Iterable

from tinyseg.emit.render import printable
from tinyseg.report.summary import Report
from tinyseg.report.table import Table
from tinyseg.report.tables import (
    detail_tables,
    headline,
    memory_table,
    notes,
    outcome,
    score_tables,
    summary_tables,
)
from tinyseg.report.units import shortened

_LAYERS_SHOWN = 15
_LONGEST_WORD = 120
# Markdown's own syntax, and what GitHub and GitLab turn into links, mentions, references or emoji.
_ACTIVE = re.compile(r"[\\`*\[\]<>|&~$@#!{^]|(?<![^\W_])_|_(?![^\W_])|:\S|www\.|%\S*[^\W\d]")
_QUOTED = re.compile(r"`[^`]+`[,.]?")


def as_markdown(report: Report) -> str:
    paragraphs = [f"### tinyseg: {outcome(report)}", _prose(f"For {headline(report)}")]
    paragraphs += map(_problem, report.problems)
    for table in (*summary_tables(report), *score_tables(report)):
        paragraphs += [f"**{table.title}**", _table(table)]
    paragraphs += map(_prose, notes(report))
    for table in (*map(memory_table, report.budgets), *detail_tables(report, _LAYERS_SHOWN)):
        paragraphs += [f"<details><summary>{table.title}</summary>", _table(table), "</details>"]
    return "\n\n".join(paragraphs) + "\n"


def _problem(text: str) -> str:
    first, *rest = text.split("\n")
    return "\n".join([f"> {_prose(first)}", *(f"> - {_prose(line)}" for line in rest)])


def _prose(text: str) -> str:
    return " ".join(map(_word, printable(text).split()))


def _word(word: str) -> str:
    """A backslash does not stop a mention or a link, and a code span does."""
    word = shortened(word, _LONGEST_WORD)
    if _QUOTED.fullmatch(word) or not _ACTIVE.search(word):
        return word
    fence = "`" * (1 + max(map(len, re.findall("`+", word)), default=0))
    return f"{fence} {word} {fence}" if "`" in word else f"`{word}`"


def _table(table: Table) -> str:
    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |"

    rule = line("--:" if side == ">" else ":--" for side in table.alignment)
    rows = (line(_prose(cell).replace("|", "\\|") for cell in row) for row in table.rows)
    return "\n".join([line(table.header), rule, *rows])
