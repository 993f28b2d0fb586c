"""Seeded random int8 graphs that between them use every operator, option and awkward range."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from benchmarks.builder import GraphBuilder, Range, spanning
from tinyseg.errors import TinysegError
from tinyseg.graph import Graph, Quantization, Tensor

ACTIVATIONS = ("NONE", "NONE", "NONE", "RELU", "RELU", "RELU6", "RELU_N1_TO_1")
CHANNELS = (1, 2, 3, 4, 5, 7, 8, 9, 12, 13, 16, 17, 20, 24, 33)
MOST_NODES = 25
MOST_VALUES = 24 * 24 * 20

T = TypeVar("T")
Pair = tuple[int, int]


def random_graph(seed: int) -> Graph:
    """An image of up to 24 x 24 goes through 5 to 25 nodes to an int8 output of four axes."""
    net = RandomBuilder(seed)
    wanted, x = net.between(5, MOST_NODES - 3), net.input
    for _ in range(200):
        if len(net.graph(x).nodes) >= wanted:
            break
        try:
            step = net.pick(STEPS)(net, x)
        except TinysegError:
            continue  # The oracle rejects some extreme ranges, such as a hard swish that magnifies 128 times.
        if (
            step
            and step.size <= MOST_VALUES
            and len(net.graph(step).nodes) <= MOST_NODES
            and net.is_lively(step)
        ):
            x = step
    return net.graph(x)


class RandomBuilder(GraphBuilder):
    """Draws the weights and ranges that converters rarely give, but may."""

    def __init__(self, seed: int) -> None:
        random = np.random.default_rng([seed, 1])
        hwc = (*random.integers(3, 25, 2).tolist(), int(random.choice((1, 1, 2, 3, 3, 4, 6, 8))))
        zero_point = random.choice((-128, -128, 0, random.integers(-128, 128)))
        super().__init__(hwc, seed, Quantization.per_tensor(2 ** random.uniform(-8, -3), zero_point))

    def pick(self, choices: Sequence[T]) -> T:
        return choices[self.random.integers(len(choices))]

    def between(self, low: int, high: int) -> int:
        return int(self.random.integers(low, high + 1))

    def chance(self, probability: float) -> bool:
        return bool(self.random.random() < probability)

    def pair(self, choices: Sequence[int]) -> Pair:
        first = self.pick(choices)
        return first, self.pick(choices) if self.chance(0.25) else first

    def is_lively(self, x: Tensor) -> bool:
        """Whether a mistake in an earlier layer would still show in this tensor."""
        counts = np.unique(self.sample(x), return_counts=True)[1]
        return x.size >= 12 and len(counts) >= min(16, x.size // 2) and counts.max() <= 0.75 * x.size

    def draw_weights(self, shape: tuple[int, ...]) -> np.ndarray:
        style = self.pick(("normal",) * 4 + ("uniform", "uniform", "extreme", "tiny"))
        values = {"uniform": range(-128, 128), "extreme": (-128, 127), "tiny": (-1, 0, 1)}.get(style)
        return self.random.choice(values, shape).astype(np.int8) if values else super().draw_weights(shape)

    def choose_scales(self, fitted: np.ndarray) -> np.ndarray:
        if self.chance(0.2):
            return np.median(fitted, keepdims=True)
        scales = super().choose_scales(fitted)
        if len(scales) > 2 and self.chance(0.3):
            # One channel is all bias, as when batch norm has killed it. Another saturates.
            dead, loud = self.random.choice(len(scales), 2, replace=False)
            scales[dead] *= 2.0 ** -self.between(4, 30)
            scales[loud] *= 2.0 ** self.between(0, 2)
        return scales

    def choose_range(self, fitted: Quantization) -> Quantization:
        scale, zero_point = fitted.scales[0], fitted.zero_points[0]
        if self.chance(0.3):
            scale *= 2 ** self.random.uniform(-2, 2)
        if self.chance(0.1):
            scale = 2 ** np.round(np.log2(scale))
        if self.chance(0.3):
            zero_point = self.pick((-128, 0, 127, self.between(-128, 127), self.between(-128, 127)))
        return Quantization.per_tensor(scale, zero_point)

    def layer_options(self) -> dict[str, Any]:
        return {"activation": self.pick(ACTIVATIONS), "bias": self.chance(0.85)}

    def window(
        self, x: Tensor, kernels: Sequence[int], dilations: Sequence[int] = (1, 1, 1, 1, 2, 3)
    ) -> tuple[Pair, Pair, Pair, str]:
        """Kernel, stride, dilation and padding. A window may be larger than its padded input."""
        kernel, dilation = self.pair(kernels), self.pair(dilations)
        stride = self.pair((1, 1, 1, 2, 2, 3) if min(x.shape[1:3]) > 5 else (1, 1, 1, 1, 1, 2))
        fits = all((k - 1) * d < n for k, d, n in zip(kernel, dilation, x.shape[1:3], strict=True))
        return kernel, stride, dilation, "VALID" if fits and self.chance(0.3) else "SAME"

    def earlier(self, x: Tensor) -> Tensor:
        """Another tensor of x's height and width: from before it where there is one, or a new branch."""
        known = [t for t in self.graph(x).tensors if t.data is None and len(t.shape) == 4 and t is not x]
        if known and self.chance(0.7):
            other = self.pick([t for t in known if t.shape[1:3] == x.shape[1:3]] or known)
            return other if other.shape[1:3] == x.shape[1:3] else resize(self, other, x.shape[1:3])
        return self.depthwise(x, self.pick((1, 3)), **self.layer_options())

    def with_channels(self, x: Tensor, channels: int, quantization: Range = None) -> Tensor:
        if x.shape[3] == channels:
            return x
        return self.conv(x, channels, self.pick((1, 3)), quantization=quantization)


