"""The real interpreter, whose integer results everything else must match."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

import numpy as np

from tinyseg.errors import TinysegError
from tinyseg.graph.model import Graph
from tinyseg.graph.tflite import serialize_tflite

Interpreter = Callable[[np.ndarray], np.ndarray]

HAS_TFLITE_MICRO = find_spec("tflite_micro") is not None


def oracle(graph: Graph) -> Interpreter:
    """A function from one input tensor to the output: TFLite Micro, or LiteRT where it has no wheel."""
    with _explained():
        run = tflite_micro_interpreter(graph) if HAS_TFLITE_MICRO else litert_interpreter(graph)
    return _explained()(run)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError) as error:
        raise TinysegError(f"The TFLite interpreter rejects the model: {error}") from error


def tflite_micro_interpreter(graph: Graph) -> Interpreter:
    from tflite_micro.python.tflite_micro import runtime

    # Room for every activation at once, and for the int32 sums that some kernels keep beside one.
    activations = [tensor.nbytes for tensor in graph.tensors if tensor.data is None]
    content = serialize_tflite(graph)
    arena = sum(activations) + 8 * max(activations) + 2 * len(content) + 1024 * (len(graph.tensors) + 16)
    interpreter = runtime.Interpreter.from_bytes(content, arena_size=arena)

    def run(tensor: np.ndarray) -> np.ndarray:
        interpreter.set_input(np.ascontiguousarray(tensor).reshape(graph.input.shape), 0)
        interpreter.invoke()
        return interpreter.get_output(0).reshape(graph.output.shape).copy()

    return run


def open_litert(content: bytes, is_float: bool, keep_tensors: bool = False) -> Any:
    """Integers need LiteRT's reference kernels: its default, XNNPACK, is many steps off the device."""
    from ai_edge_litert import interpreter as litert

    kernels = litert.OpResolverType
    return litert.Interpreter(
        model_content=content,
        experimental_op_resolver_type=kernels.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        if is_float
        else kernels.BUILTIN_REF,
        experimental_preserve_all_tensors=keep_tensors,
    )


def litert_interpreter(graph: Graph) -> Interpreter:
    interpreter = open_litert(serialize_tflite(graph), graph.input.dtype == "float32")
    interpreter.allocate_tensors()

    def run(tensor: np.ndarray) -> np.ndarray:
        interpreter.set_tensor(graph.tensors.index(graph.input), tensor.reshape(graph.input.shape))
        interpreter.invoke()
        return interpreter.get_tensor(graph.tensors.index(graph.output))

    return run
