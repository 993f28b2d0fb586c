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
from torch_nets import Formula, SmallUNet, settled, unit

from tinyseg.errors import GateError, TinysegError
from tinyseg.graph.check import check_int8
from tinyseg.graph.oracle import oracle
from tinyseg.importers.pytorch import import_module, trace_module
from tinyseg.quantize.calibrate import calibrate
from tinyseg.quantize.integers import to_int8
from tinyseg.quantize.module import GraphModule
from tinyseg.quantize.prepare import prepare


def images(height, width):
    return torch.randint(256, (4, 3, height, width), generator=torch.Generator().manual_seed(0)) / 255


def then(*layers):
    return lambda: Formula(lambda x, rest: rest(x), nn.Sequential(*(layer() for layer in layers)))


def formula(function, *layers):
    return lambda: Formula(function, *(layer() for layer in layers))


def up(*arguments, **options):
    return then(lambda: nn.ConvTranspose2d(8, 4, *arguments, **options), lambda: nn.BatchNorm2d(4), nn.ReLU)


def spatial_gate(x, conv):
    return x * conv(torch.cat([x.mean(1, keepdim=True), x.amax(1, keepdim=True)], 1)).sigmoid()


def eca(shape):
    return lambda x, conv: (
        x * conv(x.mean((2, 3)).view(len(x), *shape)).sigmoid().view(-1, 8, 1, 1).expand_as(x)
    )


def gelan(x, first, second):
    parts = list(x.chunk(2, 1))
    return second(torch.cat([*parts, first(parts[1])], 1))


LAYERS = {
    "strided": then(lambda: unit(8, 8, 3, 2), lambda: unit(8, 16, 1, 2), lambda: unit(16, 16, 5, 2, 16)),
    "dilated": then(lambda: unit(8, 8, dilation=2), lambda: unit(8, 16, groups=8, dilation=3)),
    "grouped": then(lambda: unit(8, 8, groups=2), lambda: nn.Conv2d(8, 4, (2, 3), padding="same")),
    "ghost": formula(lambda x, cheap: torch.cat([x, cheap(x)], 1)[:, :13], lambda: unit(8, 8, groups=8)),
    "gelan": formula(gelan, lambda: unit(4, 4, activation=nn.SiLU), lambda: unit(12, 8, 1)),
    "max pools": then(lambda: nn.MaxPool2d(3, 2, 1), lambda: nn.MaxPool2d(2, ceil_mode=True)),
    "average pools": then(
        lambda: nn.AvgPool2d(3, 1, 1), lambda: nn.AvgPool2d(3, 1, 1, count_include_pad=False)
    ),
    "adaptive pools": formula(lambda x: F.adaptive_avg_pool2d(x, 2) + F.adaptive_max_pool2d(x, 1)),
    "linear gate": formula(
        lambda x, fc: x * F.hardsigmoid(fc(F.adaptive_avg_pool2d(x, 1).flatten(1)))[..., None, None],
        lambda: nn.Linear(8, 8),
    ),
    "linear over pixels": formula(
        lambda x, fc: fc(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2), lambda: nn.Linear(8, 5)
    ),
    "eca 1d": formula(eca((1, 8)), lambda: nn.Conv1d(1, 1, 3, padding=1, bias=False)),
    "eca 2d": formula(eca((1, 1, 8)), lambda: nn.Conv2d(1, 1, (1, 3), padding=(0, 1))),
    "spatial gate": formula(spatial_gate, lambda: nn.Conv2d(2, 1, 7, padding=3)),
    "maxima": formula(lambda x: x * x.amax((2, 3), keepdim=True).sigmoid() + x.max(1, keepdim=True)[0]),
    "nearest": formula(
        lambda x: F.interpolate(F.interpolate(x, (17, 23)), scale_factor=2, mode="nearest-exact")
    ),
    "bilinear": formula(lambda x: F.interpolate(x, (17, 23), mode="bilinear")),
    "aligned corners": then(lambda: nn.UpsamplingBilinear2d(scale_factor=2)),
    "transposed 2": up(2, 2),
    "transposed 3": up(3, 2, 1, 1),
    "transposed 4": up(4, 2, 1, groups=2),
    "pixel shuffle": then(lambda: nn.PixelShuffle(2)),
    "norm after activation": then(
        nn.ReLU, lambda: nn.BatchNorm2d(8), lambda: unit(8, 8), lambda: nn.BatchNorm2d(8)
    ),
    "activations": then(nn.LeakyReLU, lambda: nn.PReLU(8), nn.Hardswish, nn.ReLU6, nn.Tanh, nn.Hardtanh),
    "constants": formula(
        lambda x: (1 - x / 3) * torch.arange(8.0).view(8, 1, 1) - x + torch.linspace(0, 1, 14)
    ),
    "sigmoid beside logits": formula(lambda x: torch.cat([x.sigmoid(), x, x], 1)),
    "softmax": formula(lambda x: x.softmax(1)),
    "one squeezed channel": formula(lambda x: x[:, 0]),
    "pad and stride": formula(lambda x: F.pad(x, (1, 2, -1, 0))[..., ::2, 1::2]),
    "twelve branches": formula(lambda x: torch.cat([x[:, at % 8, None] for at in range(12)], 1)),
}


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
    net = then(nn.GELU, lambda: nn.GroupNorm(2, 8), lambda: nn.ReflectionPad2d(1), nn.GELU)()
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
