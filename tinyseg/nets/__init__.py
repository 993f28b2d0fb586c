"""PyTorch networks. Each takes NCHW pixels from 0 to 1 and gives logits of the same height and width."""

from __future__ import annotations

import contextlib
from pathlib import Path

from torch import nn

from tinyseg.importers.torch_files import build_module
from tinyseg.nets.attention import ATTENTIONS
from tinyseg.nets.blocks import BLOCKS
from tinyseg.nets.borrowed import Borrowed
from tinyseg.nets.encoders import BlockEncoder, Encoder, TimmEncoder, mobile_encoder
from tinyseg.nets.segmenter import Segmenter
from tinyseg.nets.u2net import U2Net
from tinyseg.nets.unet import UNet
from tinyseg.recipe.model import Architecture, Teacher

__all__ = ["make_network", "make_student", "make_teacher"]

_WIDENING = (1, 2, 4, 6, 8)
"""The channels after each halving of the image, as a multiple of the width."""


def make_network(
    parts: Architecture | Teacher, shape: tuple[int, int, int], classes: int, folder: Path, load_weights: bool
) -> nn.Module:
    """Ours, or else the user's module, whose name and weights are found from `folder`."""
    if not parts.module:
        if isinstance(parts, Teacher):
            return make_teacher(parts, shape[2], classes, load_weights)
        return make_student(parts, shape[2], classes, load_weights)
    with contextlib.chdir(folder):
        module = build_module(parts.module, Path(parts.weights) if parts.weights and load_weights else None)
    net = Borrowed(module, parts.pixels or "unit", shape, classes)
    net.is_pretrained = bool(parts.weights)
    return net


def make_student(parts: Architecture, channels: int, classes: int, load_weights: bool = True) -> Segmenter:
    """`load_weights` false leaves a pretrained encoder random, for when saved weights will replace it."""
    net = _unet(parts, channels, classes, load_weights)
    net.is_student = True
    return net


def _unet(parts: Architecture, channels: int, classes: int, load_weights: bool = True) -> Segmenter:
    assert parts.encoder and parts.width and parts.depth, "fitting chooses what the recipe leaves out"
    widths = [parts.width * factor for factor in _WIDENING[: parts.depth]]
    encoder: Encoder
    if parts.encoder == "none":
        encoder = BlockEncoder(channels, widths, BLOCKS[parts.block], ATTENTIONS[parts.attention])
    else:
        encoder = mobile_encoder(parts.encoder, channels, parts.pretrained and load_weights, parts.depth)
        encoder.is_pretrained = parts.pretrained
    return UNet(encoder, widths, classes, parts)


def make_teacher(teacher: Teacher, channels: int, classes: int, load_weights: bool = True) -> Segmenter:
    if teacher.network in ("u2net", "u2netp"):
        return U2Net(channels, classes, small=teacher.network == "u2netp")
    parts = Architecture(encoder="none", block="plain", width=teacher.width, depth=4, deep_supervision=True)
    if teacher.network == "unet":
        return _unet(parts, channels, classes)
    encoder = TimmEncoder(teacher.network, channels, teacher.pretrained and load_weights)
    encoder.is_pretrained = teacher.pretrained
    widths = [teacher.width * _WIDENING[min(stride.bit_length() - 2, 4)] for stride in encoder.strides]
    return UNet(encoder, widths, classes, parts)
