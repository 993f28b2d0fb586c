"""TFLite Micro's cost model: the price of each event of `tflm_loops`, on each core.

`python -m benchmarks.tflm_fit` writes the prices, from instructions counted in the emulator.
"""

from __future__ import annotations

import json
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from tinyseg.board import Core
from tinyseg.graph import Node
from tinyseg.plan.costs import Tally
from tinyseg.plan.tflm_loops import node_tally

PRICES = Path(__file__).with_name("tflm_prices.json")
ESTIMATE_ERROR = 0.05
"""What limits allow for. docs/tflm.md has the measured errors, and how the library was built."""


@cache
def prices() -> dict[str, dict[str, float]]:
    """By core and event. A core for which no library was measured has none."""
    return json.loads(PRICES.read_bytes())


def price(events: Tally, core: Core) -> int | None:
    """An event that no measured layer had counts as 1."""
    table = prices().get(core.name)
    return None if table is None else round(sum(table.get(e, 1) * n for e, n in events.counts.items()))


def estimate(nodes: Iterable[Node], core: Core) -> int | None:
    return price(sum((node_tally(node, core.kernels) for node in nodes), Tally()), core)
