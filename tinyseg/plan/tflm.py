"""The plan for stock TFLite Micro: the model file that it gets, its memory and its instructions."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import permutations

import numpy as np

from tinyseg.errors import TinysegError
from tinyseg.graph import Graph, Tensor
from tinyseg.graph.legalize import legalize_for_tflm
from tinyseg.graph.ops import count_macs
from tinyseg.graph.tflite import serialize_tflite
from tinyseg.plan.job import BLOCK_ALIGNMENT, Footprint, Job, LayerCost
from tinyseg.plan.layers import round_up
from tinyseg.plan.tflm_arena import Arena, plan_arena, unscaled_biases
from tinyseg.plan.tflm_choice import constant_bytes, faster_graphs, settle_dense_layers
from tinyseg.plan.tflm_costs import estimate, price
from tinyseg.plan.tflm_kernels import KERNELS
from tinyseg.plan.tflm_loops import input_tally, output_tally
from tinyseg.plan.tflm_size import CodeSize, estimated_size, linked_size

# The interpreter, its profiler and the resolver, which stand before the arena in the first block.
_INSTANCE_BYTES = 232
_REGISTRATION_BYTES = 36

_STACK_BYTES = 2048
_AT_RUN_TIME = -1
_MOST_GROWTH = {"balanced": 1.02, "speed": float("inf")}
"""Of the arena, for faster operators. With the goal `ram`, the model keeps its own."""


@dataclass(frozen=True, eq=False)
class TflmPlan:
    job: Job
    graph: Graph
    """The job's graph, rewritten where the library would run it wrongly or slowly."""
    arena: Arena

    @property
    def logits(self) -> Tensor:
        """The tensor of the job's graph that `logits_checksum` covers."""
        return self.job.graph.output

    @property
    def operators(self) -> tuple[str, ...]:
        return tuple(sorted({node.op for node in self.graph.nodes}))

    @cached_property
    def flatbuffer(self) -> bytes:
        offsets = {t: offset for buffer, offset in self.arena.offsets.items() for t in buffer.tensors}
        entries = [offsets.get(tensor, _AT_RUN_TIME) for tensor in self.graph.tensors]
        version, subgraphs = 1, 1
        table = np.array([version, subgraphs, len(entries), *entries], "<i4").tobytes()
        return serialize_tflite(_stripped(self.graph), {"OfflineMemoryAllocation": table})

    @cached_property
    def blocks(self) -> dict[str, int]:
        """One in the fastest bank that holds it, or else two. Failing both, what overflows least."""
        room, (records, tensors) = self.job.room, self._pieces
        whole = [{bank: self._instance_bytes + self.arena.total_bytes} for bank in room]
        split = [{other: records, bank: tensors} for bank, other in permutations(room, 2)]
        return min(whole + split, key=lambda blocks: _overflow(blocks, room))

    @cached_property
    def code(self) -> CodeSize:
        """The upper estimate. Only where that would refuse the model is the user's library asked."""
        bound = estimated_size(self.operators, self.job.core)
        fits_flash = self._data_bytes + bound.flash_bytes <= self.job.flash_room
        could_fit = self._data_bytes < self.job.flash_room and self._ram_overflow <= bound.state_bytes
        if could_fit and (self._ram_overflow or not fits_flash):
            return linked_size(self.operators, self.job.core) or bound
        return bound

    @cached_property
    def layer_instructions(self) -> list[int | None]:
        return [estimate([node], self.job.core) for node in self.graph.nodes]

    @property
    def instructions(self) -> int | None:
        """With our own code before the first layer and after the last."""
        edges = price(input_tally(self.job) + output_tally(self.job), self.job.core)
        return None if edges is None else edges + sum(filter(None, self.layer_instructions))

    @cached_property
    def footprint(self) -> Footprint:
        kept, layers = self._instance_bytes + self.arena.records_bytes, tuple(self._layers())
        fullest = max(range(len(layers)), key=lambda index: layers[index].live_bytes)
        peak = [("interpreter", kept), *((each.name, each.size) for each in self.arena.live_at(fullest))]
        return Footprint(
            blocks=self.blocks,
            state_bytes=self.code.state_bytes,
            stack_bytes=_STACK_BYTES,
            flash_bytes=self._data_bytes + self.code.flash_bytes,
            layers=layers,
            peak=tuple(sorted(peak, key=lambda item: -item[1])),
            instructions_estimate=self.instructions,
            pieces=tuple(sorted(self._pieces, reverse=True)),
        )

    @property
    def fits_room(self) -> bool:
        """By the upper estimate, so that a library's presence changes no generated file."""
        bound = estimated_size(self.operators, self.job.core)
        return not self._ram_overflow and self._data_bytes + bound.flash_bytes <= self.job.flash_room

    @property
    def _instance_bytes(self) -> int:
        return round_up(_INSTANCE_BYTES + _REGISTRATION_BYTES * len(self.operators), BLOCK_ALIGNMENT)

    @property
    def _pieces(self) -> tuple[int, int]:
        return self._instance_bytes + self.arena.persistent_bytes, self.arena.activation_bytes

    @property
    def _data_bytes(self) -> int:
        return len(self.flatbuffer) + (self.job.pixels.values.size if self.job.pixels else 0)

    @property
    def _ram_overflow(self) -> int:
        return _overflow(self.blocks, self.job.room)

    def _layers(self) -> Iterator[LayerCost]:
        kept = self._instance_bytes + self.arena.records_bytes
        # The nodes that stand in for one of the model's end in its output.
        owner, owners = "", {}
        for node in reversed(self.graph.nodes):
            owners[node] = owner = node.name if node.output in self.job.graph.producers else owner
        for index, node in enumerate(self.graph.nodes):
            live_bytes = kept + sum(buffer.size for buffer in self.arena.live_at(index))
            costs = count_macs(node), constant_bytes(node), live_bytes, self.layer_instructions[index]
            yield LayerCost(node.name, node.op, node.output.shape, *costs, owners[node])


def plan_tflm(job: Job) -> TflmPlan:
    graph = settle_dense_layers(legalize_for_tflm(job.graph), job.kernels)
    for node in graph.nodes:
        if node.op not in KERNELS:
            raise TinysegError(f"`{node.name}` has the operator {node.op}, which tinyseg lacks. Replace it.")
    if job.output == "mask" and graph.output.dtype != "int8":
        raise TinysegError(
            f"A mask is made from int8 logits, not {graph.output.dtype}. Use `--output logits`."
        )
    plain = TflmPlan(job, graph, plan_arena(graph, job.kernels))
    plan = _fastest_within(plain, _MOST_GROWTH[job.goal]) if job.goal in _MOST_GROWTH else plain
    is_late = job.most_instructions and (plan.instructions or 0) > job.most_instructions
    return _fastest_within(plain, _MOST_GROWTH["speed"]) if is_late else plan


def _fastest_within(plain: TflmPlan, growth: float) -> TflmPlan:
    for graph in faster_graphs(plain.graph, plain.job):
        plan = TflmPlan(plain.job, graph, plan_arena(graph, plain.job.kernels))
        if plan.arena.total_bytes <= growth * plain.arena.total_bytes and plan.fits_room:
            return plan
    return plain


def _overflow(blocks: Mapping[str, int], room: Mapping[str, int]) -> int:
    return sum(max(size - room[bank], 0) for bank, size in blocks.items())


def _stripped(graph: Graph) -> Graph:
    """Without what the library never reads."""
    biases = unscaled_biases(graph)
    return graph.substitute(
        {t: replace(t, name="", quantization=None if t in biases else t.quantization) for t in graph.tensors}
    )
