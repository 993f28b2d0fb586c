"""What has changed since the baseline, as tables."""

from __future__ import annotations

from collections.abc import Iterator

from tinyseg.report.baseline import Change, Comparison
from tinyseg.report.table import Table, make_table
from tinyseg.report.units import FIGURE_NAMES, amount, shortened, signed, size

_LAYERS_SHOWN = 8


def change_tables(comparison: Comparison) -> Iterator[Table]:
    if layers := comparison.layers[:_LAYERS_SHOWN]:
        part = f": the {len(layers)} largest of {len(comparison.layers)}" * (
            len(layers) < len(comparison.layers)
        )
        rows = (
            (shortened(each.name), each.state, signed(each.macs, amount), signed(each.weight_bytes, size))
            for each in layers
        )
        yield make_table(f"Layers that changed{part}", ("<layer", "<how", ">MACs", ">weights"), rows)
    if comparison.figures:
        columns = ("<figure", ">baseline", ">now", ">change", ">share")
        yield make_table("Since the baseline", columns, map(_row, comparison.figures))


def _row(change: Change) -> tuple[str, ...]:
    name, show = FIGURE_NAMES[change.figure]
    gain = change.after - change.before
    share = f"{gain / change.before:+.1%}" if gain and change.before else ""
    return (
        f"{change.runtime or 'model'} {name}",
        show(change.before),
        show(change.after),
        signed(gain, show),
        share,
    )
