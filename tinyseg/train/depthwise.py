"""Gradients of depthwise convolutions on a CPU, around the cases for which oneDNN has no fast kernel.

Those are the weights of a kernel above 3x3, and in bfloat16 the input of a strided layer. They take half of
a MobileNetV3's training step.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_Pair = tuple[int, int]


class QuickDepthwise(TorchFunctionMode):
    """Within this context, such convolutions take the way around."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.conv2d and len(args) == 7:
            source, weight, bias, stride, padding, dilation, groups = args
            is_plain = groups == len(weight) == source.shape[1] > 1 and not isinstance(padding, int | str)
            if is_plain and tuple(dilation) == (1, 1) and (weight.shape[3] > 3 or stride[1] > 1):
                kind = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else source.dtype
                result = _Depthwise.apply(source.to(kind), weight.to(kind), stride, padding)
                return result if bias is None else result + bias.to(kind)[:, None, None]
        return func(*args, **kwargs or {})


class _Depthwise(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, source: Tensor, weight: Tensor, stride: _Pair, padding: _Pair) -> Tensor:
        context.save_for_backward(source, weight)
        context.geometry = stride, padding
        return torch.conv2d(source, weight, None, stride, padding, 1, len(weight))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        (source, weight), (stride, padding) = context.saved_tensors, context.geometry
        count, channels, height, width = source.shape
        operands = (each.float() if stride[1] > 1 else each for each in (gradient, source, weight))
        by_source, by_weight, _ = torch.ops.aten.convolution_backward(
            *operands,
            None,
            stride,
            padding,
            (1, 1),
            False,
            (0, 0),
            channels,
            (True, weight.shape[3] <= 3, False),
        )
        if weight.shape[3] > 3:
            # Each plane of the gradient slides over its plane of the source, as one more depthwise layer.
            planes = source.permute(2, 3, 0, 1).reshape(1, height, width, -1).permute(0, 3, 1, 2)
            kernels = gradient.reshape(count * channels, 1, *gradient.shape[2:])
            sums = torch.conv2d(planes, kernels, None, 1, padding, stride, count * channels)
            by_weight = sums[0, :, : weight.shape[2], : weight.shape[3]].reshape(count, *weight.shape).sum(0)
        return by_source, by_weight, None, None
