"""The one check of the native runtime: any graph, on any target, against the oracle and its own budget."""

from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from graphs import GraphBuilder, noise

from benchmarks.bundle import bundle
from tinyseg.board import Board
from tinyseg.graph.mask import to_mask
from tinyseg.graph.oracle import oracle
from tinyseg.target.bench import board_with, build_bench
from tinyseg.target.harness import Probe, Request


def emulated(*cores):
    return [pytest.param(core, marks=pytest.mark.emulator) for core in cores]


# The host runs the portable C of each layout under AddressSanitizer and UBSan.
HOSTS = {"host-pairs": "cortex-m4", "host-bytes": "cortex-m55"}
EACH_KIND = ["host-pairs", *emulated("cortex-m4", "cortex-m55")]


@cache
def _builds():
    """Lasts as long as the process, so that the kernels are compiled once for each target."""
    return TemporaryDirectory(prefix="tinyseg-")


def build_folder(target):
    return Path(_builds().name, "host" if target in HOSTS else target)


def one_layer(hwc, layer):
    net = GraphBuilder(hwc)
    return net.graph(layer(net, net.input))


def check(graph, target, output="logits", board: Board | None = None, parts=None, **options):
    """Gives the budget and the first result. `parts` names the pieces of a flat output, with their sizes."""
    images = [noise(graph), np.where(noise(graph, 1) < 0, -128, 127).astype(np.int8)]
    images += [np.full_like(images[0], value) for value in (-128, 127)]
    board, on = board or board_with(HOSTS.get(target, target)), "host" if target in HOSTS else "emulator"
    with build_bench(
        graph, board, "native", output, on, sanitize=True, folder=build_folder(target), **options
    ) as bench:
        # Each run starts in freshly dirtied RAM, but for the last, which inherits that of another image.
        again = Request(images[0], Probe.KEEP_WORKSPACE | Probe.MISALIGN)
        results = bench.harness.run([*map(Request, images), again, Request(images[0], Probe.SELF_TEST)])
        footprint = bench.budget.footprint
        if on == "emulator":
            assert bench.library_size.flash_bytes <= footprint.flash_bytes
            assert bench.library_size.state_bytes <= footprint.state_bytes
            assert 0 < max(result.stack_bytes for result in results) <= footprint.stack_bytes
    interpreter, parts = oracle(graph), parts or {"the output": results[0].output.size}
    owners = np.repeat(list(parts), list(parts.values()))
    for image, result in zip([*images, images[0]], results[:-1], strict=True):
        expected = to_mask(graph.output, interpreter(image)) if output == "mask" else interpreter(image)
        wrong = sorted(set(owners[result.output.ravel() != expected.ravel()].tolist()))
        assert not wrong, f"These differ from the oracle: {wrong}"
    return bench.budget, results[0]


def check_together(graphs, target):
    """Named graphs, in one build."""
    parts = {name: graph.output.size for name, graph in graphs.items()}
    return check(bundle(list(graphs.values())), target, parts=parts, goal="speed")
