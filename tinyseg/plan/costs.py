"""The cost model: lowering counts how often each loop of a kernel runs, and a table prices each on each core.

`python -m benchmarks.fit` writes the table, from instructions counted in the emulator.
"""

from __future__ import annotations

import csv
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

PRICES = Path(__file__).with_name("prices.csv")
# Nothing was counted on an Xtensa. It runs the portable kernels, and is priced as their slowest core.
_STAND_INS = {"xtensa-lx7": "cortex-m0plus"}


@dataclass(frozen=True)
class Tally:
    """How often each event happens."""

    counts: Mapping[str, float] = field(default_factory=dict)

    def __add__(self, other: Tally) -> Tally:
        counts = dict(self.counts)
        for event, count in other.counts.items():
            counts[event] = counts.get(event, 0) + count
        return Tally(counts)

    def __mul__(self, times: float) -> Tally:
        return Tally({event: count * times for event, count in self.counts.items()})

    def instructions(self, core: str) -> float:
        """An event that is not in the table yet counts as 1."""
        return sum(prices(core).get(event, 1) * count for event, count in self.counts.items())


def tally(loop: str, /, **counts: float) -> Tally:
    return Tally({f"{loop}.{event}": float(count) for event, count in counts.items() if count})


@cache
def prices(core: str) -> dict[str, float]:
    """The instructions of each event that the core's kernels have."""
    column = _STAND_INS.get(core, core)
    with PRICES.open(encoding="utf-8", newline="") as file:
        return {row["event"]: float(row[column]) for row in csv.DictReader(file) if row[column]}
