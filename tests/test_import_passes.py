"""Passes for what converters leave, and the folding of a model's pixel scaling."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from graphs import noise, small_unet
from torch import nn
from torch_nets import images, settled, unit

from tinyseg.errors import TinysegError
from tinyseg.graph import Graph, Node, Tensor, constant
from tinyseg.graph.layout import to_nhwc
from tinyseg.graph.load import load_int8
from tinyseg.graph.lower import lower_operators
from tinyseg.graph.normalization import fold_pixels
from tinyseg.graph.oracle import litert_interpreter, oracle
from tinyseg.graph.pixels import scale_pixels
from tinyseg.graph.supported import check_float
from tinyseg.graph.tflite import serialize_tflite
from tinyseg.importers.pytorch import trace_module
from tinyseg.quantize.calibrate import calibrate
from tinyseg.quantize.integers import to_int8

INPUTS = images(8, 12)
PIXELS = np.uint8(np.rint(INPUTS.permute(0, 2, 3, 1).numpy() * 255))
NCHW, NHWC = (0, 3, 1, 2), (0, 2, 3, 1)


class WithImage(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.head = unit(3, 4), nn.Conv2d(7, 2, 3, padding=1)

    def forward(self, image):
        return self.head(torch.cat([self.stem(image), image], 1))


STEMS = {
    "same": lambda: unit(3, 4),
    "strided": lambda: unit(3, 4, 3, 2),
    "depthwise": lambda: unit(3, 3, groups=3),
    "image read twice": WithImage,
}


def layer(op, inputs, shape, **options):
    output = replace(inputs[0], name=op, shape=shape)
    return Node(
        op, tuple(t if isinstance(t, Tensor) else constant("c", t) for t in inputs), (output,), options
    )


def transpose(source, order):
    return layer("TRANSPOSE", [source, np.int32(order)], tuple(source.shape[axis] for axis in order))


@pytest.mark.parametrize("pixels", ["signed", "raw-bgr", "imagenet", "imagenet-bgr"])
@pytest.mark.parametrize("stem", STEMS)
def test_pixel_scaling_folds_with_the_right_borders(stem, pixels):
    scaled = torch.from_numpy(scale_pixels(PIXELS, pixels)).permute(0, 3, 1, 2)
    net = settled(STEMS[stem], scaled)
    graph = fold_pixels(trace_module(net, scaled), pixels)
    wanted = net(scaled)[0].permute(1, 2, 0).detach().numpy()
    np.testing.assert_allclose(
        litert_interpreter(graph)(PIXELS[0] / np.float32(255))[0], wanted, atol=2e-3, rtol=1e-4
    )
    model = to_int8(graph, calibrate(graph, INPUTS))
    given = model.output.scale * (
        oracle(model)((PIXELS[0] ^ 128).view(np.int8))[0].astype(int) - model.output.zero_point
    )
    assert (model.input.scale, model.input.zero_point) == (pytest.approx(1 / 255), -128)
    assert np.abs(given - wanted)[0].mean() < 0.05 * wanted.std()


def test_work_done_in_nchw_loses_its_transposes():
    """With as many channels as rows and columns, so that no shape gives a mistake away."""
    source = Tensor("in", (1, 6, 6, 3), "float32")
    nodes = [transpose(source, NCHW)]
    planes = nodes[0].output
    nodes += [layer("MUL", [planes, np.float32([1, 2, 3]).reshape(3, 1, 1)], planes.shape)]
    nodes += [layer("CONCATENATION", [planes, nodes[-1].output], (1, 6, 6, 6), axis=1)]
    nodes += [layer("MEAN", [nodes[-1].output, np.int32([2, -1])], (1, 6), keep_dims=False)]
    nodes += [layer("RESHAPE", [nodes[-1].output, np.int32([1, 6, 1, 1])], (1, 6, 1, 1))]
    nodes += [layer("SUB", [nodes[2].output, nodes[-1].output], (1, 6, 6, 6))]
    nodes += [layer("MAXIMUM", [nodes[-1].output, np.float32([-0.2])], (1, 6, 6, 6))]
    nodes += [
        layer("SLICE", [nodes[-1].output, np.int32([0, 1, 2, 0]), np.int32([1, 5, 4, 6])], (1, 5, 4, 6))
    ]
    nodes += [transpose(nodes[-1].output, NHWC)]
    graph = Graph(tuple(nodes), source, nodes[-1].output)
    tidy = lower_operators(to_nhwc(graph))
    check_float(tidy)
    sample = np.random.default_rng(0).normal(size=source.shape).astype(np.float32)
    np.testing.assert_allclose(litert_interpreter(tidy)(sample), litert_interpreter(graph)(sample), atol=1e-5)


def test_transpose_that_does_work_is_refused_by_name():
    swap = transpose(Tensor("in", (1, 6, 8, 3), "float32"), (0, 2, 1, 3))
    with pytest.raises(TinysegError, match="TRANSPOSE is not supported: keep the axes"):
        check_float(to_nhwc(Graph((swap,), swap.inputs[0], swap.output)))


def test_int8_file_in_nchw_keeps_its_bytes(tmp_path):
    inner = small_unet()
    first = replace(transpose(transpose(inner.input, NCHW).output, NHWC), outputs=(inner.input,))
    last = transpose(inner.output, NCHW)
    (tmp_path / "m.tflite").write_bytes(
        serialize_tflite(Graph((first, *inner.nodes, last), first.inputs[0], last.output))
    )
    graph = load_int8(tmp_path / "m.tflite")
    assert np.array_equal(oracle(graph)(noise(inner)), oracle(inner)(noise(inner)))
