"""The blocks that networks are composed of. Each takes its inputs, its outputs and a stride of 1 or 2."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from tinyseg.nets.attention import SqueezeExcite

Block = Callable[[int, int, int], nn.Module]

_EXPANSION = 3


def conv(
    inputs: int,
    outputs: int,
    stride: int = 1,
    *,
    kernel: int = 3,
    groups: int = 1,
    dilation: int = 1,
    linear: bool = False,
) -> nn.Sequential:
    """Convolution, batch norm and ReLU6, which become one TFLite operator.

    A stride of 2 pads only below and to the right, as TFLite's SAME does on an even size.
    PyTorch's even padding would cost TFLite Micro a PAD and a copy of the tensor.
    """
    before = [nn.ZeroPad2d((0, 1, 0, 1))] if stride == 2 else []
    after = [] if linear else [nn.ReLU6(inplace=True)]
    padding = 0 if before else kernel // 2 * dilation
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, padding, dilation, groups, bias=False)
    return nn.Sequential(*before, convolution, nn.BatchNorm2d(outputs), *after)


def pointwise(inputs: int, outputs: int, linear: bool = False) -> nn.Sequential:
    return conv(inputs, outputs, kernel=1, linear=linear)


def depthwise(channels: int, stride: int = 1) -> nn.Sequential:
    return conv(channels, channels, stride, groups=channels)


def resize(features: Tensor, like: Tensor, mode: str = "bilinear") -> Tensor:
    same = features.shape[2:] == like.shape[2:]
    return features if same else functional.interpolate(features, like.shape[2:], mode=mode)


class Residual(nn.Sequential):
    def forward(self, features: Tensor) -> Tensor:
        return features + super().forward(features)


def _residual_if(keeps_shape: bool, *layers: nn.Module) -> nn.Module:
    return Residual(*layers) if keeps_shape else nn.Sequential(*layers)


def separable(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(depthwise(inputs, stride), pointwise(inputs, outputs))


def lite_unet(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    """A separable convolution, then a residual one with squeeze-and-excite."""
    refine = Residual(separable(outputs, outputs), SqueezeExcite(outputs))
    return nn.Sequential(separable(inputs, outputs, stride), refine)


def inverted_residual(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    hidden = _EXPANSION * min(inputs, outputs)
    layers = (pointwise(inputs, hidden), depthwise(hidden, stride), pointwise(hidden, outputs, linear=True))
    return _residual_if((inputs, stride) == (outputs, 1), *layers)


class Ghost(nn.Module):
    """Half of the channels are cheap depthwise copies of the other half."""

    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__()
        shrink = [depthwise(inputs, stride)] if stride > 1 else []
        self.primary = nn.Sequential(*shrink, pointwise(inputs, outputs // 2))
        self.cheap = depthwise(outputs // 2)

    def forward(self, features: Tensor) -> Tensor:
        primary = self.primary(features)
        return torch.cat([primary, self.cheap(primary)], dim=1)


class Rsu(nn.Module):
    """U²-Net's residual U-block: a small U-Net of `levels`, which pools or else dilates."""

    def __init__(
        self, inputs: int, outputs: int, stride: int = 1, levels: int = 2, middle: int = 0, pools: bool = True
    ) -> None:
        super().__init__()
        middle, self.pools = middle or outputs // 2, pools
        rates = [1 if pools else 2**level for level in range(levels)]
        self.entry = conv(inputs, outputs, stride)
        self.down = nn.ModuleList(
            conv(middle if level else outputs, middle, dilation=rate) for level, rate in enumerate(rates)
        )
        self.bottom = conv(middle, middle, dilation=2 * rates[-1])
        self.up = nn.ModuleList(
            conv(2 * middle, middle if level else outputs, dilation=rates[level])
            for level in reversed(range(levels))
        )

    def forward(self, features: Tensor) -> Tensor:
        entered = features = self.entry(features)
        skips: list[Tensor] = []
        for layer in self.down:
            features = layer(halve(features) if skips and self.pools else features)
            skips.append(features)
        features = self.bottom(features)
        for layer, skip in zip(self.up, reversed(skips), strict=True):
            features = layer(torch.cat([resize(features, skip), skip], dim=1))
        return entered + features


def halve(features: Tensor) -> Tensor:
    return functional.max_pool2d(features, 2, ceil_mode=True)


class Gelan(nn.Module):
    """YOLOv9's layer aggregation: each step of a chain of convolutions feeds the last 1x1.

    The published block splits one 1x1 convolution in halves. Two of them compute the same, and can be
    pruned to different widths.
    """

    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__()
        half = outputs // 2
        self.shrink = depthwise(inputs, stride) if stride > 1 else nn.Identity()
        self.bypass = pointwise(inputs, half)
        self.chain = nn.ModuleList([pointwise(inputs, half), conv(half, half), conv(half, half)])
        self.merge = pointwise(4 * half, outputs)

    def forward(self, features: Tensor) -> Tensor:
        features = self.shrink(features)
        branches = [self.bypass(features)]
        for layer in self.chain:
            features = layer(features)
            branches.append(features)
        return self.merge(torch.cat(branches, dim=1))


BLOCKS: dict[str, Block] = {
    "plain": conv,
    "separable": separable,
    "liteunet": lite_unet,
    "inverted": inverted_residual,
    "ghost": Ghost,
    "rsu": Rsu,
    "gelan": Gelan,
}
