"""What building and running one runtime showed."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Verdict:
    note: str
    """One or two sentences: what was checked, or why not."""
    failed: bool = False
    verified: bool = False
    """The self-test passed on an emulated core."""
    linked_flash_bytes: int | None = None
    instructions: int | None = None
    stack_bytes: int | None = None
    layer_instructions: tuple[int, ...] | None = None
    call_instructions: int | None = None
    """In rows mode, of the longest call."""


NOT_BUILT = Verdict("Not built.")