def conv(net: RandomBuilder, x: Tensor) -> Tensor:
    kernel, stride, dilation, padding = net.window(x, (1, 2, 3, 3, 3, 4, 5))
    return net.conv(
        x, net.pick(CHANNELS), kernel, stride, dilation=dilation, padding=padding, **net.layer_options()
    )


def pointwise(net: RandomBuilder, x: Tensor) -> Tensor:
    return net.conv(x, net.pick(CHANNELS), 1, net.pick((1, 1, 1, 2)), **net.layer_options())


def grouped_conv(net: RandomBuilder, x: Tensor) -> Tensor:
    groups = net.pick([n for n in range(2, x.shape[3] + 1) if x.shape[3] % n == 0] or [1])
    kernel, stride, dilation, padding = net.window(x, (1, 3, 3))
    options = {"dilation": dilation, "groups": groups, "padding": padding, **net.layer_options()}
    return net.conv(x, groups * net.between(1, 5), kernel, stride, **options)


def depthwise(net: RandomBuilder, x: Tensor) -> Tensor:
    kernel, stride, dilation, padding = net.window(x, (1, 2, 3, 3, 3, 3, 5, 5, 7))
    options = {"dilation": dilation, "padding": padding, **net.layer_options()}
    return net.depthwise(x, kernel, stride, multiplier=net.pick((1, 1, 1, 2, 3, 4)), **options)


def transpose_conv(net: RandomBuilder, x: Tensor) -> Tensor:
    kernel, stride = net.pair((1, 2, 2, 3, 3, 4, 4, 5)), net.pair((1, 2, 2, 2, 3))
    padding, size = net.pick(("SAME", "VALID")), None
    if net.chance(0.3):
        axes = zip(x.shape[1:3], kernel, stride, strict=True)
        size = tuple(
            (n - 1) * s + (k if padding == "VALID" else 1) + net.between(0, s - 1) for n, k, s in axes
        )
    options = {"padding": padding, "size": size, **net.layer_options()}
    return net.transpose_conv(x, net.pick(CHANNELS[:9]), kernel, stride, **options)


def fully_connected(net: RandomBuilder, x: Tensor) -> Tensor:
    channels, keep_dims = net.pick(CHANNELS), net.chance(0.5)
    dense = net.fully_connected(x, channels, keep_dims=keep_dims, **net.layer_options())
    return dense if keep_dims else net.reshape(dense, (*x.shape[:3], channels))


def pool(net: RandomBuilder, x: Tensor) -> Tensor:
    kernel, stride, _, padding = net.window(x, (1, 2, 2, 3, 3, 4, 5), dilations=(1,))
    method = net.pick((net.max_pool, net.average_pool))
    return method(x, kernel, stride, padding=padding, activation=net.pick(ACTIVATIONS))


