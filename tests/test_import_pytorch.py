"""PyTorch modules to a Graph, and on to int8 in the oracle."""

import copy
import subprocess
import sys

import numpy as np
import pytest
import timm
import torch
from torch import nn
from torch.nn import functional as F
from torch_nets import LAYERS, Formula, SmallUNet, images, settled, then

from tinyseg.errors import GateError, TinysegError
from tinyseg.graph.check import check_int8
from tinyseg.graph.oracle import oracle
from tinyseg.importers import load_model
from tinyseg.importers.pytorch import import_module, trace_module
from tinyseg.quantize.calibrate import calibrate
from tinyseg.quantize.integers import to_int8
from tinyseg.quantize.module import GraphModule
from tinyseg.quantize.prepare import prepare


def check_through_int8(net, inputs, tolerance):
    """The tolerance is the error's root mean square, as a share of the output's deviation."""
    graph = import_module(net, inputs[:1])
    with torch.no_grad():
        wanted = GraphModule(graph)(inputs)
        torch.testing.assert_close(wanted, net(inputs).view_as(wanted), atol=2e-3, rtol=1e-3)
    model = to_int8(*prepare(graph, inputs))
    check_int8(model)
    stored = oracle(model)((inputs[0].permute(1, 2, 0) * 255 - 128).round().numpy().astype(np.int8))
    given = model.output.scale * (stored[0].astype(int) - model.output.zero_point)
    assert np.sqrt(np.mean((given - wanted[0].permute(1, 2, 0).numpy()) ** 2)) < tolerance * wanted.std()
    return graph


@pytest.mark.filterwarnings("ignore:Using padding")
@pytest.mark.parametrize("name", LAYERS)
def test_layer_matches_in_float_and_int8(name):
    check_through_int8(settled(LAYERS[name], images(10, 14)), images(10, 14), 0.08)


@pytest.mark.parametrize(
    "name", ["mobilenetv2_035", "tf_mobilenetv3_small_075", "efficientnet_lite0", "resnet10t"]
)
def test_encoder_folds_and_keeps_its_names(name):
    def build():
        return Formula(
            lambda x, net: net(x)[0], timm.create_model(name, features_only=True, out_indices=[2], in_chans=8)
        )

    net = settled(build, images(32, 48)).to(memory_format=torch.channels_last)
    graph = check_through_int8(net, images(32, 48), 0.5)
    modules = dict(net.named_modules())
    assert all(isinstance(modules[node.name], nn.Conv2d) for node in graph.nodes if "CONV" in node.op)
    assert not {"RELU", "RELU6"} & {node.op for node in graph.nodes}
    assert len({node.name for node in graph.nodes}) == len(graph.nodes)


def test_hard_sigmoid_is_a_fused_activation_and_a_change_of_scale():
    graph = trace_module(settled(SmallUNet, images(16, 16)), images(16, 16))
    model = to_int8(graph, calibrate(graph, images(16, 16)))
    gate = next(node for node in model.nodes if node.name == "gate.2")
    (division,) = model.consumers[gate.output]
    image = np.zeros(model.input.shape, np.int8)
    assert gate.activation == "RELU6"
    assert np.array_equal(*(oracle(model.ending_at(node.output))(image) for node in (gate, division)))


def test_tracing_leaves_the_module_as_it_was():
    net = SmallUNet().double().train()
    net.stem.eval()
    before = copy.deepcopy(net)
    with torch.inference_mode(), torch.autocast("cpu"):
        import_module(net, images(16, 16))
    assert [module.training for module in net.modules()] == [module.training for module in before.modules()]
    torch.testing.assert_close(net.state_dict(), before.state_dict(), atol=0, rtol=0)


def test_unsupported_layers_are_listed_together_with_replacements():
    net = then(nn.GELU, lambda: nn.LayerNorm(8), lambda: nn.ReflectionPad2d(1), nn.GELU)()
    with pytest.raises(TinysegError) as refusal:
        trace_module(net, images(8, 8))
    for words in ("use Hardswish", "batch norm", "pad with zeros", "`layers.0.0/gelu`, `layers.0.3/gelu`"):
        assert words in str(refusal.value)


def test_output_is_chosen_and_the_rest_cut_away():
    net = Formula(lambda x: {"out": x[:, :2], "aux": x[:, :3], "odd": F.gelu(x)})
    assert [import_module(net, images(8, 8), each).output.shape[3] for each in (None, "aux", "1")] == [
        2,
        3,
        3,
    ]
    with pytest.raises(TinysegError, match="out, aux, odd"):
        trace_module(net, images(8, 8), "mask")


def test_write_into_a_view_is_caught_by_the_comparison():
    def overwrite(x):
        x[:, :4].relu_()
        return x

    with pytest.raises(GateError, match="differs from its source"):
        import_module(Formula(overwrite), images(8, 8))


def test_branch_on_the_image_is_refused():
    with pytest.raises(TinysegError, match="depend on the image"):
        trace_module(Formula(lambda x: x if x.mean() > 0 else -x), images(8, 8))


def test_import_and_quantisation_load_no_converter():
    program = (
        "import sys, tinyseg.importers.pytorch, tinyseg.quantize.calibrate, tinyseg.quantize.integers;"
        "sys.exit(bool({'onnx', 'onnxruntime', 'tensorflow'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_exported_program_with_open_sizes(tmp_path):
    net, sides = settled(SmallUNet, images(16, 16)), {2: torch.export.Dim.AUTO, 3: torch.export.Dim.AUTO}
    program = torch.export.export(net, (images(16, 24)[:1],), dynamic_shapes=[sides])
    torch.export.save(program, tmp_path / "net.pt2")
    assert load_model(tmp_path / "net.pt2", (32, 48)).graph.output.shape == (1, 32, 48, 3)
    with pytest.raises(TinysegError, match="Give --size"):
        load_model(tmp_path / "net.pt2")


def test_factory_takes_a_checkpoint_and_runs_no_pickled_code(tmp_path):
    net = settled(SmallUNet, images(16, 16))
    torch.save({"state_dict": nn.DataParallel(net).state_dict(), "epoch": 3}, tmp_path / "weights.pt")
    graph = load_model("torch_nets:SmallUNet", (16, 16), weights=tmp_path / "weights.pt").graph
    torch.testing.assert_close(GraphModule(graph)(images(16, 16)), net(images(16, 16)), atol=1e-3, rtol=0)
    torch.save(net, tmp_path / "whole.pt")
    torch.save(SmallUNet(5).state_dict(), tmp_path / "other.pt")
    for source, weights, words in (
        ("torch_nets:SmallUNet", "whole.pt", "not a plain state dict"),
        ("torch_nets:SmallUNet", "other.pt", "weights of another network"),
        ("torch_nets:Missing", "weights.pt", "Cannot build"),
        (tmp_path / "weights.pt", None, "holds weights, and not the network"),
    ):
        with pytest.raises(TinysegError, match=words):
            load_model(source, (16, 16), weights=weights and tmp_path / weights)


def test_size_that_the_module_cannot_take_is_a_message():
    with pytest.raises(TinysegError, match="cannot run on one image of 18x18x3"):
        load_model(SmallUNet(), (18, 18))
