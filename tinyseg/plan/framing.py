"""What a camera adds to either runtime's footprint."""

from __future__ import annotations

from dataclasses import replace

from tinyseg.plan.camera import CameraCost, camera_cost
from tinyseg.plan.job import Footprint, Job
from tinyseg.plan.layers import round_up


def camera_share(job: Job) -> CameraCost:
    """In rows mode, the model's state also holds one row of the image."""
    if not job.converter:
        return CameraCost(0, 0, 0, 0, 0, 0)
    cost, (_, width, channels) = camera_cost(job.converter, job.core), job.graph.input.hwc
    return replace(cost, state_bytes=cost.state_bytes + round_up(width * channels, 4) * job.rows)


def with_camera(footprint: Footprint, job: Job) -> Footprint:
    camera = camera_share(job)
    estimate, call = footprint.instructions_estimate, footprint.call_instructions_estimate
    if call:
        # The call that pulls a row of the image also takes the input layer's step.
        step = (footprint.layers[0].instructions_estimate or 0) // job.graph.input.hwc[0]
        call = max(call, camera.push_instructions, camera.pull_instructions + step)
    return replace(
        footprint,
        state_bytes=footprint.state_bytes + camera.state_bytes,
        stack_bytes=max(footprint.stack_bytes, camera.stack_bytes),
        flash_bytes=footprint.flash_bytes + camera.flash_bytes,
        instructions_estimate=estimate and estimate + camera.instructions,
        call_instructions_estimate=call,
    )
