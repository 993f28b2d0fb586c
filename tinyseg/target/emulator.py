"""QEMU's Cortex-M machines. Each has one large RAM, which stands in for a board's flash and banks."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from tinyseg.board import Bank, Core, Region
from tinyseg.emit.render import render
from tinyseg.tools import QEMU

_CODE_BYTES = 8 * 2**20
_VECTOR_BYTES = 1024


@dataclass(frozen=True)
class _Machine:
    boot: int
    """Where the core looks for its vector table."""
    memory: int
    memory_mib: int
    counter: int
    """The address of the FPGA's free-running counter."""


_MACHINES = {
    "mps2-an385": _Machine(0, 0x21000000, 16, 0x40028018),
    "mps2-an386": _Machine(0, 0x21000000, 16, 0x40028018),
    "mps2-an500": _Machine(0, 0x60000000, 16, 0x40028018),
    "mps2-an505": _Machine(0x10000000, 0x80000000, 16, 0x40302018),
    "mps3-an547": _Machine(0, 0x60000000, 64, 0x49302018),
}


def linker_script(core: Core) -> str:
    machine = _MACHINES[core.machine]
    code = Region(origin=machine.memory, size=_CODE_BYTES)
    return render(
        "project/emulator.ld.j2",
        title=f"QEMU's {core.machine}",
        boot=Region(origin=machine.boot, size=_VECTOR_BYTES),
        flash=code,
        banks=[Bank(name="MAIN", origin=code.end, size=machine.memory_mib * 2**20 - code.size)],
        counter=machine.counter,
    )


def qemu_command(core: Core, elf: Path) -> tuple[str, ...]:
    """With `-icount shift=0`, each instruction advances the machine's clock by one nanosecond.

    Without `sleep=off`, real time leaks into that clock, and counts differ by a tick from run to run.
    """
    return (
        *(QEMU.program, "-machine", core.machine, "-icount", "shift=0,sleep=off", "-semihosting"),
        *("-display", "none", "-monitor", "none", "-serial", "none", "-nic", "none", "-kernel", str(elf)),
    )
