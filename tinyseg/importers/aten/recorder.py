"""Writes down, as nodes, the aten operators that a forward pass applies to its input."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tinyseg.errors import TinysegError
from tinyseg.graph import Graph, Node, Tensor, constant

NHWC_AXIS = {2: (0, 3), 3: (0, 3, 2), 4: (0, 3, 1, 2)}
"""By rank, where each of PyTorch's axes goes: (N, C), (N, C, L) and (N, C, H, W)."""

_SHAPE_ONLY = {"zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full", "new_empty"}


class Unsupported(Exception):
    """A rule's refusal. The message completes a sentence that starts with the layer."""


@dataclass(frozen=True)
class Value:
    """A PyTorch tensor as a view of a graph tensor. `layout` holds no data, only that view's strides."""

    tensor: Tensor
    layout: torch.Tensor

    @classmethod
    def of(cls, tensor: Tensor, rank: int = 4) -> Value:
        nchw = torch.empty(tensor.shape, device="meta").permute(0, 3, 1, 2)
        return cls(tensor, nchw if rank == 4 else nchw[:, :, 0] if rank == 3 else nchw[:, :, 0, 0])

    @property
    def rank(self) -> int:
        return self.layout.ndim


RULES: dict[str, Callable[..., Any]] = {}
"""Each takes the recorder and the operator's arguments, and gives a Value for each result that it knows."""


def rule(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def to_nhwc(values: torch.Tensor) -> torch.Tensor:
    if values.ndim not in NHWC_AXIS or values.shape[0] != 1:
        raise Unsupported(f"works on a tensor of shape {tuple(values.shape)}, which is not one image")
    nchw = (
        values if values.ndim == 4 else values.unsqueeze(2) if values.ndim == 3 else values[..., None, None]
    )
    return nchw.permute(0, 2, 3, 1)


class Recorder(TorchDispatchMode):
    """Whatever does not depend on the image is simply computed, and so folded into constants."""

    def __init__(self, image: torch.Tensor, owners: dict[int, str]) -> None:
        super().__init__()
        self.input = Tensor("image", tuple(to_nhwc(image).shape), "float32")
        self.nodes: list[Node] = []
        self.scopes = [""]
        """The qualified names of the modules that are running."""
        self.owners = owners
        """The name of the module that holds each parameter, by its address."""
        self.operator = ""
        self.result = image
        """The running operator's first result."""
        self._names = Counter(["image"])
        # Holding each tensor keeps its id from being used again.
        self._values = {id(image): (image, Value.of(self.input))}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        sources = [self._values[id(t)][1] for t in tree_leaves((args, kwargs)) if id(t) in self._values]
        self.operator = func.overloadpacket.__name__.strip("_")
        if sources and self.operator not in _SHAPE_ONLY:
            given = [kwargs.get(a.name, a.default_value) for a in func._schema.arguments[len(args) :]]
            self._record(sources, [self._traced(argument) for argument in (*args, *given)], result)
        return result

    def graph(self, output: torch.Tensor) -> Graph:
        value = self._traced(output)
        if not isinstance(value, Value):
            raise TinysegError("The model's output does not depend on its input. Choose another output.")
        try:
            tensor = self.nhwc(Value(value.tensor, with_channels(value.layout)))
        except Unsupported as error:
            raise TinysegError(
                f"The model's output has the shape {tuple(output.shape)}, and is not laid out as "
                "(1, classes, height, width). Choose another output, or return the scores unflattened."
            ) from error
        return Graph(tuple(self.nodes), self.input, tensor).ending_at(tensor)

    def emit(
        self,
        op: str,
        inputs: Iterable[Tensor | np.ndarray],
        shape: Sequence[int],
        name: str = "",
        **options: Any,
    ) -> Tensor:
        output = self.new_tensor(op.lower(), shape, name)
        operands = tuple(
            each
            if isinstance(each, Tensor)
            else constant(f"{output.name}/constant{index}", np.array(each, order="C"))
            for index, each in enumerate(inputs)
        )
        self.nodes.append(Node(op, operands, (output,), options))
        return output

    def new_tensor(self, kind: str, shape: Sequence[int], name: str = "") -> Tensor:
        """Without a name, it is named after the running module and its kind."""
        name = name or f"{self.scopes[-1]}/{kind}".lstrip("/")
        self._names[name] += 1
        name += f"#{self._names[name]}" if self._names[name] > 1 else ""
        return Tensor(name, tuple(shape), "float32")

    def nhwc(self, value: Value) -> Tensor:
        """The value with PyTorch's second axis as its channels."""
        layout = to_nhwc(value.layout)
        if not layout.is_contiguous() or layout.numel() != value.tensor.size:
            raise Unsupported("reads a tensor whose axes were swapped or repeated")
        return self.reshaped(value.tensor, tuple(layout.shape))

    def reshaped(self, tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
        return tensor if tensor.shape == shape else self.emit("RESHAPE", [tensor, integers(shape)], shape)

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the running operator's result, as NHWC."""
        return tuple(to_nhwc(self.result).shape)

    def value(self, tensor: Tensor) -> Value:
        """An NHWC tensor as the running operator's result."""
        return Value.of(tensor, self.result.ndim)

    def _traced(self, argument: Any) -> Any:
        if isinstance(argument, list | tuple):
            return [self._traced(each) for each in argument]
        return self._values[id(argument)][1] if id(argument) in self._values else argument

    def _record(self, sources: list[Value], arguments: list[Any], result: Any) -> None:
        results = [each for each in tree_leaves(result) if isinstance(each, torch.Tensor)]
        if not results:
            if result is not None:
                raise TinysegError(
                    f"`{self.scopes[-1] or 'forward'}` reads a number out of a tensor, so its layers depend "
                    "on the image. A device runs the same layers every time: remove that branch."
                )
            return
        self.result, reason = results[0], ""
        try:
            values = RULES[self.operator](self, *arguments) if self.operator in RULES else []
        except Unsupported as refusal:
            values, reason = [], str(refusal)
        values = values if isinstance(values, list) else [values]
        # Stand-ins let the pass go on, so that every refusal is listed, and only if the output needs it.
        values += [self.stand_in(sources, each, reason) for each in results[len(values) :]]
        self._values |= {id(each): (each, value) for each, value in zip(results, values, strict=True)}

    def stand_in(self, sources: list[Value], result: torch.Tensor, reason: str) -> Value:
        is_image = result.ndim == 4
        shape = result.permute(0, 2, 3, 1).shape if is_image else (1, 1, 1, result.numel())
        tensor = self.emit(self.operator, [source.tensor for source in sources], shape, refusal=reason)
        return Value.of(tensor) if is_image else Value(tensor, torch.empty(result.shape, device="meta"))


def with_channels(output: torch.Tensor) -> torch.Tensor:
    """An output of (N, H, W) has had its one channel squeezed away."""
    return output.unsqueeze(1) if output.ndim == 3 else output


def integers(values: Any) -> np.ndarray:
    return np.array(values, np.int32)


def floats(values: Any) -> np.ndarray:
    if isinstance(values, Value):
        raise Unsupported("computes its weights from the image")
    return torch.as_tensor(values).detach().float().numpy()
