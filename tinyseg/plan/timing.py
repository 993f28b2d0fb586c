"""From instructions to time at a board's clock. The range is modelled: none of it was measured on a board."""

from __future__ import annotations

from tinyseg.board import Board

# The least and the most cycles that an instruction of the native runtime takes, on average. The least is for
# memory without wait states. The most adds about a third for flash wait states and cache misses, since the
# weights stream from flash.
CYCLES_AN_INSTRUCTION = {
    # A load or store takes 2 cycles, a taken branch 2, and the multiplier is taken to be the 1-cycle one.
    "cortex-m0plus": (1.35, 2.0),
    # As the M4, but a multiply-accumulate takes 2 cycles, and a long multiply 3 to 5.
    "cortex-m3": (1.5, 2.1),
    # `python -m benchmarks.cycles` prices the executed instructions by the manual's timings: 1.4 to 1.6.
    "cortex-m4": (1.35, 2.0),
    "cortex-m33": (1.35, 2.0),
    # Issues a load beside a multiply, but only one multiply a cycle, and those are most of an inner loop.
    "cortex-m7": (0.8, 1.3),
    # A vector instruction takes 2 cycles, of which 1 can overlap its neighbour's. A gather takes more.
    "cortex-m55": (1.2, 2.2),
    # Its instructions are those of an M0+, which needs up to twice as many as a core with more registers.
    "xtensa-lx7": (0.6, 2.0),
}


def milliseconds(instructions: int, board: Board) -> tuple[float, float]:
    """The shortest and the longest time that they are expected to take."""
    least, most = CYCLES_AN_INSTRUCTION[board.core_name]
    at_one_cycle = instructions / (1000 * board.clock_mhz)
    return least * at_one_cycle, most * at_one_cycle


def instructions_within(milliseconds: float, board: Board) -> int:
    """The most instructions whose longest time is within this."""
    return int(milliseconds * 1000 * board.clock_mhz / CYCLES_AN_INSTRUCTION[board.core_name][1])
