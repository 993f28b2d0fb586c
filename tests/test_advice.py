"""What is suggested for a model that is over budget must really fit."""

import re
from pathlib import Path

import pytest
from graphs import GraphBuilder, noise, small_unet

from benchmarks import networks
from benchmarks.random_graphs import random_graph
from tinyseg.graph.oracle import oracle
from tinyseg.graph.shrink import at_size, smaller_sizes
from tinyseg.graph.tflite import serialize_tflite


def report(cli, size, *flags):
    Path("m.tflite").write_bytes(serialize_tflite(small_unet((*size, 3))))
    return cli("report", "m.tflite", *flags)


@pytest.mark.parametrize(
    "flags",
    [
        ("--runtime", "tflm"),
        ("--runtime", "native"),
        ("--runtime", "native", "--board", "stm32h7", "--instruction-limit", "1M"),
    ],
)
def test_the_smaller_input_fits_and_the_next_size_does_not(cli, board_file, flags):
    flags = ("--board", board_file("32K"), *flags)
    outcome = report(cli, (96, 128), *flags)
    size = tuple(map(int, re.search(r"at an input of (\d+)x(\d+)", outcome.err).groups()))
    assert outcome.status == 1 and report(cli, size, *flags).status == 0
    sizes = smaller_sizes(small_unet((96, 128, 3)))
    assert report(cli, sizes[sizes.index(size) + 1], *flags).status == 1


def test_every_change_that_fits_is_named_with_the_tensors_at_the_peak(cli, board_file):
    flags = ("--board", board_file("48K"), "--runtime", "tflm")
    error = report(cli, (80, 96), *flags).err
    changes = re.findall(r"It fits with (--\S+ \S+)", error)
    assert [each.split()[0] for each in changes] == ["--runtime", "--board"] and "at an input of" in error
    assert all(cli("report", "m.tflite", *flags, *each.split()).status == 0 for each in changes)
    assert re.search(r"at the peak: `(.*?)`", error)[1] in {each.name for each in small_unet().tensors}


def test_no_change_is_suggested_that_would_break_a_limit(cli, board_file):
    outcome = report(cli, (64, 64), "--board", board_file("8K"), "--flash-limit", "1K")
    assert outcome.status == 1 and "It fits" not in outcome.err and "shrink the network" in outcome.err


@pytest.mark.parametrize("build", [networks.mobilenet_v3_lraspp, networks.linknet, networks.enet])
def test_a_shrunk_network_has_the_shapes_of_one_built_at_that_size(build):
    shrunk, built = at_size(build(GraphBuilder((64, 96, 1))), 32, 64), build(GraphBuilder((32, 64, 1)))
    assert [each.shape for each in shrunk.tensors] == [each.shape for each in built.tensors]


def test_a_shrunk_random_graph_runs():
    graphs = map(random_graph, range(40))
    shrunk = [at_size(each, *(side * 2 // 3 + 1 for side in each.input.hwc[:2])) for each in graphs]
    assert None in shrunk and any(shrunk)
    for graph in filter(None, shrunk):
        assert oracle(graph)(noise(graph)).shape == graph.output.shape
