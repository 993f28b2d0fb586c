"""The native runtime's plan: layers, the order of their rows, and each row's place."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from tinyseg.graph import Tensor
from tinyseg.plan.flash import spend_flash
from tinyseg.plan.job import Footprint, Job, LayerCost
from tinyseg.plan.linking import Linked, check_rows, link
from tinyseg.plan.lower import checked_logits, lower
from tinyseg.plan.native_sizes import flash_bytes, stack_bytes, weight_bytes
from tinyseg.plan.placement import Placement, place, scratch_bytes
from tinyseg.plan.schedule import Schedule, first_schedule
from tinyseg.plan.search import leaner_schedules

# The most instructions that each goal may take, as a multiple of the fastest schedule's.
_ALLOWANCE = {"speed": 1.0, "balanced": 1.15, "ram": 3.0}
# Whatever the goal, these are tried in turn until the workspace fits.
_ALLOWANCES_TO_FIT = (1.15, 1.5, 3.0)
# A schedule must save this share of its RAM for each share of instructions that it adds.
_WORTH = {"speed": 0.0, "balanced": 0.5, "ram": 0.05}


@dataclass(frozen=True, eq=False)
class NativePlan:
    schedule: Schedule
    placement: Placement
    linked: Linked
    logits: Tensor
    footprint: Footprint


def plan_native(job: Job) -> NativePlan:
    program = lower(job)
    check_rows(program)
    schedule, placement = _choose(first_schedule(program, job.core.name), job)
    linked = spend_flash(link(job, program, schedule, placement), job)
    layers = tuple(_layer_costs(schedule, linked, placement.scratch_bytes, job.core.name))
    footprint = Footprint(
        blocks=placement.blocks,
        state_bytes=4 * len(placement.blocks),
        stack_bytes=stack_bytes(linked, len(placement.blocks)),
        flash_bytes=flash_bytes(linked, job.kernels),
        layers=layers,
        peak=_peak(schedule, placement.scratch_bytes),
        instructions_estimate=sum(layer.instructions_estimate or 0 for layer in layers),
    )
    return NativePlan(schedule, placement, linked, checked_logits(job), footprint)


def _choose(fastest: Schedule, job: Job) -> tuple[Schedule, Placement]:
    """The goal's own choice if it fits, else the fastest that does, else the smallest."""
    scratch, room = scratch_bytes(fastest), sum(job.room.values())
    found = leaner_schedules(fastest, _ALLOWANCE[job.goal])
    chosen = min(found, key=lambda s: (s.peak_bytes + scratch) * s.instructions ** _WORTH[job.goal])
    placement = place(chosen, job.room)
    for allowance in _ALLOWANCES_TO_FIT:
        if placement.fits(job.room) or allowance < _ALLOWANCE[job.goal]:
            continue
        if allowance > _ALLOWANCE[job.goal]:
            found += leaner_schedules(fastest, allowance)
        smallest = min(found, key=lambda s: s.peak_bytes)
        hopeful = sorted((s for s in found if s.peak_bytes + scratch <= room), key=lambda s: s.instructions)
        for schedule in (*hopeful, smallest):
            if schedule.peak_bytes < chosen.peak_bytes and not placement.fits(job.room):
                chosen, placement = schedule, place(schedule, job.room)
    return chosen, placement


def _layer_costs(schedule: Schedule, linked: Linked, scratch: int, core: str) -> Iterator[LayerCost]:
    for entry in linked.entries:
        layer, times = entry.layer, schedule.times[entry.task]
        yield LayerCost(
            name=entry.name,
            op=layer.node.op if layer.node else "INPUT",
            shape=layer.shape,
            macs=round(layer.work.macs * len(times)),
            weight_bytes=0 if entry.is_repeat else weight_bytes(entry.work.parameters),
            live_bytes=scratch + int(schedule.live_bytes[times].max()),
            instructions_estimate=round(entry.tally.instructions(core)),
        )


def _peak(schedule: Schedule, scratch: int) -> tuple[tuple[str, int], ...]:
    held = {"scratch": scratch}
    for task, size in zip(schedule.tasks, schedule.held_at_peak, strict=True):
        name = task.flow.layer.output.name
        held[name] = held.get(name, 0) + size
    return tuple(sorted(((name, size) for name, size in held.items() if size), key=lambda pair: -pair[1]))
