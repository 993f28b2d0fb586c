"""The plan for stock TFLite Micro: the model file that it gets, and upper bounds on its memory."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tinyseg.errors import TinysegError
from tinyseg.graph import Graph, Node, Tensor
from tinyseg.graph.legalize import legalize_for_tflm
from tinyseg.graph.ops import count_macs
from tinyseg.graph.tflite import serialize_tflite
from tinyseg.plan.job import BLOCK_ALIGNMENT, Footprint, Job, LayerCost
from tinyseg.plan.tflm_arena import Arena, plan_arena
from tinyseg.plan.tflm_kernels import KERNELS, code_bytes, round_up

# The interpreter and the resolver, which stand before the arena in its block.
_INSTANCE_BYTES = 224
_REGISTRATION_BYTES = 36

_STATE_BYTES = 3072
"""The `tinyseg_model`, and the statics of the library and of the parts of libc that it calls."""
_STACK_BYTES = 2048
_INTERPRETER_CODE_BYTES = 56 * 1024
"""With what its error messages pull in from a full newlib."""
_AT_RUN_TIME = -1


@dataclass(frozen=True, eq=False)
class TflmPlan:
    job: Job
    graph: Graph
    """The job's graph, rewritten where the library would run it wrongly."""
    arena: Arena
    flatbuffer: bytes
    footprint: Footprint

    @property
    def logits(self) -> Tensor:
        """The tensor of the job's graph that `logits_checksum` covers."""
        return self.job.graph.output

    @property
    def operators(self) -> list[str]:
        return _operators(self.graph)


def plan_tflm(job: Job) -> TflmPlan:
    graph = legalize_for_tflm(job.graph)
    for node in graph.nodes:
        if node.op not in KERNELS:
            raise TinysegError(f"`{node.name}` has the operator {node.op}, which tinyseg lacks. Replace it.")
    if job.output == "mask" and graph.output.dtype != "int8":
        raise TinysegError(
            f"A mask is made from int8 logits, not {graph.output.dtype}. Use `--output logits`."
        )
    arena = plan_arena(graph, job.kernels)
    flatbuffer = serialize_tflite(graph, {"OfflineMemoryAllocation": _offline_plan(graph, arena)})
    return TflmPlan(job, graph, arena, flatbuffer, _footprint(job, graph, arena, len(flatbuffer)))


def _operators(graph: Graph) -> list[str]:
    return sorted({node.op for node in graph.nodes})


def _offline_plan(graph: Graph, arena: Arena) -> bytes:
    offsets = {buffer.tensor: offset for buffer, offset in arena.offsets.items()}
    version, subgraphs = 1, 1
    entries = [offsets.get(tensor, _AT_RUN_TIME) for tensor in graph.tensors]
    return np.array([version, subgraphs, len(entries), *entries], "<i4").tobytes()


def _footprint(job: Job, graph: Graph, arena: Arena, model_bytes: int) -> Footprint:
    operators = _operators(graph)
    instance = round_up(_INSTANCE_BYTES + _REGISTRATION_BYTES * len(operators), BLOCK_ALIGNMENT)
    block, kept = instance + arena.total_bytes, instance + arena.persistent_bytes
    live = [arena.live_at(index) for index in range(len(graph.nodes))]
    sizes = [[(buffer.name, buffer.size) for buffer in buffers] for buffers in live]
    totals = [kept + sum(size for _, size in named) for named in sizes]
    peak = [("interpreter", kept), *(sizes[totals.index(max(totals))] if totals else ())]
    code = _INTERPRETER_CODE_BYTES + sum(code_bytes(op, job.kernels) for op in operators)
    return Footprint(
        blocks={_choose_bank(job.room, block): block},
        state_bytes=_STATE_BYTES,
        stack_bytes=_STACK_BYTES,
        flash_bytes=model_bytes + code + (job.pixels.values.size if job.pixels else 0),
        layers=tuple(map(_layer_cost, graph.nodes, totals)),
        peak=tuple(sorted(peak, key=lambda item: -item[1])),
    )


def _choose_bank(room: Mapping[str, int], size: int) -> str:
    return next((bank for bank in room if room[bank] >= size), max(room, key=room.__getitem__))


def _layer_cost(node: Node, live_bytes: int) -> LayerCost:
    weight_bytes = sum(tensor.nbytes for tensor in node.inputs if tensor.data is not None)
    return LayerCost(node.name, node.op, node.output.shape, count_macs(node), weight_bytes, live_bytes)
