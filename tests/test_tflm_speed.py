"""The operators that are chosen for TFLite Micro's speed, and its cost model."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from graphs import GraphBuilder, noise
from test_tflm import needs_wheel, one_layer, ops, plan
from torch import nn
from torch_nets import formula, images, settled, then, up

from benchmarks.random_graphs import random_graph
from tinyseg.board import CORES
from tinyseg.graph.equivalents import EQUIVALENTS, dense_as_convolution
from tinyseg.graph.legalize import legalize_for_tflm
from tinyseg.graph.oracle import oracle
from tinyseg.importers.pytorch import import_module
from tinyseg.plan.tflm import plan_tflm
from tinyseg.plan.tflm_costs import prices
from tinyseg.plan.tflm_loops import node_tally
from tinyseg.quantize.integers import to_int8
from tinyseg.quantize.prepare import prepare

SLOW_LAYERS = {
    "transposed": lambda net, x: net.transpose_conv(x, 8),
    "gate": lambda net, x: net.mul(net.logistic(net.average_pool(x, x.hwc[:2])), x),
    "offset": lambda net, x: net.add(x, net.constant((1,))),
    "dilated": lambda net, x: net.depthwise(x, dilation=2),
    "grouped": lambda net, x: net.conv(x, 24, 1, groups=6),
    "maximum": lambda net, x: net.reduce_max(x),
}


@needs_wheel
@pytest.mark.parametrize("rule", [*EQUIVALENTS, dense_as_convolution])
def test_an_equivalent_gives_the_same_bytes(rule, graphs):
    changed = [(graph, other) for graph in graphs if (other := graph.rewrite(rule)).nodes != graph.nodes]
    assert len(changed) >= 2
    for graph, other in changed:
        np.testing.assert_array_equal(oracle(other)(noise(graph)), oracle(graph)(noise(graph)))


@pytest.fixture(scope="module")
def graphs():
    layers = [one_layer((9, 14, 24), layer) for layer in SLOW_LAYERS.values()]
    return [legalize_for_tflm(graph) for graph in (*layers, *map(random_graph, range(30)))]


@pytest.mark.parametrize("name", SLOW_LAYERS)
def test_a_slow_layer_is_swapped_for_speed_and_kept_for_ram(name):
    job = plan(one_layer((20, 24, 24), SLOW_LAYERS[name]), "helium").job
    lean, fast = (plan_tflm(replace(job, goal=goal)) for goal in ("ram", "speed"))
    assert lean.graph.nodes == job.graph.nodes
    assert {layer.node for layer in fast.footprint.layers} == {node.name for node in job.graph.nodes}
    assert fast.footprint.instructions_estimate < 0.9 * lean.footprint.instructions_estimate


def test_speed_takes_little_memory_unasked_and_never_what_is_not_there():
    alone = plan(one_layer((20, 24, 24), SLOW_LAYERS["gate"]))
    assert "RESIZE_NEAREST_NEIGHBOR" not in ops(alone.graph)
    hurried = replace(alone.job, goal="speed")
    assert "RESIZE_NEAREST_NEIGHBOR" in ops(plan_tflm(hurried).graph)
    assert plan_tflm(replace(hurried, room=alone.footprint.blocks)).graph.nodes == alone.graph.nodes

    limit = alone.footprint.instructions_estimate - 1
    assert plan_tflm(replace(alone.job, most_instructions=limit)).footprint.instructions_estimate <= limit

    net = GraphBuilder((20, 24, 24))
    before_the_peak = plan(net.graph(net.conv(SLOW_LAYERS["gate"](net, net.input), 64, 1)))
    assert "RESIZE_NEAREST_NEIGHBOR" in ops(before_the_peak.graph)


@pytest.mark.parametrize("core", prices())
def test_every_event_of_a_plan_has_a_price(core, graphs):
    for graph in graphs:
        planned = plan_tflm(replace(plan(graph).job, core=CORES[core]))
        events = {
            event for node in planned.graph.nodes for event in node_tally(node, CORES[core].kernels).counts
        }
        assert events <= set(prices()[core])


def test_a_core_that_was_not_measured_has_no_estimate():
    assert (
        plan(one_layer((4, 4, 24), SLOW_LAYERS["gate"]), "portable").footprint.instructions_estimate is None
    )


def quantised(build):
    inputs = images(12, 14)
    return to_int8(*prepare(import_module(settled(build, inputs), inputs[:2]), inputs))


def excited(x, first, second, head):
    return head(x * second(first(x.mean((2, 3), keepdim=True)).relu()).sigmoid())


def test_a_harmless_mean_becomes_a_pooling():
    layers = (lambda: nn.Conv2d(8, 4, 1), lambda: nn.Conv2d(4, 8, 1), lambda: nn.Conv2d(8, 3, 1))
    graph = quantised(formula(excited, *layers))
    (pool,) = (node for node in graph.nodes if node.op == "AVERAGE_POOL_2D")
    assert "MEAN" not in ops(graph) and pool.output.quantization == pool.inputs[0].quantization


@pytest.mark.parametrize(
    "build",
    [
        formula(lambda x: x + 50 * x.mean((2, 3), keepdim=True)),
        formula(lambda x: torch.cat([x.mean((2, 3), keepdim=True), x.amax((2, 3), keepdim=True) / 9], 1)),
        then(lambda: nn.GroupNorm(4, 8)),
    ],
    ids=["magnified", "concatenated", "a norm's"],
)
def test_a_mean_that_needs_its_own_range_keeps_it(build):
    found = ops(quantised(build))
    assert "MEAN" in found and "AVERAGE_POOL_2D" not in found


def test_padding_that_cmsis_nn_gets_wrong_becomes_a_crop():
    graph = quantised(up(4, 2, 1))
    assert ops(graph)[-2:] == ["TRANSPOSE_CONV", "SLICE"]
    assert legalize_for_tflm(graph).nodes == graph.nodes
