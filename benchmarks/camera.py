"""The camera converter alone: instructions, stack and flash in QEMU, beside what the budget predicts.

python -m benchmarks.camera [--core cortex-m7] [--size 96x128] [--frame 320x240]
"""

from __future__ import annotations

import argparse
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from tinyseg.assets import FIRMWARE
from tinyseg.board import CORES, Core
from tinyseg.camera import Converter, parse_camera
from tinyseg.camera.formats import FORMATS
from tinyseg.emit.camera import render_camera
from tinyseg.plan.camera import camera_cost
from tinyseg.target.emulator import linker_script, qemu_command

_DRIVER = Path(__file__).with_name("camera_driver.c")
_STRICT = ("-std=c99", "-Wall", "-Wextra", "-Werror", "-ffunction-sections", "-fdata-sections")
_SANITIZERS = ("-fsanitize=address,undefined", "-fno-sanitize-recover=all")
_SUPPORT = ("selftest/emulator.c", "ports/semihosting/port.c", "app/startup.c", "app/console.c")


@dataclass(frozen=True, eq=False)
class Measured:
    whole: np.ndarray
    by_rows: np.ndarray
    refuses_extra_row: bool
    instructions: int
    stack_bytes: int
    flash_bytes: int


def measure(
    converter: Converter, frame: np.ndarray, core: Core | None, flags: Sequence[str] = ("-O2",)
) -> Measured:
    """Without a core it runs on the host, under sanitizers, and the figures mean nothing."""
    height, width, channels = converter.shape
    compiler = ["arm-none-eabi-gcc", *core.flags] if core else ["cc", *_SANITIZERS]
    compiler += [
        *_STRICT,
        "-I.",
        *(f"-I{FIRMWARE / name}" for name in ("selftest", "app", "ports/semihosting")),
    ]
    sizes = [f"-DIMAGE_BYTES={height * width * channels}", f"-DIMAGE_ROW_BYTES={width * channels}"]
    support = [str(FIRMWARE / name) for name in (_SUPPORT if core else ["selftest/host.c"])]
    linking = (
        ["-nostartfiles", "--specs=nosys.specs", "-Wl,--gc-sections", "-Temulator.ld", "-O1"] if core else []
    )
    with TemporaryDirectory() as name:
        folder = Path(name)
        for file, text in {
            **render_camera(converter),
            "emulator.ld": linker_script(core) if core else "",
        }.items():
            (folder / file).write_text(text)
        (folder / "requests.bin").write_bytes(frame.tobytes())
        for command in (
            [*compiler, *flags, "-c", "tinyseg_camera.c"],
            [*compiler, *sizes, *linking, str(_DRIVER), *support, "tinyseg_camera.o", "-o", "driver"],
            qemu_command(core, folder / "driver")
            if core
            else ["env", "ASAN_OPTIONS=detect_leaks=0", "./driver"],
        ):
            subprocess.run(command, cwd=folder, check=True, timeout=300)
        layout = np.dtype([("images", "u1", (2, *converter.shape)), ("counts", "<u4", (4,))])
        (reply,) = np.frombuffer((folder / "replies.bin").read_bytes(), layout)
        with (folder / "tinyseg_camera.o").open("rb") as elf:
            headers = [section.header for section in ELFFile(elf).iter_sections()]
    rate, ticks, stack, refuses = reply["counts"].tolist()
    flash = sum(header.sh_size for header in headers if header.sh_flags & SH_FLAGS.SHF_ALLOC)
    whole, by_rows = reply["images"]
    return Measured(whole, by_rows, bool(refuses), round(ticks * 1e6 / max(rate, 1)), stack, flash)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--core", choices=CORES, default="cortex-m7")
    parser.add_argument("--size", default="96x128", help="The image's height and width.")
    parser.add_argument("--frame", default="320x240", help="The frame's width and height.")
    arguments = parser.parse_args()
    core, (height, width) = CORES[arguments.core], map(int, arguments.size.split("x"))
    print("| Format | Channels | Instructions | Estimate | Flash | Bound | Stack | Bound | State |")
    for name in FORMATS:
        for channels in (1, 3):
            converter = Converter(parse_camera(f"{arguments.frame},{name}"), (height, width, channels))
            frame = np.random.default_rng(0).integers(256, size=converter.camera.frame_bytes, dtype=np.uint8)
            real, cost = measure(converter, frame, core), camera_cost(converter, core)
            assert np.array_equal(real.whole, converter.convert(frame))
            figures = [real.instructions, cost.instructions, real.flash_bytes, cost.flash_bytes]
            figures += real.stack_bytes, cost.stack_bytes, cost.state_bytes
            print(f"| {name} | {channels} | {' | '.join(f'{each:,}' for each in figures)} |")


if __name__ == "__main__":
    main()
