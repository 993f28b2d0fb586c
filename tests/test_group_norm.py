"""Group and instance norm in int8. The tables of layers in the other tests import and export them."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from graphs import noise
from native_checks import check
from test_tflm import needs_library, run_firmware
from torch import nn
from torch_nets import images, settled

from tinyseg.errors import TinysegError
from tinyseg.graph import constant
from tinyseg.graph.check import check_int8
from tinyseg.graph.group_norm import find_group_norm
from tinyseg.graph.oracle import oracle
from tinyseg.importers.pytorch import import_module, trace_module
from tinyseg.quantize.calibrate import calibrate
from tinyseg.quantize.integers import to_int8
from tinyseg.quantize.module import GraphModule
from tinyseg.quantize.prepare import prepare
from tinyseg.quantize.ranges import span
from tinyseg.target.harness import Request

INPUTS = images(12, 16)
NORMS = {"group": lambda: nn.GroupNorm(4, 8), "instance": lambda: nn.InstanceNorm2d(8)}


@torch.no_grad()
def uneven(norm):
    """Its groups differ in size by a factor of 1000, and the faintest is near the epsilon."""
    net = settled(lambda: nn.Sequential(nn.Conv2d(3, 8, 3), NORMS[norm](), nn.ReLU()), INPUTS)
    net[0].weight *= torch.logspace(-2, 1, 4).repeat_interleave(2).view(8, 1, 1, 1)
    return net


def int8_error(model, wanted):
    stored = oracle(model)((INPUTS[0].permute(1, 2, 0) * 255 - 128).round().numpy().astype(np.int8))
    given = model.output.scale * (stored[0].astype(int) - model.output.zero_point)
    return np.sqrt(np.mean((given - wanted[0].permute(1, 2, 0).numpy()) ** 2)) / wanted.std()


@pytest.fixture(scope="module")
def model():
    return to_int8(*prepare(import_module(uneven("group"), INPUTS), INPUTS))


@pytest.mark.parametrize("norm", NORMS)
def test_groups_of_any_size_survive_int8_at_no_cost(norm):
    net = uneven(norm).requires_grad_(False)
    graph = import_module(net, INPUTS)
    evened, ranges = prepare(graph, INPUTS)
    assert len(evened.nodes) == len(graph.nodes)
    assert int8_error(to_int8(evened, ranges), net(INPUTS)) < 0.04
    assert int8_error(to_int8(graph, calibrate(graph, INPUTS)), net(INPUTS)) > 0.2


def test_layers_that_only_resemble_a_norm_are_not_taken_for_one():
    graph = trace_module(uneven("instance"), INPUTS)
    assert find_group_norm(graph, graph.nodes[-1]).groups == 8
    filters = graph.nodes[-3].inputs[1]
    other = graph.substitute({filters: constant("other", filters.values * 2)})
    assert not find_group_norm(other, other.nodes[-1])


def test_blank_image_leaves_the_gradients_finite():
    module = GraphModule(*prepare(trace_module(uneven("instance"), INPUTS), INPUTS))
    module(torch.zeros_like(INPUTS)).sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in module.parameters())


def test_batch_norm_exported_in_training_mode_is_not_taken_for_instance_norm():
    program = torch.export.export(nn.BatchNorm2d(3).train(), (INPUTS[:1],))
    with pytest.raises(TinysegError, match="in training mode"):
        trace_module(program.module(), INPUTS)


def test_root_of_a_range_with_negative_values_is_refused(model):
    variance = next(node for node in model.nodes if node.op == "RSQRT").inputs[0]
    with pytest.raises(TinysegError, match="range starts at 0"):
        check_int8(model.substitute({variance: replace(variance, quantization=span(-1, 1))}))


def test_native_gives_the_oracles_bytes(model):
    check(model, "host-pairs")


@needs_library
def test_tflite_micro_gives_the_oracles_bytes(model):
    (result,) = run_firmware(model, [Request(noise(model))])
    np.testing.assert_array_equal(result.output, oracle(model)(noise(model)))
