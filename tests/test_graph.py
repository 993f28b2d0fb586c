"""The Graph, its .tflite form, and the graphs that other tests rely on."""

from collections import Counter

import numpy as np
import pytest
from graphs import GraphBuilder, noise, small_unet

from benchmarks.random_graphs import random_graph
from tinyseg.errors import TinysegError
from tinyseg.graph import Graph, Quantization
from tinyseg.graph.mask import to_mask
from tinyseg.graph.ops import OPERATORS, count_macs
from tinyseg.graph.oracle import oracle
from tinyseg.graph.tflite import parse_tflite, read_tflite, serialize_tflite


@pytest.fixture(scope="module")
def graphs():
    return [random_graph(seed) for seed in range(60)]


def describe(tensor):
    ranges = tensor.quantization and (tensor.quantization.scales, tensor.quantization.zero_points)
    return (
        tensor.name,
        tensor.shape,
        tensor.dtype,
        ranges,
        None if tensor.data is None else tensor.data.tobytes(),
    )


def test_a_file_reads_back_as_it_was_written(graphs):
    for graph in graphs:
        again = parse_tflite(serialize_tflite(graph))
        assert list(map(describe, again.tensors)) == list(map(describe, graph.tensors))
        for read, written in zip(again.nodes, graph.nodes, strict=True):
            assert read.op == written.op
            assert written.options.items() <= read.options.items()
        np.testing.assert_array_equal(oracle(again)(noise(graph)), oracle(graph)(noise(graph)))


def test_constants_are_aligned_in_the_file():
    graph = small_unet()
    content = serialize_tflite(graph)
    weights = [node.inputs[1].values.tobytes() for node in graph.nodes if count_macs(node)]
    assert {content.index(each) % 16 for each in weights} == {0}


def test_a_truncated_file_is_refused():
    content = serialize_tflite(small_unet())
    # The last few bytes may be padding.
    for length in range(0, len(content) - 16, 37):
        with pytest.raises(TinysegError, match=r"truncated|not a TFLite model"):
            parse_tflite(content[:length])


def test_a_damaged_file_is_read_or_refused_but_never_crashes():
    content, random, outcomes = serialize_tflite(small_unet()), np.random.default_rng(0), Counter()
    for _ in range(300):
        damaged = np.frombuffer(content, np.uint8).copy()
        damaged[random.integers(8, len(content), 3)] = random.integers(0, 256, 3)
        try:
            outcomes[type(parse_tflite(damaged.tobytes()))] += 1
        except TinysegError:
            outcomes[TinysegError] += 1
    assert set(outcomes) == {Graph, TinysegError}


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(TinysegError, match=r"absent\.tflite"):
        read_tflite(tmp_path / "absent.tflite")


def test_nodes_out_of_order_are_refused():
    graph = small_unet()
    with pytest.raises(TinysegError, match="damaged"):
        parse_tflite(serialize_tflite(Graph(graph.nodes[::-1], graph.input, graph.output)))


def test_ending_early_drops_what_the_output_does_not_need():
    net = GraphBuilder((4, 4, 2))
    shared = net.relu(net.input)
    net.tanh(shared)
    assert [node.op for node in net.graph(net.logistic(shared)).nodes] == ["RELU", "LOGISTIC"]


@pytest.mark.parametrize(
    ("scale", "zero_point", "values", "mask"),
    [
        (0.1, 5, [[3, 7, 7], [9, 9, 2]], [1, 0]),
        (0.1, 5, [[5], [6]], [0, 1]),
        (1 / 256, -128, [[0], [1]], [0, 1]),
    ],
    ids=["the first maximum wins", "a logit is cut at zero", "a probability is cut at a half"],
)
def test_mask_rule(scale, zero_point, values, mask):
    output = GraphBuilder(
        (1, 2, len(values[0])), quantization=Quantization.per_tensor(scale, zero_point)
    ).input
    assert to_mask(output, np.array(values, np.int8)).ravel().tolist() == mask


def test_random_graphs_use_every_operator(graphs):
    """RSQRT takes no negative value, so test_group_norm.py has it."""
    assert {node.op for graph in graphs for node in graph.nodes} == set(OPERATORS) - {"ARG_MAX", "RSQRT"}
    assert all(5 <= len(graph.nodes) <= 25 for graph in graphs)


def test_random_graphs_depend_on_their_input(graphs):
    changed = [np.mean(oracle(graph)(noise(graph, 1)) != oracle(graph)(noise(graph, 2))) for graph in graphs]
    assert np.percentile(changed, 10) > 0.1


def test_a_seed_fixes_the_graph(graphs):
    assert serialize_tflite(random_graph(7)) == serialize_tflite(graphs[7]) != serialize_tflite(graphs[8])
