"""A report's tables of memory, layers and totals."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tinyseg.board import Board
from tinyseg.emit.render import printable
from tinyseg.plan.budget import Budget, Usage
from tinyseg.report.limits import time_range
from tinyseg.report.scores import evaluation_tables, gates_table, stages_table
from tinyseg.report.summary import Report
from tinyseg.report.table import Table, make_table
from tinyseg.report.units import amount, shape, size, sizes


def headline(report: Report) -> str:
    graph, board = report.graph, report.board
    return printable(
        f"{report.model} ({shape(graph.input.shape)} to {shape(graph.output.shape)}, "
        f"{amount(report.macs)} MACs) on {board.name}: {board.part}, {board.core.name}"
    )


def overview_tables(report: Report) -> Iterator[Table]:
    if report.stages:
        yield stages_table(report.stages)
    if report.evaluation:
        yield from evaluation_tables(report.evaluation)
    yield from map(_memory_table, report.budgets)
    columns = (
        "<runtime",
        "<fits",
        ">RAM",
        ">workspace",
        ">flash",
        ">instructions",
        ">estimate",
        ">ms, modelled",
        "<verified",
    )
    yield make_table("Totals", columns, (_totals(report, budget) for budget in report.budgets))
    if report.checks:
        yield gates_table(report.checks)


def layers_table(report: Report, budget: Budget, heaviest: int | None = None) -> Table:
    """Every layer in order, or only the few that cost most."""
    layers = list(zip(budget.footprint.layers, report.layer_instructions(budget), strict=True))
    title = f"Layers, {budget.runtime}"
    if heaviest is not None and heaviest < len(layers):
        title += f": the {heaviest} heaviest of {len(layers)}"
        layers.sort(key=lambda pair: -(pair[1] or pair[0].instructions_estimate or pair[0].macs))
    columns = ("<layer", "<operator", ">output", ">MACs", ">weights", ">live", ">instructions", ">estimate")
    rows = (
        (
            *(layer.name, layer.op, shape(layer.shape), amount(layer.macs), size(layer.weight_bytes)),
            *(size(layer.live_bytes), amount(measured), amount(layer.instructions_estimate)),
        )
        for layer, measured in layers[:heaviest]
    )
    return make_table(title, columns, rows)


def boards_table(boards: Sequence[Board]) -> Table:
    rows = (
        (
            *(board.name, board.part, board.core.name, str(board.clock_mhz), f"{board.flash.size // 1024}"),
            " + ".join(str(bank.size // 1024) for bank in board.banks),
            "complete" if board.port else "memory map",
        )
        for board in boards
    )
    return make_table(
        "Boards", ("<board", "<part", "<core", ">MHz", ">flash KiB", "<RAM KiB", "<support"), rows
    )


def _totals(report: Report, budget: Budget) -> tuple[str, ...]:
    verdict, footprint = report.verdict(budget), budget.footprint
    return (
        *(budget.runtime, "yes" if budget.fits else "NO"),
        *map(size, (budget.ram_bytes, budget.workspace_bytes, footprint.flash_bytes)),
        *map(amount, (verdict.instructions, footprint.instructions_estimate)),
        " to ".join(f"{time:,.1f}" for time in time_range(budget, verdict) or ()) or "-",
        "FAILED" if verdict.failed else "yes" if verdict.verified else "no",
    )


def _memory_table(budget: Budget) -> Table:
    rows = map(_usage_row, (*budget.banks, budget.flash))
    return make_table(f"Memory, {budget.runtime}", ("<memory", ">used", ">size", ">share", "<holds"), rows)


def _usage_row(usage: Usage) -> tuple[str, ...]:
    parts = sizes(usage.parts.items())
    return usage.name, size(usage.used), size(usage.size), f"{usage.used / usage.size:.0%}", parts