def resize(net: RandomBuilder, x: Tensor, size: Any = None) -> Tensor:
    factor = net.pick((2, 2, 2, 3, 4, 0.5, None, None, None))
    size = size or tuple(max(int(n * factor), 1) if factor else net.between(1, 26) for n in x.shape[1:3])
    method = net.pick((net.resize_bilinear, net.resize_nearest))
    return method(x, size, net.pick(("half_pixel", "align_corners", "asymmetric")))


def combine(net: RandomBuilder, x: Tensor, other: Tensor) -> Tensor:
    operands = (x, other) if net.chance(0.5) else (other, x)
    return net.pick((net.add, net.sub, net.mul))(*operands, net.pick(ACTIVATIONS))


def residual(net: RandomBuilder, x: Tensor) -> Tensor:
    return combine(net, x, x if net.chance(0.1) else net.with_channels(net.earlier(x), x.shape[3]))


def with_constant(net: RandomBuilder, x: Tensor) -> Tensor:
    shape = [n if net.chance(0.5) else 1 for n in x.shape][net.pick((0, 0, 1, 2, 3, 3, 4)) :]
    return combine(net, x, net.constant(shape))


def reduce(net: RandomBuilder, x: Tensor, axes: Sequence[int], keep_dims: bool = True) -> Tensor:
    axes = [axis - 4 for axis in axes] if net.chance(0.2) else axes
    if net.chance(0.4):
        return net.reduce_max(x, axes, keep_dims)
    return net.mean(x, axes, keep_dims, x.quantization if net.chance(0.3) else None)


def with_reduction(net: RandomBuilder, x: Tensor) -> Tensor:
    """Broadcasts one activation against another, at times both ways at once."""
    if net.chance(0.15):
        return combine(net, reduce(net, x, (1,)), reduce(net, x, (2,)))
    return combine(net, x, reduce(net, x, net.pick(((1, 2), (1, 2), (3,), (3,), (1,), (2,), (1, 2, 3)))))


def squeeze_and_excite(net: RandomBuilder, x: Tensor) -> Tensor:
    channels, hidden = x.shape[3], net.pick(CHANNELS[1:8])
    if net.chance(0.5):
        squeezed = net.fully_connected(reduce(net, x, (1, 2), keep_dims=False), hidden, activation="RELU")
        gate = net.fully_connected(squeezed, channels)
        gate = net.reshape(gate, (1, 1, 1, channels)) if net.chance(0.5) else gate
    else:
        squeezed = net.average_pool(x, x.hwc[:2]) if net.chance(0.5) else net.mean(x)
        gate = net.conv(net.conv(squeezed, hidden, 1, activation="RELU"), channels, 1)
    return combine(net, x, net.logistic(gate))


def lone_reduction(net: RandomBuilder, x: Tensor) -> Tensor:
    return reduce(net, x, net.pick(((1,), (2,), (3,), (3,), (1, 2))))


def rectify(net: RandomBuilder, x: Tensor) -> Tensor:
    match net.between(0, 4):
        case 0:
            return net.relu(x)
        case 1:
            return net.relu6(x)
        case 2:
            return net.leaky_relu(x, net.pick((0.01, 0.1, 0.2, 0.3, 1.5)))
    shape = net.pick(((1, 1, x.shape[3]), (x.shape[3],), (1, 1, 1, x.shape[3]), (1,), x.shape[1:]))
    return net.prelu(x, net.constant(shape, spanning(-net.random.random(), net.random.random())))


def squash(net: RandomBuilder, x: Tensor) -> Tensor:
    return net.pick((net.hard_swish, net.logistic, net.tanh))(x)


def softmax(net: RandomBuilder, x: Tensor) -> Tensor:
    return net.softmax(x, net.pick((1.0, 1.0, 0.5, 2.0)))


def requantize(net: RandomBuilder, x: Tensor) -> Tensor:
    """Often the same values come to mean far more, or far less, for the layers that follow."""
    if net.chance(0.5):
        return net.quantize(x)
    factor = net.constant((1,), Quantization.per_tensor(2.0 ** net.between(-18, 2) / x.scale / 255, 0))
    return net.mul(x, factor)


