"""TFLite Micro's arena, worked out without compiling.

We fix each tensor's offset in the model file, so that another build of the library cannot move it.
The library then fits its kernels' scratch buffers into the gaps.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from tinyseg.graph import Graph, Tensor
from tinyseg.plan.job import Kernels
from tinyseg.plan.tflm_kernels import KERNELS, persistent_buffers, round_up, scratch_buffers

_ALIGNMENT = 16

# Sizes of the library's own records on a 32-bit target.
_ALLOCATORS = 256
_EVAL_TENSOR = 12
_NODE = 32
_FULL_TENSOR = 64
"""A TfLiteTensor and its quantisation, less the zero points."""
_ZERO_POINT = 4
_SCRATCH_HANDLE = 4
_SCRATCH_REQUEST = 12
_SPARE_SCRATCH_REQUESTS = 12
_LIFETIME = 24
_PLANNED_BUFFER = 40


@dataclass(frozen=True, eq=False)
class Buffer:
    """Live from node `first` to node `last`, both included. Scratch has no tensor."""

    name: str
    size: int
    first: int
    last: int
    tensor: Tensor | None = None


@dataclass(frozen=True)
class Arena:
    offsets: Mapping[Buffer, int]
    persistent_bytes: int
    setup_bytes: int
    """What AllocateTensors borrows from the buffers' space, before there are any."""

    @property
    def activation_bytes(self) -> int:
        return max(offset + buffer.size for buffer, offset in self.offsets.items())

    @property
    def total_bytes(self) -> int:
        return self.persistent_bytes + max(self.activation_bytes, self.setup_bytes)

    def live_at(self, node_index: int) -> list[Buffer]:
        return [buffer for buffer in self.offsets if buffer.first <= node_index <= buffer.last]


def plan_arena(graph: Graph, kernels: Kernels) -> Arena:
    tensors = _tensor_buffers(graph)
    scratch = [
        Buffer(f"{node.name} (scratch)", _aligned(size), index, index)
        for index, node in enumerate(graph.nodes)
        for size in scratch_buffers(node, kernels)
    ]
    # Placing the scratch with the tensors leaves gaps for it. The library will choose among them afresh.
    together = _place([*tensors, *scratch], {})
    offsets = _place(scratch, {buffer: together[buffer] for buffer in tensors})
    persistent = _persistent_bytes(graph, kernels) + _aligned(_SCRATCH_HANDLE * len(scratch))
    return Arena(offsets, persistent, _setup_bytes(graph, len(tensors), len(scratch)))


def _aligned(size: int) -> int:
    return round_up(size, _ALIGNMENT)


def _tensor_buffers(graph: Graph) -> list[Buffer]:
    first = {graph.input: -1} | {t: index for index, node in enumerate(graph.nodes) for t in node.outputs}
    last = first | {t: index for index, node in enumerate(graph.nodes) for t in node.inputs}
    last[graph.output] = len(graph.nodes) - 1
    return [Buffer(t.name, _aligned(t.nbytes), first[t], last[t], t) for t in first]


def _place(buffers: Iterable[Buffer], fixed: Mapping[Buffer, int]) -> dict[Buffer, int]:
    """The library's rule: largest first, and of equals the last, each into the lowest gap that holds it."""
    offsets = dict(fixed)
    for buffer in reversed(sorted(buffers, key=lambda buffer: buffer.size)):
        rivals = (other for other in offsets if other.first <= buffer.last and buffer.first <= other.last)
        offset = 0
        for rival in sorted(rivals, key=offsets.__getitem__):
            if offsets[rival] - offset >= buffer.size:
                break
            offset = max(offset, offsets[rival] + rival.size)
        offsets[buffer] = offset
    return offsets


def _full_tensor_bytes(tensor: Tensor) -> int:
    return _FULL_TENSOR + _ZERO_POINT * len(tensor.quantization.scales if tensor.quantization else ())


def _persistent_bytes(graph: Graph, kernels: Kernels) -> int:
    records = _EVAL_TENSOR * len(graph.tensors) + _NODE * len(graph.nodes)
    options = sum(KERNELS[node.op].options_bytes for node in graph.nodes)
    state = sum(_aligned(size) for node in graph.nodes for size in persistent_buffers(node, kernels))
    ends = _aligned(_full_tensor_bytes(graph.input) + _full_tensor_bytes(graph.output))
    return _ALLOCATORS + _aligned(records + options) + state + ends


def _setup_bytes(graph: Graph, tensor_buffers: int, scratch: int) -> int:
    """The scratch requests, and beside them first each node's tensors and then the planner's tables."""
    requests = _SCRATCH_REQUEST * (scratch + _SPARE_SCRATCH_REQUESTS)
    # A kernel may open a tensor up to three times, and closing one frees nothing until the next node.
    opened = max((sum(map(_full_tensor_bytes, (*n.inputs, *n.outputs))) for n in graph.nodes), default=0)
    tables = _LIFETIME * (len(graph.tensors) + scratch) + _PLANNED_BUFFER * (tensor_buffers + scratch)
    return _aligned(requests + max(3 * opened, tables)) + 2 * _ALIGNMENT
