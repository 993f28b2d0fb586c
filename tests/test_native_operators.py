"""Every operator and mode of the native runtime, on every core, against the oracle."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from graphs import GraphBuilder, spanning
from native_checks import EACH_KIND, HOSTS, check, check_together, emulated, one_layer

from benchmarks.random_graphs import random_graph
from tinyseg.board import CORES
from tinyseg.errors import TinysegError
from tinyseg.graph import Node, Quantization, constant
from tinyseg.graph.check import check_int8
from tinyseg.graph.mask import count_classes
from tinyseg.graph.ops import OPERATORS
from tinyseg.plan import flash
from tinyseg.plan.costs import prices
from tinyseg.plan.native_sizes import CODE_BYTES

MODES = ("half_pixel", "align_corners", "asymmetric")
SMALL, WIDE = (7, 9, 5), (5, 27, 6)
FINE = Quantization.per_tensor(2**-17, 3)
"""So fine an output range that requantising has to shift left."""


def other(net, x):
    return net.depthwise(x)


def with_dead_filters(net, x):
    """Only the first and the fourth of six channels are read, through a table and a depthwise layer."""
    y = net.depthwise(net.hard_swish(net.conv(x, 6, 1)))
    net.draw_weights = lambda shape: GraphBuilder.draw_weights(net, shape) * np.int8([1, 0, 0, 1, 0, 0])
    return net.conv(y, 5)


def with_largest_weights(net, x, kernel):
    net.draw_weights = lambda shape: np.full(shape, -128, np.int8)
    return net.conv(x, 4, kernel)


def conv(*arguments, **options):
    return lambda net, x: net.conv(x, *arguments, **options)


def layer(method, *arguments, **options):
    return lambda net, x: getattr(net, method)(x, *arguments, **options)


LAYERS = {
    "conv, Winograd on two lanes": ((5, 8, 6), conv(6)),
    "conv, Winograd on three lanes": ((5, 17, 7), conv(7)),
    "conv, rectified Winograd on two lanes": ((5, 7, 12), conv(4, activation="RELU")),
    "conv, rectified Winograd in chunks": ((4, 72, 24), conv(4, activation="RELU")),
    "conv, strided": (SMALL, conv(9, 3, 2, activation="RELU6")),
    "conv, dilated": (SMALL, conv(4, dilation=(2, 3))),
    "conv, grouped": (WIDE, conv(9, groups=3)),
    "conv, valid 5x2": (SMALL, conv(3, (5, 2), padding="VALID", bias=False)),
    "conv, grey stem": ((9, 11, 1), conv(8, 3, 2, activation="RELU")),
    "conv, grey 5x5": ((9, 11, 1), conv(3, 5)),
    "conv, 1x1 on two lanes": ((3, 8, 16), conv(13, 1, activation="RELU")),
    "conv, 1x1 on three lanes": ((3, 9, 33), conv(2, 1, activation="RELU_N1_TO_1")),
    **{
        f"conv, {channels} channels in, {width} wide": (
            (3, width, channels),
            conv(outputs, activation="RELU"),
        )
        for channels, outputs, width in (
            (2, 9, 19),
            (3, 6, 22),
            (4, 7, 9),
            (16, 5, 1),
            (17, 7, 3),
            (32, 6, 2),
            (37, 9, 5),
        )
    },
    "conv, one channel": (WIDE, conv(1, 1)),
    "conv, deep, in blocks": ((2, 4, 300), conv(34, 1)),
    "conv, sums beyond 24 bits": ((3, 6, 64), lambda net, x: with_largest_weights(net, x, 3)),
    "conv, weights that cannot mix": (SMALL, lambda net, x: with_largest_weights(net, x, 1)),
    "conv, shifting left": (SMALL, conv(4, 1, quantization=FINE)),
    "conv, unread channels": (SMALL, with_dead_filters),
    "conv of a padding": (
        SMALL,
        lambda net, x: net.conv(net.pad(x, [(0, 0), (0, 1), (2, 1), (0, 0)]), 4, 3, 2, padding="VALID"),
    ),
    "conv of a concatenation": (SMALL, lambda net, x: net.conv(net.concat([x, net.conv(x, 2), x]), 4)),
    **{
        f"depthwise {size}x{size}, stride {stride}, {width} wide": (
            (4, width, 3),
            layer("depthwise", size, stride, activation="RELU" if width % 2 else "NONE"),
        )
        for size in (3, 5)
        for stride in (1, 2)
        for width in (1, 2, 5, 8, 12, 23, 30)
    },
    **{
        f"depthwise {kernel}, stride {stride}, {activation}": (
            (4, 9, 13),
            layer("depthwise", kernel, stride, activation=activation),
        )
        for kernel, stride in ((3, 1), (3, 2), (3, 3), ((3, 5), 1), ((3, 7), 2))
        for activation in ("NONE", "RELU")
    },
    "depthwise 5x5, valid": (WIDE, layer("depthwise", 5, padding="VALID")),
    "depthwise 5x5, dilated": (WIDE, layer("depthwise", 5, dilation=2)),
    "depthwise 5x5, many channels": ((2, 13, 260), layer("depthwise", 5)),
    "depthwise 3x3, many channels": ((2, 13, 260), layer("depthwise", 3, 2)),
    "depthwise, dilated": (WIDE, layer("depthwise", dilation=4, activation="RELU6")),
    "depthwise 7x4, stride 3": (WIDE, layer("depthwise", (7, 4), 3)),
    "depthwise, multiplier": (SMALL, layer("depthwise", multiplier=3)),
    "depthwise, shifting left": (SMALL, layer("depthwise", quantization=FINE)),
    **{
        f"transposed conv {kernel}, stride {stride}, {padding}": (
            (4, 5, 5),
            layer("transpose_conv", 3, kernel, stride, padding=padding, activation="RELU"),
        )
        for kernel, stride in ((2, 2), (3, 2), (4, 2), (3, 1), (2, 3))
        for padding in ("SAME", "VALID")
    },
    "fully connected": (SMALL, lambda net, x: net.fully_connected(net.reshape(x, (1, x.size)), 14)),
    "fully connected, by pixel": (SMALL, layer("fully_connected", 7, keep_dims=True, activation="RELU")),
    **{
        f"{pool} {kernel}, stride {stride}, {padding}": (
            (7, 9, 19),
            layer(pool, kernel, stride, padding=padding),
        )
        for pool in ("max_pool", "average_pool")
        for kernel, stride, padding in ((2, 2, "SAME"), (3, 2, "SAME"), (3, 1, "VALID"), ((7, 9), 1, "VALID"))
    },
    **{
        f"{reduction} over {axes}": ((7, 9, 13), layer(reduction, axes))
        for reduction in ("mean", "reduce_max")
        for axes in ((1, 2), (1,), (2,), (3,), (1, 2, 3))
    },
    "mean of a long row": ((2, 300, 3), layer("mean", keep_dims=False)),
    **{
        f"{resize} to {size}, {mode}": ((4, 5, 11), layer(resize, size, mode))
        for resize in ("resize_bilinear", "resize_nearest")
        for size in ((8, 10), (13, 17), (16, 40), (7, 11), (2, 3))
        for mode in MODES
    },
    "bilinear, halving": ((4, 8, 4), layer("resize_bilinear", (2, 4))),
    "bilinear, to a hundredth": ((2, 299, 9), layer("resize_bilinear", (1, 3))),
    "bilinear, from one pixel": ((1, 1, 4), layer("resize_bilinear", (3, 4))),
    **{
        f"concatenation on axis {axis}": (
            SMALL,
            lambda net, x, axis=axis: net.concat([x, other(net, x)], axis),
        )
        for axis in (1, 2, 3)
    },
    **{
        f"split on axis {axis}": (
            (6, 6, 6),
            lambda net, x, axis=axis: net.concat(net.split(x, 3, axis)[::-1], axis),
        )
        for axis in (1, 2, 3)
    },
    "split, unequal": (SMALL, lambda net, x: net.split_v(x, (2, 3))[1]),
    "slice": (SMALL, layer("slice", (0, 1, 2, 1), (1, 4, -1, 3))),
    "strided slice": (SMALL, layer("strided_slice", np.s_[:, ::-1, 1::2, ::2])),
    "pad": (SMALL, layer("pad", [(0, 0), (1, 2), (2, 0), (1, 1)])),
    "pad with a value": (SMALL, layer("pad", [(0, 0), (0, 1), (1, 3), (0, 0)], 77)),
    "reshape": (SMALL, layer("reshape", (1, 15, 3, 7))),
    "depth to space": ((3, 4, 18), layer("depth_to_space", 3)),
    **{
        f"{op} {name}": (WIDE, lambda net, x, op=op, operand=operand: getattr(net, op)(x, operand(net, x)))
        for op in ("add", "sub", "mul")
        for name, operand in {
            "a tensor": other,
            "a value for each channel": lambda net, x: net.mean(x),
            "a value for each pixel": lambda net, x: net.mean(x, (3,)),
            "a constant row": lambda net, x: net.constant(x.shape[2:]),
            "a constant": lambda net, x: net.constant((1,)),
        }.items()
    },
    "add, rectified": (WIDE, lambda net, x: net.add(x, other(net, x), "RELU6", spanning(-8, 8))),
    "add, with no linear form": (WIDE, lambda net, x: net.add(x, other(net, x), quantization=FINE)),
    "mul, shifting left": (WIDE, lambda net, x: net.mul(x, other(net, x), quantization=FINE)),
    **{
        name: (WIDE, lambda net, x, name=name: getattr(net, name)(net.conv(x, 7, 1)))
        for name in (
            "relu",
            "relu6",
            "leaky_relu",
            "prelu",
            "hard_swish",
            "hard_sigmoid",
            "logistic",
            "tanh",
            "softmax",
        )
    },
    "requantisation": (WIDE, layer("quantize", spanning(-0.3, 0.8))),
}

# The logits' size, the mask's, and how one becomes the other.
MASKS = {
    "4x, 11 classes": ((13, 15, 11), (52, 60), "resize_bilinear", "half_pixel"),
    "2x, one channel": ((6, 9, 1), (12, 18), "resize_bilinear", "half_pixel"),
    "8x, 2 classes": ((4, 5, 2), (32, 40), "resize_bilinear", "asymmetric"),
    "uneven, 5 classes": ((5, 7, 5), (17, 23), "resize_bilinear", "align_corners"),
    "uneven, one channel": ((5, 7, 1), (15, 19), "resize_bilinear", "half_pixel"),
    "nearest, 2 classes": ((5, 7, 2), (15, 21), "resize_nearest", "half_pixel"),
    "no resize, one channel": ((9, 7, 1), None, None, None),
}


@cache
def operator_graphs():
    return {name: one_layer(*row) for name, row in LAYERS.items()}


@pytest.fixture
def every_larger_form(monkeypatch):
    """Small layers never pay for Winograd's flash, and a pixel table for a flat input would leave none."""
    monkeypatch.setattr(flash, "is_bargain", lambda instructions, size: True)
    monkeypatch.setattr(flash, "_PIXEL_TABLE_BYTES_A_CHANNEL", 0)