def concat(net: RandomBuilder, x: Tensor) -> Tensor:
    axis, parts = net.pick((1, 2, 3, 3, 3, -1)), [x]
    for _ in range(net.pick((1, 1, 1, 2, 3))):
        if net.chance(0.1):
            shape = list(x.shape)
            shape[axis] = net.between(1, 3)
            parts.append(net.constant(shape, x.quantization))
            continue
        other = x if net.chance(0.15) else net.earlier(x)
        channels = x.shape[3] if axis in (1, 2) or net.chance(0.3) else other.shape[3]
        parts.append(net.with_channels(other, channels, x.quantization))
    order = net.random.permutation(len(parts))
    parts = [p if p.quantization == x.quantization else net.quantize(p, x.quantization) for p in parts]
    return net.concat([parts[index] for index in order], axis)


def split(net: RandomBuilder, x: Tensor) -> Tensor | None:
    """The parts are joined again in another order, one of them changed, unless only one goes on."""
    axis = net.pick((1, 2, 3, 3, -1))
    size, count = x.shape[axis], net.pick((2, 2, 3))
    if size < count:
        return None
    if size % count == 0 and net.chance(0.8):
        parts = net.split(x, count, axis)
    else:
        cuts = np.sort(net.random.choice(np.arange(1, size), count - 1, replace=False))
        parts = net.split_v(x, np.diff([0, *cuts, size]).tolist(), axis)
    if net.chance(0.25):
        return net.pick(parts)
    return net.concat([*parts[1:], net.depthwise(parts[0], quantization=x.quantization)], axis)


def crop(net: RandomBuilder, x: Tensor) -> Tensor:
    begin = [net.between(0, n // 3) if net.chance(0.6) else 0 for n in x.shape]
    ends = [n - net.between(0, n // 3) for n in x.shape]
    return net.slice(x, begin, [net.pick((end - at, -1)) for at, end in zip(begin, ends, strict=True)])


def strided_slice(net: RandomBuilder, x: Tensor) -> Tensor:
    def part(n: int) -> slice:
        start, stop, step = net.between(0, n // 3), n - net.between(0, n // 3), net.pick((1, 1, 1, 2, 3))
        if net.chance(0.1):
            return slice(None, None, -step)
        return slice(net.pick((None, start, start - n)), net.pick((None, stop, stop - n or None)), step)

    return net.strided_slice(x, [slice(None), *map(part, x.shape[1:])])


def pad(net: RandomBuilder, x: Tensor) -> Tensor:
    margins = [
        (net.between(0, 3), net.between(0, 3)) if net.chance(p) else (0, 0) for p in (0, 0.7, 0.7, 0.3)
    ]
    padded = net.pad(x, margins, net.between(-128, 127) if net.chance(0.3) else None)
    if min(padded.shape[1:3]) < 3 or net.chance(0.5):
        return padded
    readers: list[Callable[..., Tensor]] = [net.depthwise, net.max_pool, net.average_pool]
    reader = net.pick([*readers, lambda x, *a, **k: net.conv(x, 6, *a, **k)])
    return reader(padded, 3, net.pick((1, 2)), padding="VALID")


def reshape(net: RandomBuilder, x: Tensor) -> Tensor:
    height, width, channels = x.hwc
    shapes = [(width, height, channels), (height, channels, width), (1, height * width, channels)]
    shapes += [(height * width, 1, channels), (height, width * channels, 1)]
    shapes += [(height, width // 2, 2 * channels)] * (width % 2 == 0)
    return net.reshape(x, (1, *net.pick(shapes)))


def depth_to_space(net: RandomBuilder, x: Tensor) -> Tensor:
    block = net.pick((2, 2, 3))
    fits = x.shape[3] % block**2 == 0
    return net.depth_to_space(x if fits else net.with_channels(x, block**2 * net.between(1, 3)), block)


STEPS: Sequence[Callable[[RandomBuilder, Tensor], Tensor | None]] = (
    *[conv] * 4,
    *[pointwise, depthwise, resize, rectify] * 3,
    *[transpose_conv, pool, residual, with_constant, with_reduction, squash, concat] * 2,
    *[grouped_conv, fully_connected, squeeze_and_excite, lone_reduction, softmax, requantize],
    *[split, crop, strided_slice, pad, reshape, depth_to_space],
)
