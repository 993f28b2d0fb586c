"""Writes int8 segmentation networks of several families, with seeded random weights.

    python -m benchmarks.networks FOLDER

FOLDER/tuning is for work on the planner and the kernels. FOLDER/held-out is only for measuring, to show
whether a gain carries over to networks that nobody tuned for. FOLDER/students is only for checking the cost
model. They all measure cost, not accuracy.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from benchmarks.builder import GraphBuilder, Range
from benchmarks.common import folder_parser
from tinyseg.graph import Graph, Tensor
from tinyseg.graph.ops import count_macs
from tinyseg.graph.tflite import serialize_tflite

Net = GraphBuilder

# The later blocks of MobileNetV3-small: inner channels, outputs and stride.
_SWISH_BLOCKS = (
    *((96, 40, 2), (240, 40, 1), (240, 40, 1), (120, 48, 1), (144, 48, 1)),
    *((288, 96, 2), (576, 96, 1), (576, 96, 1)),
)


def _size(x: Tensor) -> tuple[int, int]:
    return x.shape[1], x.shape[2]


def _separable(net: Net, x: Tensor, channels: int, stride: int = 1, quantization: Range = None) -> Tensor:
    x = net.depthwise(x, 3, stride, activation="RELU")
    return net.conv(x, channels, 1, activation="RELU", quantization=quantization)


def _excite(net: Net, x: Tensor, hard: bool = False) -> Tensor:
    squeezed = net.conv(net.mean(x), max(x.shape[3] // 4, 4), 1, activation="RELU")
    gate = net.conv(squeezed, x.shape[3], 1)
    return net.mul(x, net.hard_sigmoid(gate) if hard else net.logistic(gate))


def _inverted_residual(
    net: Net,
    x: Tensor,
    wide: int,
    channels: int,
    stride: int = 1,
    kernel: int = 3,
    swish: bool = False,
    hard: bool = False,
) -> Tensor:
    """With `swish`, MobileNetV3's form: hard swish, and squeeze-and-excite, whose sigmoid may be `hard`."""
    if swish:
        y = net.hard_swish(net.conv(x, wide, 1))
        y = _excite(net, net.hard_swish(net.depthwise(y, kernel, stride)), hard)
    else:
        y = net.depthwise(net.conv(x, wide, 1, activation="RELU6"), kernel, stride, activation="RELU6")
    y = net.conv(y, channels, 1)
    return net.add(x, y) if y.shape == x.shape else y


def _residual(net: Net, x: Tensor, channels: int, stride: int = 1) -> Tensor:
    y = net.conv(net.conv(x, channels, 3, stride, activation="RELU"), channels)
    return net.add(x if x.shape == y.shape else net.conv(x, channels, 1, stride), y, "RELU")


def _finish(net: Net, x: Tensor, classes: int, mode: str = "half_pixel") -> Graph:
    logits = net.conv(x, classes, 1)
    size = _size(net.input)
    return net.graph(logits if _size(logits) == size else net.resize_bilinear(logits, size, mode))


def mobilenet_v3_lraspp(net: Net) -> Graph:
    x = net.hard_swish(net.conv(net.input, 16, 3, 2))
    x = net.conv(_excite(net, net.depthwise(x, 3, 2, activation="RELU")), 16, 1)
    low = _inverted_residual(net, _inverted_residual(net, x, 72, 24, 2), 88, 24)
    x = _inverted_residual(net, low, 96, 40, 2, 5, swish=True)
    for wide, channels in ((160, 40), (120, 48), (144, 48)):
        x = _inverted_residual(net, x, wide, channels, 1, 5, swish=True)
    gate = net.logistic(net.conv(net.mean(x), 64, 1))
    high = net.resize_bilinear(net.mul(net.conv(x, 64, 1, activation="RELU"), gate), _size(low))
    logits = net.add(net.conv(high, 4, 1), net.conv(low, 4, 1))
    return net.graph(net.resize_bilinear(logits, _size(net.input)))