def test_the_table_has_every_operator():
    assert {node.op for graph in operator_graphs().values() for node in graph.nodes} == set(OPERATORS) - {
        "ARG_MAX",
        "RSQRT",  # In test_group_norm.py.
    }


@pytest.mark.usefixtures("every_larger_form")
@pytest.mark.parametrize("target", [*HOSTS, *emulated(*CORES)])
def test_operators(target):
    budget, _ = check_together(operator_graphs(), target)
    linked, job = budget.plan.linked, budget.job
    unused = CODE_BYTES.keys() - {function.name for function in linked.functions}
    for_masks = {name for name in CODE_BYTES if "argmax" in name or "mask" in name}
    for_bytes = {name for name in CODE_BYTES if "bytes" in name}
    if job.kernels == "helium":
        assert not unused & for_bytes
    else:
        assert unused == for_masks | for_bytes
    assert {event for entry in linked.entries for event in entry.tally.counts} <= prices(job.core.name).keys()


@pytest.mark.usefixtures("every_larger_form")
@pytest.mark.parametrize("target", [*HOSTS, *emulated("cortex-m4", "cortex-m55")])
def test_random_graphs(target):
    check_together(random_graphs(), target)


@cache
def random_graphs():
    return {f"seed {seed}": random_graph(seed) for seed in range(24)}


