"""A model of the Cortex-M4's cycles, after section 3.3 of its Technical Reference Manual (Arm DDI 0439D).

- An instruction takes 1 cycle, multiplies and the DSP instructions included, unless listed here.
- A single load takes 2. It takes 1 after another single load whose result its address does not use.
- A single store takes 1 with an immediate offset. With a register offset it is timed as a load is.
- LDRD and STRD take 3. LDM, STM, PUSH and POP take 1 + N, for N words.
- A load or store takes 1 more when its address uses the result of the data operation just before it.
- A taken branch adds 2 for the refill (the manual gives 1 to 3). TBB and TBH take 2 before that.
- SDIV and UDIV take 7 (the manual gives 2 to 12). VDIV and VSQRT take 14, and a floating-point
  multiply-accumulate 3.
- IT takes 0 after a 16-bit instruction. An instruction that it skips is priced as if it ran.

Not modelled: flash wait states, bus contention, unaligned accesses, and stalls of the instruction fetch.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

REFILL = 2

_LISTING_LINE = re.compile(
    r"^ *([0-9a-f]+):\t([0-9a-f]{4}(?: [0-9a-f]{4})?) *\t(\S+)\t?([^@;<\n]*)", re.MULTILINE
)
_REGISTER = re.compile(r"\b(?:r\d+|sb|sl|fp|ip|sp|lr|pc)\b")
_FIXED_CYCLES = {
    ("ldrd", "strd"): 3,
    ("sdiv", "udiv"): 7,
    ("tbb", "tbh"): 2,
    ("vdiv", "vsqrt"): 14,
    ("vmla", "vmls", "vnmla", "vnmls", "vfma", "vfms", "vfnma", "vfnms"): 3,
}
_MULTIPLE = ("ldm", "stm", "push", "pop", "vldm", "vstm", "vpush", "vpop")
_LOADS, _STORES = ("ldr", "vldr"), ("str", "vstr")
_WITHOUT_RESULT = ("cmp", "cmn", "tst", "teq", "cb", "bx", "blx", "tbb", "tbh", *_MULTIPLE, *_LOADS, *_STORES)


@dataclass(frozen=True)
class Instruction:
    """As GNU objdump prints it."""

    mnemonic: str
    operands: str = ""
    size: int = 4

    @property
    def is_single_load(self) -> bool:
        return self.mnemonic.startswith(_LOADS) and not self.mnemonic.startswith("ldrd")

    @property
    def address_registers(self) -> list[str]:
        if self.mnemonic.startswith(_MULTIPLE):
            return _REGISTER.findall(self.operands.partition("{")[0]) or ["sp"]
        return _REGISTER.findall(self.operands.partition("[")[2])

    @property
    def first_operand(self) -> str:
        return self.operands.partition(",")[0]


def parse_listing(listing: str) -> dict[int, Instruction]:
    """The output of `objdump --disassemble`, by address."""
    return {
        int(address, 16): Instruction(mnemonic, operands.strip(), 2 * len(code.split()))
        for address, code, mnemonic, operands in _LISTING_LINE.findall(listing)
    }


def block_cycles(block: Sequence[Instruction]) -> int:
    """For instructions that run one after another, without the refill of a branch at the end."""
    before = [Instruction("nop"), *block[:-1]]
    return sum(
        _cycles(each, last) + _address_stall(each, last) for each, last in zip(block, before, strict=True)
    )


def _cycles(instruction: Instruction, previous: Instruction) -> int:
    mnemonic = instruction.mnemonic
    for mnemonics, cycles in _FIXED_CYCLES.items():
        if mnemonic.startswith(mnemonics):
            return cycles
    if mnemonic.startswith(_MULTIPLE):
        return 1 + _listed_words(instruction.operands)
    if mnemonic.startswith(_STORES) and len(instruction.address_registers) == 1:
        return 1
    if mnemonic.startswith((*_LOADS, *_STORES)):
        pipelined = previous.is_single_load and previous.first_operand not in instruction.address_registers
        return 1 if pipelined else 2
    return 0 if mnemonic.startswith("it") and previous.size == 2 else 1


def _address_stall(instruction: Instruction, previous: Instruction) -> int:
    computed = not previous.mnemonic.startswith(_WITHOUT_RESULT)
    return int(computed and previous.first_operand in instruction.address_registers)


def _listed_words(operands: str) -> int:
    """Of a list such as {r4, r5, lr} or {d8-d11}."""
    words = 0
    for item in operands.partition("{")[2].rstrip("}").split(", "):
        first, _, last = item.partition("-")
        words += (int(last[1:]) - int(first[1:]) + 1 if last else 1) * (2 if first.startswith("d") else 1)
    return words
