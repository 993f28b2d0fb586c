"""A PyTorch module to Graph, through ONNX."""

from __future__ import annotations

import io
import warnings

import torch
from torch import Tensor, nn

from tinyseg.graph import Graph
from tinyseg.importers.onnx import import_onnx


def import_module(net: nn.Module, samples: Tensor) -> Graph:
    """The float graph of a module, checked on `samples`: a batch of its NCHW inputs."""
    return import_onnx(export_onnx(net, samples[:1]), samples.permute(0, 2, 3, 1).numpy())


def export_onnx(net: nn.Module, example: Tensor) -> bytes:
    """By tracing, which is deprecated but takes a fraction of a second and needs no further package."""
    content = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            net.cpu().eval(),
            (example,),
            content,  # type: ignore[arg-type]
            input_names=["image"],
            output_names=["logits"],
            opset_version=17,
            dynamo=False,
        )
    return content.getvalue()