@pytest.mark.parametrize("target", EACH_KIND)
@pytest.mark.parametrize("name", MASKS)
def test_fused_masks(name, target):
    (height, width, channels), size, resize, mode = MASKS[name]
    net = GraphBuilder((height, width, 6), seed=2)
    # A coarse range makes ties between classes common, and an offset one puts values on both sides of 0.
    logits = net.conv(net.input, channels, quantization=Quantization.per_tensor(0.5, -2))
    graph = net.graph(getattr(net, resize)(logits, size, mode) if resize else logits)
    _, result = check(graph, target, "mask")
    assert len(np.unique(result.output)) == count_classes(graph.output)


@pytest.mark.parametrize("target", EACH_KIND)
def test_arg_max(target):
    _, result = check(one_layer(SMALL, lambda net, x: net.arg_max(x)), target)
    assert len(np.unique(result.output)) == SMALL[2]


def last_changed(graph, **changes):
    nodes = (*graph.nodes[:-1], replace(graph.nodes[-1], **changes))
    return replace(graph, nodes=nodes, output=nodes[-1].output)


def with_ranges_apart(graph):
    return last_changed(graph, outputs=(replace(graph.output, quantization=FINE),))


def with_option(**options):
    return lambda graph: last_changed(graph, options={**graph.nodes[-1].options, **options})


