"""PyTorch to a float Graph, and that to int8."""

import numpy as np
import pytest
import torch
from torch_nets import SmallUNet, settled

from tinyseg.graph import Graph, Node, Tensor, constant
from tinyseg.graph.ops import OPERATORS
from tinyseg.graph.oracle import litert_interpreter, oracle
from tinyseg.graph.passes import fold_pad_into_conv, grouped_conv_to_depthwise
from tinyseg.importers.pytorch import import_module
from tinyseg.quantize.calibrate import calibrate
from tinyseg.quantize.integers import to_int8
from tinyseg.quantize.module import GraphModule

# With a width of 8, this size gives tensors whose channels, height and width are all equal.
IMAGES = np.random.default_rng(0).integers(0, 256, (8, 64, 64, 3), dtype=np.uint8)
INPUTS = torch.from_numpy(IMAGES).permute(0, 3, 1, 2) / 255


@pytest.fixture(scope="module")
def net():
    return settled(SmallUNet, INPUTS)


@pytest.fixture(scope="module")
def graph(net):
    return import_module(net, INPUTS[:2])


def floats(name, *shape):
    return Tensor(name, (1, *shape), "float32")


def conv(source, output, filters, padding="SAME", stride=1, bias=0.1):
    options = {"padding": padding, "stride_h": stride, "stride_w": stride}
    options |= {"dilation_h_factor": 1, "dilation_w_factor": 1}
    weights = (constant("filters", np.float32(filters)), constant("bias", np.full(len(filters), bias, "f")))
    return Node("CONV_2D", (source, *weights), (output,), options)


def chain(*nodes):
    return Graph(nodes, nodes[0].inputs[0], nodes[-1].output)


def filters(*shape):
    return np.random.default_rng(1).normal(size=shape)


def run_on_noise(graph):
    """The output in LiteRT, once GraphModule is seen to agree with it."""
    sample = np.random.default_rng(2).random(graph.input.shape, np.float32)
    output = litert_interpreter(graph)(sample)
    module_output = GraphModule(graph)(torch.from_numpy(sample).permute(0, 3, 1, 2))
    np.testing.assert_allclose(module_output.permute(0, 2, 3, 1).detach(), output, atol=1e-5)
    return output


def test_grouped_conv_becomes_depthwise():
    graph = chain(conv(floats("in", 6, 8, 4), floats("out", 6, 8, 8), filters(8, 3, 3, 1)))
    simple = grouped_conv_to_depthwise(graph)
    assert simple.nodes[0].op == "DEPTHWISE_CONV_2D"
    np.testing.assert_allclose(run_on_noise(simple), run_on_noise(graph), atol=1e-5)


@pytest.mark.parametrize(("size", "before", "nodes_left"), [(8, 0, 1), (7, 1, 1), (8, 1, 2)])
def test_pad_folds_only_where_it_equals_same(size, before, nodes_left):
    padded = floats("padded", size + before + 1, size + before + 1, 2)
    amounts = constant("amounts", np.int32([[0, 0], [before, 1], [before, 1], [0, 0]]))
    pad = Node("PAD", (floats("in", size, size, 2), amounts), (padded,))
    graph = chain(pad, conv(padded, floats("out", 4, 4, 3), filters(3, 3, 3, 2), "VALID", stride=2))
    simple = fold_pad_into_conv(graph)
    assert len(simple.nodes) == nodes_left
    np.testing.assert_allclose(run_on_noise(simple), run_on_noise(graph), atol=1e-5)


@pytest.mark.parametrize("op", ["RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"])
@pytest.mark.parametrize(("corners", "half"), [(False, False), (True, False), (False, True)])
def test_resize_samples_as_tflite_does(op, corners, half):
    inputs = (floats("in", 4, 5, 2), constant("size", np.int32([8, 12])))
    options = {"align_corners": corners, "half_pixel_centers": half}
    assert run_on_noise(chain(Node(op, inputs, (floats("out", 8, 12, 2),), options))).shape == (1, 8, 12, 2)


def test_int8_graph_keeps_the_rules_of_tflite(graph):
    model = to_int8(graph, calibrate(graph, INPUTS))
    assert (model.input.scale, model.input.zero_point) == (pytest.approx(1 / 255), -128)
    assert {tensor.dtype for tensor in model.tensors} == {"int8", "int32"}
    for node in model.nodes:
        if "CONV" in node.op:
            weights = node.inputs[1]
            by_channel = np.moveaxis(weights.values, weights.quantization.axis, 0).astype(int)
            assert np.abs(by_channel).max(axis=(1, 2, 3)).tolist() == [127] * node.output.shape[3]
        if OPERATORS[node.op].output_range == "shared":
            assert {t.quantization for t in node.inputs if t.data is None} == {node.output.quantization}


def test_training_rounds_as_the_device_does(graph):
    """On the first layers, before the odd tie that falls the other way has spread."""
    graph = graph.ending_at(graph.nodes[2].output)
    module = GraphModule(graph, calibrate(graph, INPUTS))
    model = to_int8(graph, module.ranges)
    device = oracle(model)((IMAGES[0] ^ 128).view(np.int8))

    def misses(module):
        steps = module(INPUTS[:1]).detach().permute(0, 2, 3, 1) / model.output.scale + model.output.zero_point
        return np.mean(steps.round().numpy() != device)

    assert misses(module) < 0.05 < 0.1 < misses(GraphModule(graph))


def test_qat_reaches_every_weight_and_its_changes_ship(graph):
    module = GraphModule(graph, calibrate(graph, INPUTS))
    module(INPUTS).square().mean().backward()
    assert all(parameter.grad.any() for parameter in module.parameters())
    torch.optim.SGD(module.parameters(), lr=0.01).step()
    assert torch.equal(GraphModule(module.trained_graph(), module.ranges)(INPUTS), module(INPUTS))


def test_channel_with_dead_weights_keeps_its_bias():
    graph = chain(
        conv(floats("in", 64, 64, 3), floats("out", 64, 64, 2), filters(2, 1, 1, 3) * 1e-12, bias=2)
    )
    model = to_int8(graph, calibrate(graph, INPUTS))
    stored = oracle(model)(IMAGES[0].view(np.int8)).astype(int)
    np.testing.assert_allclose(model.output.scale * (stored - model.output.zero_point), 2, atol=0.01)


def test_one_odd_image_does_not_widen_a_range():
    graph = chain(conv(floats("in", 1, 1, 1), floats("out", 1, 1, 1), np.ones((1, 1, 1, 1)), bias=0))
    images = torch.tensor([0.1] * 63 + [1.0]).view(-1, 1, 1, 1)
    assert calibrate(graph, images)[graph.output].scales[0] == pytest.approx(0.1 / 255)
