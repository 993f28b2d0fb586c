"""A report as text, JSON, Markdown or one self-contained HTML page."""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Literal

from tinyseg.emit.render import printable, render
from tinyseg.plan.budget import require_choice
from tinyseg.report.scores import evaluation_tables, gates_table, sensitivity_table, stages_table
from tinyseg.report.summary import Report
from tinyseg.report.table import Table
from tinyseg.report.tables import headline, layers_table, overview_tables
from tinyseg.report.units import shortened

if TYPE_CHECKING:
    from tinyseg.gates import Evaluation
    from tinyseg.stages import Stage

Format = Literal["text", "json", "markdown", "html"]

_LAYERS_IN_TEXT = 6
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>|&~$@#!]|(?<![^\W_])_|_(?![^\W_])")


def format_report(report: Report, form: Format = "text") -> str:
    require_choice("format", form, _FORMATS)
    return _FORMATS[form](report)


def text_table(table: Table) -> str:
    rows = [table.header, *((shortened(first), *rest) for first, *rest in table.rows)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    pattern = "  ".join(f"{{:{side}{width}}}" for side, width in zip(table.alignment, widths, strict=True))
    return "\n".join([table.title, *(f"  {pattern.format(*row)}".rstrip() for row in rows)])


def evaluation_as_text(evaluation: Evaluation, stages: Sequence[Stage] = ()) -> str:
    tables = [stages_table(stages)] if stages else []
    tables += evaluation_tables(evaluation)
    tables += [gates_table(evaluation.checks)] if evaluation.checks else []
    return "\n\n".join(map(text_table, tables)) + "\n"


def _notes(report: Report) -> list[str]:
    verdicts = (f"{name}: {verdict.note}" for name, verdict in report.verdicts.items() if not verdict.failed)
    return [*(report.origin.notes if report.origin else ()), *verdicts]


def _sensitivity(report: Report, most: int | None = None) -> list[Table]:
    return [sensitivity_table(report.sensitivity, most)] if report.sensitivity else []


def _details(report: Report) -> list[Table]:
    return [*(layers_table(report, budget) for budget in report.budgets), *_sensitivity(report)]


def _as_text(report: Report) -> str:
    """The totals come last, where a terminal leaves them in view."""
    tables = [layers_table(report, report.budgets[0], _LAYERS_IN_TEXT)]
    tables += [*_sensitivity(report, _LAYERS_IN_TEXT), *overview_tables(report)]
    paragraphs = [headline(report), *map(text_table, tables), "\n".join(_notes(report))]
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def _as_json(report: Report) -> str:
    return json.dumps(report.as_dict(), indent=2) + "\n"


def _as_markdown(report: Report) -> str:
    paragraphs = [f"### {_markdown(headline(report))}"]
    paragraphs += (f"> {_markdown(' '.join(problem.split()))}" for problem in report.problems)
    for table in overview_tables(report):
        paragraphs += [f"**{table.title}**", _markdown_table(table)]
    paragraphs += map(_markdown, _notes(report))
    for table in _details(report):
        paragraphs += [f"<details><summary>{table.title}</summary>", _markdown_table(table), "</details>"]
    return "\n\n".join(paragraphs) + "\n"


def _markdown(text: str) -> str:
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", printable(text))


def _markdown_table(table: Table) -> str:
    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |"

    rule = line("--:" if side == ">" else ":--" for side in table.alignment)
    return "\n".join([line(table.header), rule, *(line(map(_markdown, row)) for row in table.rows)])


def _as_html(report: Report) -> str:
    return render(
        "report.html.j2",
        headline=headline(report),
        problems=report.problems,
        notes=_notes(report),
        overview=list(overview_tables(report)),
        picture=base64.b64encode(report.picture).decode() if report.picture else None,
        layers=_details(report),
    )


_FORMATS: dict[str, Callable[[Report], str]] = {
    "text": _as_text,
    "json": _as_json,
    "markdown": _as_markdown,
    "html": _as_html,
}
