"""Fits TFLite Micro's cost model to the emulator's counts, and writes tinyseg/plan/tflm_prices.json.

    TFLM_ROOT=... python -m benchmarks.tflm_fit 'build/{core}/libtensorflow-microlite.a'

It sees only the tuning networks, at half their size, and seeded graphs that no other benchmark uses.
`python -m benchmarks.tflm_estimates` measures the error on others.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.builder import GraphBuilder
from benchmarks.common import run_command
from benchmarks.estimates import Sample
from benchmarks.fit import fit_prices
from benchmarks.networks import GROUPS
from benchmarks.random_graphs import random_graph
from benchmarks.tflm_library import Library, library_parser, open_libraries
from tinyseg.graph import Graph
from tinyseg.graph.equivalents import EQUIVALENTS
from tinyseg.graph.legalize import legalize_for_tflm
from tinyseg.graph.tflite import serialize_tflite
from tinyseg.plan.tflm_costs import PRICES, prices
from tinyseg.plan.tflm_loops import input_tally, node_tally, output_tally
from tinyseg.target.bench import board_with, build_bench

_SEEDS = range(1000, 1100)
_WIDTHS = (1, 3, 4, 6, 8, 11, 16, 18, 24, 32, 45, 64, 96, 130)
_EDGES = ((1, 1), (3, 2), (3, 11))
"""The channels of an image, and the classes of its mask."""


def tuning_graphs() -> Iterator[Graph]:
    """Each as it is, and with every equivalent operator swapped in."""
    networks = (build(GraphBuilder((h // 2, w // 2, c))) for build, (h, w, c) in GROUPS["tuning"].items())
    for graph in (*networks, *map(_common_layers, _WIDTHS), *map(random_graph, _SEEDS)):
        yield (plain := legalize_for_tflm(graph))
        swapped = plain
        for rule in EQUIVALENTS:
            swapped = swapped.rewrite(rule)
        if swapped.nodes != plain.nodes:
            yield legalize_for_tflm(swapped)


def _common_layers(channels: int) -> Graph:
    """What real networks spend their time in, at sizes that random graphs do not reach."""
    net = GraphBuilder((8 + 64 // channels % 7, 12 + channels % 5, 3), seed=channels)
    x = skip = net.conv(net.input, channels, activation="RELU")
    x = net.hard_swish(net.depthwise(net.depthwise(net.depthwise(x), 5), dilation=2))
    x = net.mul(x, net.logistic(net.add(net.average_pool(x, x.hwc[:2]), net.reduce_max(x))))
    x = net.add(net.mul(net.add(x, net.mean(x)), net.logistic(net.mean(skip, (3,)))), net.mul(x, skip))
    framed = net.pad(x, [(0, 0), (1, channels % 3), (channels % 4, 2), (0, channels % 2)], value=0)
    x = net.slice(framed, (0, 1, 1, 0), x.shape)
    low = net.conv(net.max_pool(x), channels, 1, quantization=x.quantization)
    ups = [net.resize_nearest(low, x.hwc[:2]), net.resize_bilinear(net.average_pool(x), x.hwc[:2])]
    x = net.conv(net.concat([x, *ups]), channels, 1, 2)
    x = net.conv(net.transpose_conv(x, min(channels, 40), 2), channels, 3, 2)
    return net.graph(net.softmax(net.transpose_conv(x, min(channels, 12), 3)))


def layer_samples(library: Library, graph: Graph) -> Iterator[Sample]:
    for node, count in zip(graph.nodes, library.count(serialize_tflite(graph), graph), strict=True):
        if node.op != "RESHAPE" or node.output.nbytes <= 64:  # It copies here, and in a plan it does not.
            yield Sample(node_tally(node, library.core.kernels), 1, count)


def edge_samples(library: Library, folder: Path) -> Iterator[Sample]:
    """From the real firmware, around a reshape that costs next to nothing."""
    os.environ["TFLM_LIBRARY"] = str(library.archive)
    for channels, classes in _EDGES:
        net = GraphBuilder((66, 100, channels))
        graph = net.graph(net.reshape(net.input, (1, 66 * channels // classes, 100, classes)))
        board, image = board_with(library.core.name), np.random.default_rng(0).integers(0, 256, net.input.hwc)
        with build_bench(graph, board, "tflm", "mask", "emulator", pixels="signed", folder=folder) as bench:
            (result,), job = bench.run([image.astype(np.uint8)], profile=True), bench.budget.job
        yield Sample(input_tally(job), 1, result.layer_instructions[0])
        yield Sample(output_tally(job), 1, result.instructions - result.layer_instructions[0])


def main() -> None:
    fitted = dict(prices())
    with open_libraries(library_parser(__doc__).parse_args()) as libraries:
        graphs = list(tuning_graphs())
        for library in libraries:
            samples = [sample for graph in graphs for sample in layer_samples(library, graph)]
            with TemporaryDirectory(prefix="tinyseg-") as folder:
                samples += edge_samples(library, Path(folder))
            fitted[library.core.name] = {e: round(price, 2) for e, price in fit_prices(samples).items()}
            print(f"{library.core.name}: {len(fitted[library.core.name])} prices, from {len(samples)} layers")
    PRICES.write_text(json.dumps(fitted, indent=1, sort_keys=True) + "\n", encoding="utf-8")


if __name__ == "__main__":
    run_command(main)
