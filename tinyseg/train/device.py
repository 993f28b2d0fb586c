"""Where networks run, and in which precision and memory layout."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cache
from typing import Any

import torch
from accelerate import Accelerator
from torch import Tensor, nn

from tinyseg.nets.segmenter import Prediction, predict
from tinyseg.train.depthwise import QuickDepthwise

_CONV_DEFAULTS: dict[str, Any] = dict(
    input=None, weight=None, bias=None, stride=1, padding=0, dilation=1, groups=1
)


@cache
def accelerator() -> Accelerator:
    """Under torchrun, this joins the other processes. It takes CPUs as a group only when told to."""
    return Accelerator(cpu=not torch.accelerator.is_available())


@cache
def _has_fast_bfloat16(device: str) -> bool:
    """Without hardware support, bfloat16 is emulated and much slower than float32."""
    if device == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device == "cpu" and torch.cpu._is_avx512_bf16_supported()


class _CpuConvolutions(QuickDepthwise):
    """PyTorch can crash in training a strided, channels-last 1x1 convolution, so a slice takes the stride."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.conv2d:
            given = _CONV_DEFAULTS | dict(zip(_CONV_DEFAULTS, args, strict=False)) | (kwargs or {})
            rows, columns = _pair(given["stride"])
            if given["weight"].shape[2:] == (1, 1) and rows * columns > 1:
                top, left = _pair(0 if given["padding"] == "valid" else given["padding"])
                source = nn.functional.pad(given["input"], (left, left, top, top))[..., ::rows, ::columns]
                return torch.conv2d(source, given["weight"], given["bias"], groups=given["groups"])
        return super().__torch_function__(func, types, args, kwargs)


def _pair(values: int | Sequence[int]) -> tuple[int, int]:
    return (values, values) if isinstance(values, int) else (values[0], values[-1])


def run(net: nn.Module, images: Tensor, with_sides: bool = False) -> Prediction:
    """Run a network that is on the device, as fast as this machine can."""
    device = accelerator().device
    halved = _has_fast_bfloat16(device.type)
    mended = _CpuConvolutions() if device.type == "cpu" and torch.is_grad_enabled() else nullcontext()
    with torch.autocast(device.type, torch.bfloat16, halved, cache_enabled=False), mended:
        return predict(net, images.to(device, memory_format=torch.channels_last), with_sides)


def to_device(net: nn.Module) -> nn.Module:
    return net.to(accelerator().device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def frozen(net: nn.Module) -> Callable[[Tensor], Prediction]:
    """The network as a plain function, for use as a teacher."""
    net = to_device(net).eval()
    return torch.no_grad()(lambda images: run(net, images))
