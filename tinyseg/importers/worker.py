"""Running a converter in a process of its own: TensorFlow floods the terminal, and onnx2tf its folder."""

from __future__ import annotations

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

from rich.text import Text

from tinyseg.errors import TinysegError

REFUSAL_FILE = "refusal.txt"
"""Where a worker leaves a message that is meant for the user."""

_LINES_SHOWN = 5


def run_worker(module: str, folder: Path, failure: str, *arguments: str) -> None:
    """Runs `tinyseg.importers.<module>` in the folder."""
    # onnx2tf looks for onnxsim on the PATH, and the environment that holds both may not be activated.
    settings = {
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()]),
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        "CUDA_VISIBLE_DEVICES": "-1",
    }
    result = subprocess.run(
        [sys.executable, "-P", "-m", f"tinyseg.importers.{module}", *arguments],
        cwd=folder,
        env=os.environ | settings,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    )
    if (folder / REFUSAL_FILE).exists():
        raise TinysegError((folder / REFUSAL_FILE).read_text())
    if result.returncode:
        lines = [line[:300] for line in Text.from_ansi(result.stdout).plain.splitlines() if line.strip()]
        errors = [line for line in lines if "Error" in line.split(":")[0] or "onnx_op_name" in line]
        raise TinysegError("\n  ".join([failure, *(errors or lines)[-_LINES_SHOWN:]]))
