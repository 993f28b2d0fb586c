"""What turning a camera's frames into the model's image costs. `benchmarks/camera.py` measures it."""

from __future__ import annotations

from dataclasses import dataclass

from tinyseg.board import Core
from tinyseg.camera import Converter

# By the count of components that are read, with memset.
_CODE_BYTES = {1: 800, 3: 1600}
_STACK_BYTES = 256
# Instructions for one tap: with Thumb-2, and on the Cortex-M0+.
_TAP = {"one": (3, 5), "rgb888": (7, 11), "rgb565": (7.6, 20), "yuyv": (5.5, 11)}
_ELSEWHERE_ON_M0 = 1.4
_CALL = 30


@dataclass(frozen=True)
class CameraCost:
    state_bytes: int
    """The `tinyseg_camera` struct."""
    stack_bytes: int
    flash_bytes: int
    """This and the stack are upper bounds. The instructions are estimates."""
    push_instructions: int
    pull_instructions: int
    instructions: int
    """For one frame."""


def camera_cost(converter: Converter, core: Core) -> CameraCost:
    (height, width, channels), crop_height = converter.shape, converter.camera.window.height
    form, taps, planes = converter.camera.pixel_format, converter.across.taps, converter.planes
    components, is_m0 = len(converter.gains), core.name == "cortex-m0plus"

    tap = _TAP["one" if components == 1 else form.layout][is_m0] + 2 * form.is_big_endian
    elsewhere = _ELSEWHERE_ON_M0 if is_m0 else 1
    push = _CALL + round(width * (taps * tap + elsewhere * (6 + 6 * planes + 5 * (components > planes))))
    pull = _CALL + round(width * elsewhere * (1 + 4 * planes + (2 + 7 * converter.is_yuv) * channels))

    tables = 2 * width * (1 + taps) + 2 * height + 4 * max(height, crop_height) + 4 * channels * (planes + 1)
    return CameraCost(
        state_bytes=4 + 4 * width * planes,
        stack_bytes=_STACK_BYTES,
        flash_bytes=_CODE_BYTES[components] + tables,
        push_instructions=push,
        pull_instructions=pull,
        instructions=push * crop_height + pull * height,
    )
