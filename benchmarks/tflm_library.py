"""A TFLite Micro library in the emulator. It is linked once, and then takes any model from a file."""

from __future__ import annotations

import argparse
import os
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.common import BOARDS
from tinyseg.assets import FIRMWARE
from tinyseg.board import CORES, Core
from tinyseg.emit.render import render
from tinyseg.emit.tflm import registration
from tinyseg.errors import GateError, TinysegError
from tinyseg.graph import Graph
from tinyseg.graph.oracle import oracle
from tinyseg.plan.job import Goal, Job
from tinyseg.plan.tflm import TflmPlan, plan_tflm
from tinyseg.plan.tflm_kernels import KERNELS
from tinyseg.target.emulator import linker_script, qemu_command
from tinyseg.tools import execute

_SOURCES = Path(__file__).with_name("tflm_probe")
_INVOKE, _SHRINK_FIRST = 0, 1
_ROOMY_BYTES = 2**22
_SECONDS = 900


@dataclass(frozen=True)
class Library:
    """`arenas` is the size of the one arena, or those of the persistent one and the tensors' one."""

    core: Core
    archive: Path
    program: Path

    def plan(self, graph: Graph, goal: Goal = "balanced") -> TflmPlan:
        return plan_tflm(Job(graph, "logits", None, self.core, {"RAM": _ROOMY_BYTES}, goal))

    def count(self, model: bytes, graph: Graph, arenas: Sequence[int] = (_ROOMY_BYTES,)) -> list[int]:
        """The instructions of each operator, on seeded noise. The output must be the oracle's for `graph`."""
        tensor = np.random.default_rng(0).integers(-128, 128, graph.input.shape, dtype=np.int8)
        replies, log = self._ask(_INVOKE, model, arenas, tensor.tobytes())
        if log:
            raise GateError(f"The model does not run on the {self.core.name} in {arenas} bytes. {log}")
        if not replies.endswith(oracle(graph)(tensor).tobytes()):
            raise GateError(f"The output on the {self.core.name} is not the oracle's.")
        instructions, ticks, *counts = np.frombuffer(replies[: -graph.output.nbytes], "<u4").tolist()
        return [round(count * instructions / ticks) for count in counts]

    def count_plan(self, plan: TflmPlan) -> list[int]:
        return self.count(plan.flatbuffer, plan.job.graph, [plan.arena.total_bytes])

    def smallest(self, model: bytes, arenas: Sequence[int], which: int = 0) -> int:
        """Shrinks one arena by 16 bytes at a time, until AllocateTensors fails."""
        replies, _ = self._ask(_SHRINK_FIRST + which, model, arenas)
        if not replies:
            raise GateError(f"The model does not load on the {self.core.name} in {arenas} bytes.")
        return int(np.frombuffer(replies, "<u4")[-1])

    def _ask(
        self, task: int, model: bytes, arenas: Sequence[int], tensor: bytes = b""
    ) -> tuple[bytes, str | None]:
        with TemporaryDirectory(prefix="tinyseg-") as name:
            request, replies = (
                struct.pack("<4I", task, len(model), *[*arenas, 0][:2]),
                Path(name, "replies.bin"),
            )
            Path(name, "requests.bin").write_bytes(request + model + tensor)
            replies.touch()
            log = execute(qemu_command(self.core, self.program), Path(name), _SECONDS)
            return replies.read_bytes(), log


def link_library(core: Core, archive: Path, folder: Path) -> Library:
    """In a `folder` that served the same core before, only what changed is compiled."""
    generated = {
        "operators.inc": "".join(f"resolver.{registration(op, core.kernels)};\n" for op in KERNELS),
        "emulator.ld": linker_script(core),
        "toolchain.cmake": render("project/toolchain.cmake.j2", core=core),
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in generated.items():
        if not (folder / name).exists() or (folder / name).read_text(encoding="utf-8") != text:
            (folder / name).write_text(text, encoding="utf-8")
    paths = {
        "CMAKE_TOOLCHAIN_FILE": folder / "toolchain.cmake",
        "GENERATED": folder,
        "FIRMWARE": FIRMWARE,
        "TFLM_ROOT": Path(os.environ["TFLM_ROOT"]),
        "TFLM_LIBRARY": archive,
    }
    defines = [f"-D{name}={path.absolute()}" for name, path in paths.items()]
    for command in (["cmake", "-S", str(_SOURCES), "-B", "build", *defines], ["cmake", "--build", "build"]):
        if log := execute(command, folder):
            raise TinysegError(f"The probe does not build:\n{log}")
    return Library(core, archive.absolute(), (folder / "build/probe.elf").absolute())


def library_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("libraries", help="the path of each core's library, with {core} for its name")
    parser.add_argument("--core", action="append", choices=list(CORES), help="the M4, M7 and M55 otherwise")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the linked programs for the next run")
    return parser


@contextmanager
def open_libraries(arguments: argparse.Namespace) -> Iterator[list[Library]]:
    """Those that the arguments of `library_parser` name."""
    cores = arguments.core or sorted(BOARDS, key=list(CORES).index)
    if not os.environ.get("TFLM_ROOT") or ("{core}" not in arguments.libraries and len(cores) > 1):
        raise TinysegError("Set TFLM_ROOT, and put {core} in the libraries' path: each core needs its own.")
    with nullcontext(arguments.keep) if arguments.keep else TemporaryDirectory(prefix="tinyseg-") as folder:
        yield [
            link_library(CORES[core], Path(arguments.libraries.replace("{core}", core)), Path(folder, core))
            for core in cores
        ]
