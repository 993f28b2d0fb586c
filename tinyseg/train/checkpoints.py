"""Saving and loading tensors. Loading never runs code from the file."""

from __future__ import annotations

import io
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from tinyseg.errors import TinysegError
from tinyseg.files import write_atomically

_VERSION = 1


def save_state(path: Path, state: Mapping[str, Any]) -> None:
    content = io.BytesIO()
    torch.save({"version": _VERSION, "state": state}, content)
    write_atomically(path, content.getvalue())


def load_state(path: Path) -> dict[str, Any]:
    way_out = f"Delete {path.parent} to run that stage again."
    try:
        saved = torch.load(path, map_location="cpu", weights_only=True)
    except (OSError, EOFError, LookupError, RuntimeError, pickle.UnpicklingError) as error:
        raise TinysegError(f"The checkpoint {path} is missing or damaged. {way_out}") from error
    if saved.get("version") != _VERSION:
        raise TinysegError(f"The checkpoint {path} is from another version of tinyseg. {way_out}")
    return saved["state"]


def load_weights(net: nn.Module, path: Path) -> nn.Module:
    """Load saved weights, first giving each layer the channel counts that pruning left it."""
    state = load_state(path)
    for name, layer in net.named_modules():
        if isinstance(layer, nn.Conv2d | nn.BatchNorm2d):
            _resize(layer, {key: state[f"{name}.{key}"] for key in layer.state_dict()})
    net.load_state_dict(state)
    return net


def _resize(layer: nn.Conv2d | nn.BatchNorm2d, saved: Mapping[str, Tensor]) -> None:
    for key, tensor in saved.items():
        if (old := getattr(layer, key)).shape != tensor.shape:
            new = torch.empty_like(tensor, device=old.device)
            setattr(layer, key, nn.Parameter(new) if isinstance(old, nn.Parameter) else new)
    outputs = len(saved["weight"])
    if isinstance(layer, nn.BatchNorm2d):
        layer.num_features = outputs
    else:
        layer.groups = outputs if layer.groups == layer.out_channels > 1 else layer.groups
        layer.in_channels, layer.out_channels = saved["weight"].shape[1] * layer.groups, outputs
