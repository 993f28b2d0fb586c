"""A .tflite file as a static graph: LiteRT runs it once, and what does not depend on the image is kept."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from tinyseg.errors import TinysegError
from tinyseg.graph.edges import choose_output, fix_size, is_channels_first
from tinyseg.graph.model import Graph, constant
from tinyseg.graph.oracle import open_litert
from tinyseg.graph.tflite import TfliteFile

_SHAPE_OPS = ("SHAPE", "RANK", "ZEROS_LIKE")


class FrozenModel:
    """One output of a file, at one input size."""

    def __init__(
        self, file: TfliteFile, size: tuple[int, int] | None = None, output: str | None = None
    ) -> None:
        self.file = file
        self.output = file.outputs[choose_output(list(file.outputs), output)]
        shape = list(file.input_signature)
        if size or None in shape[1:]:
            first = 1 + is_channels_first(shape)
            shape[first : first + 2] = fix_size(shape[first : first + 2], size)
        self.shape = tuple(side or 1 for side in shape)

    def graph(self) -> Graph:
        graph, varying = self.file.graph(self.output), {self.file.input}
        for node in graph.nodes:
            if node.op not in _SHAPE_OPS and varying.intersection(node.inputs):
                varying.update(node.outputs)
        computed = [tensor for node in graph.nodes for tensor in node.outputs if tensor not in varying]
        if not computed and self.shape == graph.input.shape:
            return graph
        interpreter, known = self._invoke(np.zeros(self.shape, graph.input.dtype)), {}
        for tensor in (*varying, *computed):
            found = constant(
                tensor.name,
                np.asarray(interpreter.get_tensor(self.file.tensors.index(tensor))),
                tensor.quantization,
            )
            known[tensor] = found if tensor in computed else replace(tensor, shape=found.shape)
        return graph.rewrite(lambda node: None if node.output in varying else []).substitute(known)

    def run(self, tensor: np.ndarray) -> np.ndarray:
        """The file as it is, in LiteRT."""
        return self._invoke(tensor).get_tensor(self.file.tensors.index(self.output))

    def _invoke(self, tensor: np.ndarray) -> Any:
        index = self.file.tensors.index(self.file.input)
        try:
            interpreter = open_litert(self.file.content, tensor.dtype == np.float32, keep_tensors=True)
            interpreter.resize_tensor_input(index, self.shape)
            interpreter.allocate_tensors()
            interpreter.set_tensor(index, np.ascontiguousarray(tensor).reshape(self.shape))
            interpreter.invoke()
        except (RuntimeError, ValueError) as error:
            raise TinysegError(
                f"LiteRT cannot run {self.file.name} on an input of {self.shape}: {str(error).strip()}\n"
                "Export it at a fixed size that its strides divide, with TFLite's built-in operators alone."
            ) from error
        return interpreter
