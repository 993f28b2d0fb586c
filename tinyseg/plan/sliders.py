"""What the assembler makes of the macros for depthwise convolution on DSP cores."""

from __future__ import annotations

from tinyseg.plan.layers import Function

_UNROLL = 4


def access_instructions(step: int) -> int:
    """The most that a load or store takes, with the step to the next."""
    return 1 + sum(step >= limit for limit in (2**8, 2**12, 2**20))


def slider_bytes(slider: Function) -> int:
    """As if every instruction took four bytes."""
    in_step, advance, pixels, out_step = slider.arguments[3:7]
    load, store = access_instructions(in_step), access_instructions(out_step)
    if slider.name == "ts_slide_3x3":
        column, copies = 3 * load + 1, _copies(pixels - 1) + 1
        return 4 * (40 + 2 * column + copies * (advance * column + 12 + store))
    edge = min(1 + -(-3 // advance), pixels)
    column, copies = 5 * load + 2, _copies(pixels - edge) + edge
    return 4 * (55 + (5 - advance) * column + copies * (advance * column + 24 + store))


def _copies(pixels: int) -> int:
    """Of a pixel's code: those in the loop, and those left over."""
    return min(pixels, _UNROLL + pixels % _UNROLL)