def with_weights(change):
    def spoil(graph):
        source, weights, bias = graph.nodes[-1].inputs
        return last_changed(graph, inputs=(source, change(weights), bias))

    return spoil


def after_arg_max(graph):
    output = replace(graph.output, name="late")
    shape = constant("shape", np.array(output.shape, np.int32))
    return replace(
        graph, nodes=(*graph.nodes, Node("RESHAPE", (graph.output, shape), (output,))), output=output
    )


@pytest.mark.parametrize(
    ("make", "spoil", "message"),
    [
        (
            layer("tanh"),
            lambda graph: last_changed(graph, op="GELU"),
            r"`tanh_0` \(GELU\) is not a supported",
        ),
        (conv(4), with_option(fused_activation_function="TANH"), r"`conv_2d_0` \(CONV_2D\) has a fused TANH"),
        (conv(4), with_weights(lambda weights: replace(weights, data=None)), "computes its weights"),
        (conv(4), with_weights(lambda weights: replace(weights, quantization=FINE)), "a zero point of 0"),
        (layer("relu6"), with_ranges_apart, r"\(RELU6\) needs one range"),
        (lambda net, x: net.concat([x, x]), with_ranges_apart, r"\(CONCATENATION\) needs one range"),
        (layer("resize_bilinear", (9, 9)), with_option(align_corners=True), "only one of align_corners"),
        (layer("strided_slice", np.s_[:, :, :, :]), with_option(ellipsis_mask=1), "uses an ellipsis"),
        (layer("arg_max"), after_arg_max, r"\(ARG_MAX\) must be the last layer"),
    ],
)
def test_refusals_name_the_layer_and_the_rule(make, spoil, message):
    graph = one_layer(SMALL, make)
    check_int8(graph)
    with pytest.raises(TinysegError, match=message):
        check_int8(spoil(graph))
