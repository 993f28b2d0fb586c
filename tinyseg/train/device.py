"""Where networks run, and in which precision and memory layout."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor, nn

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def _has_fast_bfloat16() -> bool:
    """Without hardware support, bfloat16 is emulated and much slower than float32."""
    if DEVICE.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def forward(net: nn.Module, images: Tensor) -> Tensor:
    """Run a network that is on DEVICE, as fast as this machine can."""
    with torch.autocast(DEVICE.type, torch.bfloat16, enabled=_has_fast_bfloat16()):
        return net(images.to(DEVICE, memory_format=torch.channels_last))


def to_device(net: nn.Module) -> nn.Module:
    return net.to(DEVICE, memory_format=torch.channels_last)  # type: ignore[call-overload]


def frozen(net: nn.Module) -> Callable[[Tensor], Tensor]:
    """The network as a plain function, for use as a teacher."""
    net = to_device(net).eval()
    return torch.no_grad()(lambda images: forward(net, images))
