"""Rounding as the device does, with gradients that let training see through it."""

from __future__ import annotations

from typing import Any

import torch

from tinyseg.graph import Node, Quantization
from tinyseg.graph.ops import FILTER_AXIS
from tinyseg.quantize.ranges import limits

WEIGHT_LIMIT = 127

_BIAS_LIMIT = 2**30
"""Half of int32, which leaves the other half to the products."""
_SMALLEST_SCALE = 1e-9


def round_activations(values: torch.Tensor, quantization: Quantization) -> torch.Tensor:
    (scale,), (zero_point,) = quantization.scales, quantization.zero_points
    return (values * (1 / scale)).clamp_(-128 - zero_point, 127 - zero_point).round_().mul_(scale)


class LearnedRounding(torch.autograd.Function):
    """`round_activations`, with the gradients of learned step size quantisation (LSQ).

    `handle` holds the logarithm of the scale and the zero point. Its values are not read: it only takes
    their gradients, so that no layer waits for a number to come back from a GPU.
    """

    @staticmethod
    def forward(ctx: Any, values: torch.Tensor, handle: torch.Tensor, ranges: Quantization) -> torch.Tensor:
        rounded = round_activations(values, ranges)
        ctx.ranges = ranges
        ctx.save_for_backward(values, rounded)
        return rounded

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, None]:
        (values, rounded), gradient = ctx.saved_tensors, gradients[0].contiguous()
        (low, high), scale = limits(ctx.ranges), ctx.ranges.scales[0]
        passed = torch.ops.aten.hardtanh_backward(gradient, values, low - scale / 2, high + scale / 2)
        to_scale = gradient.flatten() @ rounded.flatten() - passed.flatten() @ values.flatten()
        return passed, torch.stack([to_scale, (passed.sum() - gradient.sum()) * scale]), None


def round_filters(
    node: Node, input_scale: float, filters: torch.Tensor, bias: torch.Tensor | None = None
) -> torch.Tensor:
    """The gradient passes as if nothing had happened."""
    scales, held = filter_scales(node, input_scale, filters, bias), filters.detach()
    return filters + (held / scales).round_().mul_(scales).sub_(held)


@torch.no_grad()
def filter_scales(
    node: Node, input_scale: float, filters: torch.Tensor, bias: torch.Tensor | None = None
) -> torch.Tensor:
    """One scale for each output channel, shaped to broadcast over the filters.

    A channel whose weights have all but died gets a coarser scale, or its bias would overflow int32.
    """
    scales = filters.abs().amax(other_axes(node), keepdim=True) / WEIGHT_LIMIT
    if bias is not None:
        scales = scales.maximum(bias.abs().view_as(scales) / (input_scale * _BIAS_LIMIT))
    return scales.clamp(min=_SMALLEST_SCALE)


def other_axes(conv: Node) -> tuple[int, ...]:
    """Those of the filters, but for the output channels."""
    return tuple(axis for axis in range(4) if axis != FILTER_AXIS[conv.op])
