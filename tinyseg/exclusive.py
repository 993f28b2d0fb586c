"""One process at a time in a folder. The system frees the lock of a process that is killed."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

_LOCK_FILE = "in-use.lock"


@contextmanager
def exclusive(folder: Path, on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Waits for any other process that holds the folder, having called `on_wait`."""
    lock = FileLock(folder / _LOCK_FILE)
    try:
        held = lock.acquire(blocking=False)
    except Timeout:
        on_wait()
        held = lock.acquire()
    with held:
        yield
