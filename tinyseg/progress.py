"""What the training stages tell the user. It all goes to standard error."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from rich.console import Console
from rich.progress import BarColumn, Progress, TimeRemainingColumn

from tinyseg.data.scores import Scores

_SECONDS_BETWEEN_LINES = 10

IS_FIRST_PROCESS = os.environ.get("RANK", "0") == "0"
"""torchrun numbers its processes, and they would all say the same."""

_console = Console(stderr=True, highlight=False, markup=False, soft_wrap=True, quiet=not IS_FIRST_PROCESS)


@dataclass(frozen=True)
class Epoch:
    """An epoch that has been saved."""

    number: int
    count: int
    scores: Scores | None = None
    """On the validation split. A long stage is validated only now and then."""
    resumed: bool = False


def show_note(stage: str, text: str) -> None:
    _console.print(f"{stage:<11}{text}")


def show_result(stage: str, scores: Scores, parameters: int, kept: bool) -> None:
    summary = f"validation {scores.metric} {scores.score:.2f}, {parameters:,} parameters"
    show_note(stage, summary + (" (from an earlier run)" if kept else ""))


@contextmanager
def epoch_progress(stage: str) -> Iterator[Callable[[Epoch], None]]:
    """A bar on a terminal. A log gets a line now and then instead."""
    columns = (f"{stage:<10}", BarColumn(), "{task.description}", TimeRemainingColumn())
    with Progress(*columns, console=_console, transient=True, disable=not _console.is_terminal) as bar:
        task, next_line, latest = bar.add_task("", total=None), 0.0, ""

        def show(epoch: Epoch) -> None:
            nonlocal next_line, latest
            text = f"epoch {epoch.number}/{epoch.count}"
            if epoch.resumed:
                show_note(stage, f"resuming after {text}")
                return
            if epoch.scores:
                latest = f", validation {epoch.scores.metric} {epoch.scores.score:.2f}"
            text += latest
            bar.update(task, completed=epoch.number, total=epoch.count, description=text)
            if bar.disable and time.monotonic() >= next_line:
                show_note(stage, text)
                next_line = time.monotonic() + _SECONDS_BETWEEN_LINES

        yield show
