"""The order in which rows are made, and how long each must be kept."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tinyseg.plan.layers import PADDING_ROW, Layer, Program, Rows, round_up

ROW_ALIGNMENT = 4


@dataclass(frozen=True, eq=False)
class Flow:
    """How a layer's steps, counted from 0, depend on those of the layers that it reads."""

    layer: Layer
    rank: int
    row_bytes: int
    """In the workspace: 0 for the caller's output."""
    rows: np.ndarray
    """The rows that it makes."""
    first_writes: np.ndarray
    """The step that starts each of those rows."""
    last_writes: np.ndarray
    inputs: tuple[Rows, ...]
    """Those in the workspace, the one with the longest history first."""
    needs: tuple[list[int], ...]
    """For each input and step, how many steps of that input must be done."""
    last_reads: tuple[tuple[np.ndarray, np.ndarray], ...]
    """For each input, the rows that are read (as indices into its `rows`) and the last step to do so."""
    step_instructions: float

    @property
    def instructions(self) -> float:
        return self.step_instructions * len(self.layer.steps)

    @property
    def total_bytes(self) -> int:
        return self.row_bytes * len(self.rows)


@dataclass(frozen=True)
class Task:
    """One run of a layer. A layer that is computed again, instead of kept, has several."""

    flow: Flow
    sources: tuple[int, ...]
    """The task that makes each of the flow's inputs."""
    is_eager: bool = False
    """Runs as soon as it can, and not when its rows are wanted."""
    is_once_only: bool = False
    """What it reads is gone afterwards, so it cannot be computed again."""


@dataclass(frozen=True, eq=False)
class Schedule:
    tasks: tuple[Task, ...]
    results: tuple[int, ...]
    """The tasks that must run to their end: the output's and the logits'."""
    order: np.ndarray
    """The task that takes a step at each time."""
    times: list[np.ndarray]
    """When each task takes its steps."""
    births: list[np.ndarray]
    deaths: list[np.ndarray]
    """For each task, the first and the last time at which each of its rows is in use."""

    @cached_property
    def live_bytes(self) -> np.ndarray:
        sizes = np.repeat([task.flow.row_bytes for task in self.tasks], list(map(len, self.births)))
        length = len(self.order) + 1
        born = np.bincount(np.concatenate(self.births), sizes, length)
        freed = np.bincount(np.concatenate(self.deaths) + 1, sizes, length)
        return np.cumsum(born - freed)[:-1].astype(np.int64)

    @cached_property
    def peak_bytes(self) -> int:
        return int(self.live_bytes.max())

    @cached_property
    def instructions(self) -> float:
        return sum(
            task.flow.step_instructions * len(times)
            for task, times in zip(self.tasks, self.times, strict=True)
        )

    @cached_property
    def held_at_peak(self) -> list[int]:
        """The bytes of each task that are live when the workspace is fullest."""
        time = self.live_bytes.argmax()
        return [
            task.flow.row_bytes * int(np.count_nonzero((births <= time) & (deaths >= time)))
            for task, births, deaths in zip(self.tasks, self.births, self.deaths, strict=True)
        ]


def first_schedule(program: Program, core: str) -> Schedule:
    """Every layer once: the fastest."""
    flows: dict[Rows, Flow] = {}
    for layer in program.layers:
        flows[layer.output] = _flow(layer, flows, core, is_output=layer is program.layers[-1])
    tasks = [Task(flow, tuple(flows[source].rank for source in flow.inputs)) for flow in flows.values()]
    return run_tasks(tasks, (len(tasks) - 1, flows[program.logits].rank))


def _flow(layer: Layer, earlier: Mapping[Rows, Flow], core: str, is_output: bool) -> Flow:
    steps = np.array(layer.steps)
    rows, first_writes, counts = np.unique(
        np.array(layer.writes)[steps], return_index=True, return_counts=True
    )
    inputs = sorted((source for source in layer.inputs if source in earlier), key=lambda s: -earlier[s].rank)
    needs, last_reads = [], []
    for source in inputs:
        made = earlier[source]
        read = np.array([each.rows for each in layer.reads if each.source is source])[:, steps]
        is_real, indices = read != PADDING_ROW, np.searchsorted(made.rows, read)
        needs.append(((made.last_writes[indices] + 1) * is_real).max(axis=0).tolist())
        last = np.full(len(made.rows), -1)
        np.maximum.at(last, indices[is_real], np.nonzero(is_real)[1])
        last_reads.append((np.flatnonzero(last >= 0), last[last >= 0]))
    row_bytes = 0 if is_output else round_up(layer.output.row_bytes, ROW_ALIGNMENT)
    last_writes = first_writes + counts - 1
    return Flow(
        layer,
        len(earlier),
        row_bytes,
        rows,
        first_writes,
        last_writes,
        tuple(inputs),
        tuple(needs),
        tuple(last_reads),
        layer.step_tally(layer.work).instructions(core),
    )


def run_tasks(tasks: Sequence[Task], results: tuple[int, ...]) -> Schedule:
    """Pulls rows from the results, so that each is made as late as it can be and freed at its last read."""
    order = np.array(_order(tasks, results))
    counts = np.bincount(order, minlength=len(tasks)).tolist()
    by_task, start, times = np.argsort(order, kind="stable"), 0, []
    births, deaths = [], []
    for task, count in zip(tasks, counts, strict=True):
        times.append(by_task[start : start + count])
        start += count
        first, last = task.flow.first_writes, task.flow.last_writes
        if count < len(task.flow.layer.steps):
            first, last = first[first < count], np.minimum(last[first < count], count - 1)
        births.append(times[-1][first])
        deaths.append(times[-1][last])
    for task, own_times in zip(tasks, times, strict=True):
        for source, (rows, steps) in zip(task.sources, task.flow.last_reads, strict=True):
            if len(own_times) < len(task.flow.layer.steps):  # It stopped early: nothing wanted its last rows.
                if not len(own_times):
                    continue
                is_made = rows < len(deaths[source])
                rows, steps = rows[is_made], np.minimum(steps[is_made], len(own_times) - 1)
            deaths[source][rows] = np.maximum(deaths[source][rows], own_times[steps])
    return Schedule(tuple(tasks), results, order, times, births, deaths)


def _order(tasks: Sequence[Task], results: tuple[int, ...]) -> list[int]:
    needs = [tuple(zip(task.sources, task.flow.needs, strict=True)) for task in tasks]
    lengths = [len(task.flow.layer.steps) for task in tasks]
    followers: list[list[int]] = [[] for _ in tasks]
    for index, task in enumerate(tasks):
        for source in task.sources if task.is_eager else ():
            followers[source].append(index)
    done, order = [0] * len(tasks), []

    def follow(leader: int) -> None:
        for eager in followers[leader]:
            while done[eager] < lengths[eager] and all(
                done[s] >= need[done[eager]] for s, need in needs[eager]
            ):
                done[eager] += 1
                order.append(eager)
                follow(eager)

    wanted = [(result, lengths[result]) for result in reversed(results)]
    while wanted:
        current, count = wanted[-1]
        step = done[current]
        if step >= count:
            wanted.pop()
            continue
        for source, need in needs[current]:
            if done[source] < need[step]:
                wanted.append((source, need[step]))
                break
        else:
            done[current] = step + 1
            order.append(current)
            if followers[current]:
                follow(current)
    return order
