"""Spends spare flash on speed: some layers have a larger form that takes fewer instructions."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from tinyseg.graph.tflite import serialize_tflite
from tinyseg.plan.job import Job
from tinyseg.plan.layers import Layer
from tinyseg.plan.linking import Linked
from tinyseg.plan.native_sizes import flash_bytes, growth_bytes, weight_bytes

# Unless the goal is speed, the library stays below the .tflite file plus this. An interpreter takes more.
_FLASH_BEYOND_MODEL = 40 * 1024
_LEAST_INSTRUCTIONS_A_BYTE = 20
_PIXEL_TABLE_BYTES_A_CHANNEL = 260


def spend_flash(linked: Linked, job: Job) -> Linked:
    """Switches layers to their larger form, best bargain first, for as long as the flash lasts."""
    saved: Counter[Layer] = Counter()
    for entry in linked.entries:
        if larger := entry.work.larger:
            a_step = entry.work.tally.instructions(job.core.name) - larger.tally.instructions(job.core.name)
            saved[entry.layer] += round(a_step * entry.step_count)
    if not saved:
        return linked
    spare, present, chosen = _spare_bytes(linked, job), linked.functions, set()

    def price(layer: Layer) -> int:
        return growth_bytes(layer.work, present, job.kernels)

    for layer in sorted(saved, key=lambda each: -saved[each] / max(price(each), 1)):
        if (size := price(layer)) <= spare and is_bargain(saved[layer], size):
            assert layer.work.larger
            spare, present = spare - size, present | layer.work.larger.parameters.functions
            chosen.add(layer)
    entries = (
        replace(e, work=e.work.larger) if e.layer in chosen and e.work.larger else e for e in linked.entries
    )
    return replace(linked, entries=tuple(entries))


def is_bargain(instructions: int, flash: int) -> bool:
    return instructions > _LEAST_INSTRUCTIONS_A_BYTE * max(flash, 0)


def _spare_bytes(linked: Linked, job: Job) -> int:
    """The plan must not depend on the pixel table, so a whole one is always set aside."""
    room = job.flash_room
    if job.goal != "speed":
        room = min(room, len(serialize_tflite(job.graph)) + _FLASH_BEYOND_MODEL)
    used = flash_bytes(linked, job) - weight_bytes(linked.entries[0].work.parameters)
    return room - used - _PIXEL_TABLE_BYTES_A_CHANNEL * job.graph.input.hwc[2]
