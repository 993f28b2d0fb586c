"""Fits the cost model's prices to instructions counted in the emulator, and writes tinyseg/plan/prices.csv.

    python -m benchmarks.fit [--core CORE]

Run it after changing a kernel, or what lowering counts. It sees only the tuning networks and random graphs.
"""

from __future__ import annotations

import argparse
import csv
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy.optimize import nnls

from benchmarks.builder import GraphBuilder
from benchmarks.bundle import bundle
from benchmarks.common import run_command
from benchmarks.estimates import Sample, count_layers
from benchmarks.networks import GROUPS
from benchmarks.random_graphs import random_graph
from tinyseg.board import CORES
from tinyseg.graph import Graph
from tinyseg.plan.costs import PRICES, prices
from tinyseg.plan.job import Output

_SEEDS = range(1000, 1150)
_GRAPHS_A_BUNDLE = 30
_TICK = 40
"""The emulator's counter moves once in so many instructions, which blurs every step."""
# The size of the logits, and by how much they are enlarged.
_MASKS = (
    *(((9, 30, 1), 4), ((12, 17, 2), 2), ((5, 12, 6), 8), ((20, 9, 19), 4)),
    *(((9, 30, 1), 3), ((12, 17, 2), 6), ((5, 12, 6), 5), ((20, 9, 19), 3), ((7, 40, 4), 1.5)),
    *(((30, 50, 1), 1), ((40, 20, 2), 1), ((20, 33, 3), 1), ((30, 14, 12), 1)),
)


def _graphs() -> Iterator[tuple[Graph, Output]]:
    for build, shape in GROUPS["tuning"].items():
        yield build(GraphBuilder(shape)), "mask"
    for first in _SEEDS[::_GRAPHS_A_BUNDLE]:
        yield bundle([random_graph(seed) for seed in range(first, first + _GRAPHS_A_BUNDLE)]), "logits"
    yield bundle([_plain_stack(width) for width in (4, 8, 11, 16, 27)]), "logits"
    for (height, width, classes), factor in _MASKS:
        net = GraphBuilder((height, width, 3))
        logits, size = net.conv(net.input, classes), (int(height * factor), int(width * factor))
        yield net.graph(net.resize_bilinear(logits, size) if factor > 1 else logits), "mask"


def _plain_stack(width: int) -> Graph:
    """Tall enough for Winograd's form to be worth its flash, which no random graph is."""
    net = GraphBuilder((1200 // width, width, 4), seed=width)
    x = net.input
    for index, channels in enumerate((22, 14, 20, 7, 34, 16, 24, 4)):
        x = net.conv(x, channels, activation="RELU" if index % 2 else "NONE")
    return net.graph(x)


def fit_prices(samples: Sequence[Sample]) -> dict[str, float]:
    """Least squares, with no price below 0. A layer may be off by its ticks' blur and by about 1%."""
    events = sorted({event for sample in samples for event in sample.tally.counts})
    counts = np.array([[sample.tally.counts.get(event, 0) for event in events] for sample in samples])
    counted, steps = np.array([(sample.counted, sample.steps) for sample in samples]).T
    blur = np.hypot(_TICK * np.sqrt(steps), 0.01 * counted)
    weighted = counts / blur[:, None]
    sizes = np.linalg.norm(weighted, axis=0)
    fitted = nnls(weighted / sizes, counted / blur, maxiter=100 * len(events))[0] / sizes
    return dict(zip(events, fitted, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--core", action="append", choices=list(CORES), help="keep the other cores' prices")
    cores = parser.parse_args().core or CORES
    graphs, fitted = list(_graphs()), {core: prices(core) for core in CORES}
    with TemporaryDirectory(prefix="tinyseg-") as folder:
        for core in cores:
            runs = (count_layers(graph, core, Path(folder), output, "speed") for graph, output in graphs)
            samples = [sample for run in runs for sample in run]
            fitted[core] = fit_prices(samples)
            print(f"{core}: {len(fitted[core])} prices, from {len(samples)} layers")
    with PRICES.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["event", *fitted])
        for event in sorted(set().union(*fitted.values())):
            writer.writerow([event, *(f"{p[event]:.2f}" if event in p else "" for p in fitted.values())])


if __name__ == "__main__":
    run_command(main)
