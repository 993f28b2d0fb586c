"""Finding and running the programs that tinyseg does not bring with it."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from tinyseg.errors import TinysegError

_SHOWN_LINES = 25
_COMPLAINT = re.compile(r"\b(error|ld:|fatal)", re.IGNORECASE)


@dataclass(frozen=True)
class Tool:
    program: str
    packages: str
    """Debian's and Ubuntu's, or else conda-forge's."""
    installer: str = "on Debian or Ubuntu: sudo apt install"

    @property
    def is_installed(self) -> bool:
        return shutil.which(self.program) is not None


CROSS_COMPILER = Tool(
    "arm-none-eabi-gcc", "gcc-arm-none-eabi libnewlib-arm-none-eabi libstdc++-arm-none-eabi-newlib"
)
CMAKE = Tool("cmake", "cmake")
NINJA = Tool("ninja", "ninja-build")
MAKE = Tool("make", "make")
QEMU = Tool("qemu-system-arm", "qemu-system-arm")
RENODE = Tool("renode", "renode-cli", "conda install -c conda-forge")
HOST_COMPILER = Tool("cc", "gcc libc6-dev")


def cross_tools() -> tuple[Tool, ...]:
    return CROSS_COMPILER, CMAKE, MAKE if MAKE.is_installed and not NINJA.is_installed else NINJA


def missing(tools: Iterable[Tool]) -> str | None:
    """A sentence that names what to install, if anything."""
    absent: dict[str, list[Tool]] = {}
    for tool in tools:
        if not tool.is_installed:
            absent.setdefault(tool.installer, []).append(tool)
    sentences = (
        f"Install {', '.join(tool.program for tool in group)} "
        f"({installer} {' '.join(tool.packages for tool in group)})."
        for installer, group in absent.items()
    )
    return " ".join(sentences) or None


def missing_tflm() -> str | None:
    if os.environ.get("TFLM_ROOT") and os.environ.get("TFLM_LIBRARY"):
        return None
    return "Set TFLM_ROOT and TFLM_LIBRARY to your TFLite Micro tree and to its library for this core."


def execute(command: Sequence[str | Path], directory: Path, timeout: float | None = None) -> str | None:
    """Run a program to its end. None if it succeeds, or else the lines that say why not."""
    try:
        done = subprocess.run(
            command,
            cwd=directory,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            timeout=timeout,
        )
    except subprocess.TimeoutExpired:
        return f"It hangs: there was no result after {timeout:.0f} s."
    except OSError as error:
        raise TinysegError(f"Cannot start {command[0]}: {error.strerror}.") from error
    if done.returncode == 0:
        return None
    lines = done.stdout.strip().splitlines() or [f"It ended with status {done.returncode}."]
    complaints = (index for index, line in enumerate(lines) if _COMPLAINT.search(line))
    start = next(complaints, max(len(lines) - _SHOWN_LINES, 0))
    return "\n".join(lines[start : start + _SHOWN_LINES])
