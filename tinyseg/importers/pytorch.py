"""A PyTorch module to Graph, by recording one forward pass. It needs no package but PyTorch."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from tinyseg.graph import Graph
from tinyseg.graph.edges import choose_output
from tinyseg.graph.passes import simplify
from tinyseg.graph.supported import check_float
from tinyseg.importers.aten import Recorder
from tinyseg.importers.aten.recorder import to_nhwc, with_channels
from tinyseg.importers.compare import require_match
from tinyseg.importers.imported import Imported
from tinyseg.importers.samples import nudged


def import_module(net: nn.Module, samples: Tensor, output: str | None = None) -> Graph:
    """The float graph of a module, checked on `samples`: a batch of its NCHW inputs."""
    graph = trace_module(net, samples, output)
    inputs = samples.detach().cpu().float().permute(0, 2, 3, 1).numpy()

    def run(batch: np.ndarray) -> list[np.ndarray]:
        with _evaluating(net) as state:
            images = (torch.from_numpy(each.copy()) for each in batch.transpose(0, 3, 1, 2)[:, None])
            results = [_pick(torch.func.functional_call(net, state, image), output) for image in images]
        return [to_nhwc(with_channels(result)).numpy() for result in results]

    advice = "Look for a layer that writes into a slice in place, is random, or resizes by a fraction."
    require_match(Imported(graph), inputs, run(inputs), lambda: run(nudged(inputs)), advice)
    return graph


def trace_module(net: nn.Module, example: Tensor, output: str | None = None) -> Graph:
    """The float graph, unchecked. A convolution is named as its module, and other layers after theirs.

    Of several outputs, `output` picks one by its key or its position. The module is left as it was.
    """
    with _evaluating(net) as state:
        image = example[:1].detach().cpu().float().clone()
        owners = {t.data_ptr(): name.removesuffix(".weight") for name, t in state.items()}
        recorder = Recorder(image, owners)
        with _following(net, recorder.scopes), recorder:
            result = torch.func.functional_call(net, state, image)
    graph = recorder.graph(_pick(result, output))
    check_float(graph)
    return simplify(graph)


def _pick(result: Any, output: str | None) -> Tensor:
    named = result.items() if isinstance(result, Mapping) else enumerate(tree_leaves(result))
    tensors = {str(name): value for name, value in named if isinstance(value, Tensor)}
    return tensors[choose_output(list(tensors), output)]


@contextmanager
def _evaluating(net: nn.Module) -> Iterator[dict[str, Tensor]]:
    """Eval mode, and the weights in float32 on the CPU. Sets flags, as exported modules refuse `eval()`."""
    modes = {module: module.training for module in net.modules()}
    try:
        for module in modes:
            module.training = False
        with torch.inference_mode(False), torch.no_grad(), torch.autocast("cpu", enabled=False):
            named = chain(net.named_parameters(), net.named_buffers())
            yield {
                name: t.detach().to("cpu", torch.float32 if t.is_floating_point() else None)
                for name, t in named
            }
    finally:
        for module, mode in modes.items():
            module.training = mode


@contextmanager
def _following(net: nn.Module, scopes: list[str]) -> Iterator[None]:
    """Keeps the names of the running modules in `scopes`."""
    names = {module: name for name, module in net.named_modules()}

    def enter(module: nn.Module, *_: Any) -> None:
        scopes.append(names[module])

    def leave(*_: Any) -> None:
        scopes.pop()

    with ExitStack() as hooks:
        for module in names:
            hooks.enter_context(module.register_forward_pre_hook(enter))
            hooks.enter_context(module.register_forward_hook(leave))
        yield