def feature_pyramid(net: Net) -> Graph:
    x, levels = net.conv(net.input, 12, 3, 2, activation="RELU6"), []
    for channels in (16, 24, 40):
        x = _inverted_residual(net, x, 3 * x.shape[3], channels, 2)
        x = _inverted_residual(net, x, 3 * channels, channels)
        levels.append(x)
    pyramid = [net.conv(levels[-1], 32, 1)]
    for level in levels[-2::-1]:
        pyramid.append(net.add(net.resize_nearest(pyramid[-1], _size(level)), net.conv(level, 32, 1)))
    *coarse, merged = (net.conv(level, 16, activation="RELU") for level in pyramid)
    for head in coarse:
        merged = net.add(merged, net.resize_bilinear(head, _size(merged), "align_corners"))
    return _finish(net, merged, 5, "align_corners")


def linknet(net: Net) -> Graph:
    x = net.max_pool(net.conv(net.input, 16, 5, 2, activation="RELU"), 3, 2, padding="SAME")
    skips = [_residual(net, x, 16)]
    for channels in (32, 64):
        skips.append(_residual(net, skips[-1], channels, 2))
    x = skips.pop()
    for skip in reversed(skips):
        narrow = net.conv(x, x.shape[3] // 2, 1, activation="RELU")
        narrow = net.transpose_conv(narrow, narrow.shape[3], 3, activation="RELU")
        x = net.add(net.conv(narrow, skip.shape[3], 1, activation="RELU"), skip)
    x = net.conv(net.transpose_conv(x, 12, 4, activation="RELU"), 12, activation="RELU")
    return net.graph(net.transpose_conv(x, 2, 2))


def _ghost(net: Net, x: Tensor, channels: int, activation: str) -> Tensor:
    primary = net.conv(x, channels // 2, 1, activation=activation)
    cheap = net.depthwise(primary, activation=activation, quantization=primary.quantization)
    return net.concat([primary, cheap])


def _aggregate(net: Net, x: Tensor, channels: int, quantization: Range = None) -> Tensor:
    """GELAN's block: half the channels pass by, and every step of the other half is kept."""
    parts = list(net.split(net.conv(x, channels, 1, activation="RELU"), 2))
    for _ in range(2):
        shared = parts[0].quantization
        parts.append(net.conv(parts[-1], channels // 2, activation="RELU", quantization=shared))
    return net.conv(net.concat(parts), channels, 1, activation="RELU", quantization=quantization)


def ghost_gelan(net: Net) -> Graph:
    x, skips = net.conv(net.input, 12, 3, 2, activation="RELU"), []
    for channels in (24, 40, 64):
        skips.append(x)
        x = _ghost(net, net.depthwise(_ghost(net, x, channels, "RELU"), 3, 2), channels, "NONE")
        x = _aggregate(net, x, channels, skips[-1].quantization if channels == 64 else None)
    for skip, following in zip(skips[:0:-1], skips[-2::-1], strict=True):
        joined = net.concat([net.resize_nearest(x, _size(skip)), skip])
        x = _aggregate(net, joined, skip.shape[3], following.quantization)
    x = _ghost(net, net.concat([net.resize_nearest(x, _size(skips[0])), skips[0]]), 16, "RELU")
    return _finish(net, x, 3)


def _enet_bottleneck(net: Net, x: Tensor, dilation: int = 1, asymmetric: bool = False) -> Tensor:
    narrow = x.shape[3] // 4
    y = net.prelu(net.conv(x, narrow, 1))
    if asymmetric:
        y = net.conv(net.conv(y, narrow, (5, 1)), narrow, (1, 5))
    else:
        y = net.conv(y, narrow, dilation=dilation)
    return net.prelu(net.add(x, net.conv(net.prelu(y), x.shape[3], 1)))


def _enet_down(net: Net, x: Tensor, channels: int) -> Tensor:
    y = net.prelu(net.conv(x, channels // 4, 2, 2))
    y = net.conv(net.prelu(net.conv(y, channels // 4)), channels, 1)
    shortcut = net.pad(net.max_pool(x), [(0, 0), (0, 0), (0, 0), (0, channels - x.shape[3])])
    return net.prelu(net.add(shortcut, y))


def enet(net: Net) -> Graph:
    learned = net.conv(net.input, 13, 3, 2)
    x = net.prelu(net.concat([learned, net.max_pool(net.input)]))
    x = _enet_down(net, _enet_bottleneck(net, _enet_down(net, x, 32)), 64)
    for dilation, asymmetric in ((1, False), (2, False), (1, True), (4, False)):
        x = _enet_bottleneck(net, x, dilation, asymmetric)
    for channels in (32, 16):
        y = net.transpose_conv(net.prelu(net.conv(x, channels // 4, 1)), channels // 4, 3)
        y = net.conv(net.prelu(y), channels, 1)
        x = net.add(net.resize_nearest(net.conv(x, channels, 1), _size(y)), y, "RELU")
    return net.graph(net.transpose_conv(x, 4, 2))


def fast_scnn(net: Net) -> Graph:
    detail = _separable(net, _separable(net, net.conv(net.input, 16, 3, 2, activation="RELU"), 24, 2), 32, 2)
    x = detail
    for channels, stride in ((32, 2), (32, 1), (48, 2), (48, 1)):
        x = _inverted_residual(net, x, 4 * x.shape[3], channels, stride)
    pooled = [net.average_pool(x, window, padding="SAME") for window in (_size(x), 3, 2)]
    scales = [net.conv(each, 12, 1, activation="RELU", quantization=x.quantization) for each in pooled]
    x = net.conv(net.concat([x, *(net.resize_bilinear(each, _size(x)) for each in scales)]), 48, 1)
    x = net.depthwise(net.resize_bilinear(x, _size(detail)), dilation=4, activation="RELU")
    x = net.add(net.conv(x, 48, 1), net.conv(detail, 48, 1), "RELU")
    return _finish(net, _separable(net, _separable(net, x, 48), 48), 7)


def _unet(
    net: Net,
    x: Tensor,
    widths: Sequence[tuple[int, int]],
    layer: Callable[[Tensor, int, Range], Tensor],
    enlarge: Callable[[Tensor, tuple[int, int]], Tensor],
    quantization: Range = None,
) -> Tensor:
    """One level, with those below it. `widths` has each level's two channel counts."""
    (first, second), *deeper = widths
    if not deeper:
        return layer(layer(x, first, None), second, quantization)
    skip = layer(layer(x, first, None), second, None)
    below = _unet(net, net.max_pool(skip, padding="SAME"), deeper, layer, enlarge, skip.quantization)
    return layer(layer(net.concat([enlarge(below, _size(skip)), skip]), second, None), first, quantization)


def pruned_unet(net: Net) -> Graph:
    def layer(x: Tensor, channels: int, quantization: Range) -> Tensor:
        return net.conv(x, channels, activation="RELU", quantization=quantization)

    x = _unet(net, net.input, ((5, 7), (11, 13), (19, 22), (37, 29)), layer, net.resize_bilinear)
    return net.graph(net.logistic(net.conv(x, 1, 1)))


def pruned_separable_unet(net: Net) -> Graph:
    def layer(x: Tensor, channels: int, quantization: Range) -> Tensor:
        return _separable(net, x, channels, quantization=quantization)

    stem = net.conv(net.input, 11, 3, 2, activation="RELU")
    return _finish(
        net, _unet(net, stem, ((14, 17), (27, 31), (45, 53), (77, 59)), layer, net.resize_nearest), 3
    )


def _pruned(net: Net, channels: float) -> int:
    """As pruning leaves it: any count, odd ones too."""
    return max(round(channels * net.random.uniform(0.7, 1.1)), 3)


def mobilenet_v3_small(net: Net, share: float = 0.5, classes: int = 11, smooth: bool = True) -> Graph:
    """With about a `share` of its inner channels left, under a decoder that adds its skips."""
    x = net.hard_swish(net.conv(net.input, 16, 3, 2))
    x, skips = net.conv(_excite(net, net.depthwise(x, 3, 2, activation="RELU"), hard=True), 16, 1), []
    for wide, channels, stride in ((72, 24, 2), (88, 24, 1), *_SWISH_BLOCKS):
        skips += [x] * (stride - 1)
        swish = channels > 24
        x = _inverted_residual(
            net, x, _pruned(net, share * wide), channels, stride, 3 + 2 * swish, swish, True
        )
    for skip in reversed(skips):
        x = net.conv(x, skip.shape[3], 1, activation="RELU")
        x = net.add((net.resize_bilinear if smooth else net.resize_nearest)(x, _size(skip)), skip)
        x = _separable(net, x, _pruned(net, share * 2 * skip.shape[3]))
    return _finish(net, x, classes)


def narrow_mobilenet_v3(net: Net) -> Graph:
    return mobilenet_v3_small(net, 0.3, 2, smooth=False)


def _student(net: Net, block: Callable[[Net, Tensor, int], Tensor], classes: int) -> Graph:
    """A stem, three levels of blocks, and a decoder that joins its skips and stops at a quarter."""
    x, skips = net.conv(net.input, _pruned(net, 12), 3, 2, activation="RELU"), []
    for channels in (20, 36, 60):
        x = block(net, _separable(net, x, _pruned(net, channels), 2), _pruned(net, channels))
        skips.append(x)
    for skip in skips[-2::-1]:
        x = net.conv(x, skip.shape[3], 1, activation="RELU", quantization=skip.quantization)
        x = block(net, net.concat([net.resize_bilinear(x, _size(skip)), skip]), skip.shape[3])
    return _finish(net, x, classes)


def separable_student(net: Net) -> Graph:
    return _student(net, lambda net, x, channels: _separable(net, _separable(net, x, channels), channels), 2)


def inverted_student(net: Net) -> Graph:
    return _student(
        net, lambda net, x, _: _inverted_residual(net, x, _pruned(net, 3 * x.shape[3]), x.shape[3]), 3
    )


def ghost_student(net: Net) -> Graph:
    return _student(
        net, lambda net, x, channels: _ghost(net, _ghost(net, x, 2 * channels, "RELU"), channels, "NONE"), 5
    )


def rsu_student(net: Net) -> Graph:
    return _student(net, _nested_unet, 1)


def gelan_student(net: Net) -> Graph:
    return _student(net, lambda net, x, channels: _aggregate(net, x, channels + channels % 2), 7)


def _nested_unet(net: Net, x: Tensor, channels: int) -> Tensor:
    """U2-Net's RSU block, two levels deep."""
    x, middle = net.conv(x, channels, activation="RELU"), channels // 2
    upper = net.conv(x, middle, activation="RELU")
    alike = partial(net.conv, channels=middle, activation="RELU", quantization=upper.quantization)
    lower = alike(net.max_pool(upper, padding="SAME"))
    y = alike(net.concat([alike(lower, dilation=2), lower]))
    y = net.concat([net.resize_bilinear(y, _size(upper)), upper])
    return net.add(x, net.conv(y, channels, activation="RELU"))


GROUPS: dict[str, dict[Callable[[Net], Graph], tuple[int, int, int]]] = {
    "tuning": {
        mobilenet_v3_lraspp: (160, 160, 3),
        mobilenet_v3_small: (192, 256, 3),
        linknet: (128, 160, 1),
        pruned_unet: (97, 131, 1),
        fast_scnn: (180, 240, 3),
    },
    "held-out": {
        feature_pyramid: (120, 160, 3),
        ghost_gelan: (144, 144, 3),
        enet: (120, 160, 3),
        pruned_separable_unet: (150, 202, 1),
    },
    "students": {
        separable_student: (96, 128, 1),
        inverted_student: (128, 128, 3),
        narrow_mobilenet_v3: (128, 160, 1),
        ghost_student: (120, 168, 3),
        rsu_student: (112, 112, 3),
        gelan_student: (144, 192, 3),
    },
}


def write_networks(folder: Path) -> None:
    for group, networks in GROUPS.items():
        (folder / group).mkdir(parents=True, exist_ok=True)
        for build, shape in networks.items():
            graph = build(GraphBuilder(shape))
            path = folder / group / f"{build.__name__}_{shape[0]}x{shape[1]}.tflite"
            path.write_bytes(serialize_tflite(graph))
            print(f"{path}: {sum(map(count_macs, graph.nodes)) / 1e6:.1f} M MACs")


if __name__ == "__main__":
    write_networks(folder_parser(__doc__).parse_args().folder)
