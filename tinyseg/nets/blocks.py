"""The layers that networks are composed of. All of them are cheap in int8 on a Cortex-M."""

from __future__ import annotations

from torch import Tensor, nn


def conv(inputs: int, outputs: int, kernel: int = 3, stride: int = 1, groups: int = 1) -> nn.Sequential:
    """Convolution, batch norm and ReLU6, which become one TFLite operator.

    A stride of 2 pads only below and to the right, as TFLite's SAME does on an even size.
    PyTorch's even padding would cost the device a PAD and a copy of the tensor.
    """
    padding = [nn.ZeroPad2d((0, 1, 0, 1))] if stride == 2 else []
    convolution = nn.Conv2d(
        inputs, outputs, kernel, stride, 0 if padding else kernel // 2, groups=groups, bias=False
    )
    return nn.Sequential(*padding, convolution, nn.BatchNorm2d(outputs), nn.ReLU6(inplace=True))


def separable(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    """A 3x3 depthwise convolution, then a 1x1."""
    return nn.Sequential(conv(inputs, inputs, 3, stride, groups=inputs), conv(inputs, outputs, 1))


class Residual(nn.Sequential):
    def forward(self, features: Tensor) -> Tensor:
        return features + super().forward(features)
