"""Runs a target's cases in a child process, so that a crash or a hang in native code is a finding too."""

from __future__ import annotations

import faulthandler
import multiprocessing
import os
import random
import resource
import signal
import traceback
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO

from PIL.Image import DecompressionBombWarning

from tinyseg.errors import TinysegError

Case = Callable[[random.Random], object]
"""Makes one input, and gives it to tinyseg. It is refused with a TinysegError, or by returning False."""
Target = Callable[[Path], Case]
"""Prepares its sound inputs in a scratch folder."""

CPU_SECONDS = 10
MEMORY_BYTES = 2**30
"""What one case may take, beyond the address space that the process started with."""


@dataclass
class Tally:
    accepted: int = 0
    refused: int = 0
    findings: dict[int, str] = field(default_factory=dict)
    """What went wrong, by the number of the case."""


def fuzz(target: Target, numbers: range, keep: Path | None = None) -> Tally:
    """Case n is the same in every run. With `keep`, the files of the last case stay there."""
    tally, forking = Tally(), multiprocessing.get_context("fork")
    with TemporaryDirectory(prefix="tinyseg-fuzz-") as scratch:
        (folder := (keep or Path(scratch)).absolute()).mkdir(parents=True, exist_ok=True)
        case = target(folder)
        while numbers:
            with TemporaryFile("w+") as results, TemporaryFile("w+", errors="replace") as log:
                child = forking.Process(target=_run_cases, args=(case, numbers, results, log))
                child.start()
                child.join()
                results.seek(0)
                outcomes = [line.strip() for line in results]
                if child.exitcode:
                    outcomes.append(_death(child.exitcode, log))
            for number, outcome in zip(numbers, outcomes, strict=False):
                tally.accepted += outcome == "accepted"
                tally.refused += outcome == "refused"
                if outcome not in ("accepted", "refused"):
                    tally.findings[number] = outcome
            numbers = numbers[len(outcomes) :]
    return tally


def _run_cases(case: Case, numbers: range, results: IO[str], log: IO[str]) -> None:
    os.dup2(log.fileno(), 2)  # The interpreters print their complaints.
    faulthandler.enable(log)
    faulthandler.register(signal.SIGPROF, log, chain=True)
    warnings.simplefilter("error", RuntimeWarning)
    warnings.simplefilter("ignore", DecompressionBombWarning)  # Of an image that is within our limit.
    size = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (size + MEMORY_BYTES, resource.RLIM_INFINITY))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for number in numbers:
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        print(_outcome(case, number), file=results, flush=True)


def _outcome(case: Case, number: int) -> str:
    try:
        return "refused" if case(random.Random(number)) is False else "accepted"
    except TinysegError:
        return "refused"
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        last = next(
            frame
            for frame in reversed(frames)
            if "site-packages" not in frame.filename and "/lib/" not in frame.filename
        )
        return f"{type(error).__name__} in {Path(last.filename).name}:{last.lineno}: {str(error)[:80]!a}"


def _death(status: int, log: IO[str]) -> str:
    log.seek(0)
    places = log.read().rpartition("most recent call first")[2].split("File ")
    ours = [place.strip().rpartition("/")[2] for place in places[1:] if "site-packages" not in place]
    cause = "A hang" if status == -signal.SIGPROF else f"A crash with status {status}"
    return f"{cause} in {' from '.join(ours[:3])!a}"
