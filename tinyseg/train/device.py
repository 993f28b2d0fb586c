"""Where networks run, and in which precision and memory layout."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from functools import cache

import torch
from accelerate import Accelerator
from torch import Tensor, nn

from tinyseg.nets.segmenter import Prediction, predict
from tinyseg.train.depthwise import QuickDepthwise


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


def run(net: nn.Module, images: Tensor, with_sides: bool = False) -> Prediction:
    """Run a network that is on the device, as fast as this machine can."""
    device = accelerator().device
    halved = _has_fast_bfloat16(device.type)
    mended = QuickDepthwise() if device.type == "cpu" and torch.is_grad_enabled() else nullcontext()
    with torch.autocast(device.type, torch.bfloat16, halved, cache_enabled=False), mended:
        return predict(net, images.to(device, memory_format=torch.channels_last), with_sides)


def to_device(net: nn.Module) -> nn.Module:
    return net.to(accelerator().device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def frozen(net: nn.Module) -> Callable[[Tensor], Prediction]:
    """The network as a plain function, for use as a teacher."""
    net = to_device(net).eval()
    return torch.no_grad()(lambda images: run(net, images))
