"""Models the Cortex-M4 cycles of one inference under each runtime, for a folder of int8 models.

    python -m benchmarks.cycles FOLDER [--cache FILE]

Both runtimes run on QEMU's Cortex-M4, with a plugin that counts each block of code and each taken branch.
The instructions that really ran are then priced by the one set of rules in benchmarks/cortex_m4.py.
The result is a model at zero wait states, not a measurement.

TFLite Micro needs TFLM_ROOT, and a TFLM_LIBRARY for the Cortex-M4, unless the cache has its figures.
"""

from __future__ import annotations

import hashlib
import json
import re
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory

from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from benchmarks.common import Model, Trial, folder_parser, markdown_table, read_models, run_command, run_trial
from benchmarks.cortex_m4 import REFILL, Instruction, block_cycles, parse_listing
from tinyseg.errors import GateError, TinysegError
from tinyseg.plan.budget import Runtime
from tinyseg.target.harness import Request
from tinyseg.tools import HOST_COMPILER, QEMU, execute

_PLUGIN_SOURCE = Path(__file__).with_name("count_blocks.c")
_RULES = Path(__file__).with_name("cortex_m4.py")
_COUNT_TOLERANCE = 120
"""The machine's counter ticks every 40 instructions, and also covers the call that reads it."""


@dataclass(frozen=True)
class Cost:
    instructions: int
    cycles: int


@dataclass(frozen=True)
class Block:
    start: int
    length: int
    runs: int
    jumps: int


def model_cycles(model: Model, runtime: Runtime) -> Cost:
    with run_trial(model, "cortex-m4", runtime) as trial:
        blocks = _count_blocks(trial)
        code = parse_listing(_output("arm-none-eabi-objdump", "--disassemble", str(trial.bench.elf)))
    instructions = sum(block.length * block.runs for block in blocks)
    if abs(instructions - trial.result.instructions) > _COUNT_TOLERANCE:
        raise GateError(
            f"The trace of {model.name} has {instructions} instructions, but the machine's counter has "
            f"{trial.result.instructions}. Try QEMU 7.2, with which the plugin is tested."
        )
    cycles = (block_cycles(list(_walk(code, block))) * block.runs + REFILL * block.jumps for block in blocks)
    return Cost(instructions, sum(cycles))


def _walk(code: Mapping[int, Instruction], block: Block) -> Iterator[Instruction]:
    address = block.start
    for _ in range(block.length):
        yield code[address]
        address += code[address].size


def _count_blocks(trial: Trial) -> list[Block]:
    """From the entry of `tinyseg_run` until the harness next reads its counter."""
    start, stop = (_address(trial.bench.elf, name) for name in ("tinyseg_run", "platform_ticks"))
    defines = (f"-DSTART={start}", f"-DSTOP={stop}", f"-DAPI_VERSION={_plugin_api_version()}")
    compile_plugin = (
        HOST_COMPILER.program,
        "-O2",
        "-shared",
        "-fPIC",
        *defines,
        _PLUGIN_SOURCE,
        "-o",
        "count.so",
    )
    with TemporaryDirectory(prefix="tinyseg-") as name:
        folder, harness = Path(name), trial.bench.harness
        harness.write_requests(folder, [Request(trial.image)])
        if log := execute(compile_plugin, folder) or execute(
            (*harness.command, "-plugin", "./count.so"), folder
        ):
            raise TinysegError(f"Counting blocks needs a QEMU with plugins, such as Debian's.\n{log}")
        return [Block(*map(int, line.split())) for line in (folder / "blocks.txt").read_text().splitlines()]


def _address(elf: Path, function: str) -> int:
    with elf.open("rb") as file:
        table = ELFFile(file).get_section_by_name(".symtab")
        assert isinstance(table, SymbolTableSection)
        return next(symbol["st_value"] & ~1 for symbol in table.iter_symbols() if symbol.name == function)


def _plugin_api_version() -> int:
    major = int(re.findall(r"\d+", _output(QEMU.program, "--version"))[0])
    return 1 if major < 9 else 2


def _output(*command: str) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def tflm_cycles(model: Model, cache: Path | None) -> Cost:
    """A cached figure holds until the model's file or the timing rules change."""
    if cache is None:
        return model_cycles(model, "tflm")
    try:
        entries = json.loads(cache.read_bytes()) if cache.exists() else {}
    except (OSError, ValueError) as error:
        raise TinysegError(f"The cache {cache} is unreadable. Delete it, or name another.") from error
    digest = hashlib.sha256(model.path.read_bytes() + _RULES.read_bytes()).hexdigest()
    key = f"{model.name} {digest[:16]}"
    if key not in entries:
        entries[key] = asdict(model_cycles(model, "tflm"))
        cache.write_text(json.dumps(entries, indent=1) + "\n", encoding="utf-8")
    return Cost(**entries[key])


def format_table(rows: Sequence[tuple[Model, Cost, Cost]]) -> str:
    """Each row has a model, TFLite Micro's cost and native's."""
    lines = []
    for model, theirs, ours in rows:
        counts = (theirs.instructions, theirs.cycles, ours.instructions, ours.cycles)
        ratio = f"{theirs.cycles / ours.cycles:.2f}x"
        lines.append([f"`{model.name}`", *(f"{count / 1e6:.1f}" for count in counts), ratio])
    if ratios := [theirs.cycles / ours.cycles for model, theirs, ours in rows if model.segments]:
        lines.insert(len(ratios), ["**Geometric mean**", *[""] * 4, f"**{geometric_mean(ratios):.2f}x**"])
    figures = [
        f"{name}, M {what}" for name in ("tflm", "native") for what in ("instructions", "modelled cycles")
    ]
    return markdown_table(["Model", *figures, "Cycles, tflm over native"], lines)


def main() -> None:
    parser = folder_parser(__doc__)
    parser.add_argument("--cache", type=Path, help="a JSON file that keeps TFLite Micro's figures")
    arguments = parser.parse_args()
    models = read_models(arguments.folder)
    theirs = [tflm_cycles(model, arguments.cache) for model in models]
    ours = [model_cycles(model, "native") for model in models]
    print(format_table(list(zip(models, theirs, ours, strict=True))))


if __name__ == "__main__":
    run_command(main)
