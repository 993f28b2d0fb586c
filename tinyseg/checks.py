"""A gate of the recipe with the figure that it was held to, and the exit status that follows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tinyseg.errors import GateError, TinysegError


@dataclass(frozen=True)
class Check:
    gate: str
    """Its key in the recipe."""
    limit: float
    value: float | None
    passed: bool | None
    """None if it could not be evaluated."""
    message: str


def require_pass(checks: Sequence[Check], problems: Sequence[str] = ()) -> None:
    """A gate that could not be evaluated is bad input, and outranks one that failed."""
    if messages := [*problems, *(check.message for check in checks if not check.passed)]:
        raise (TinysegError if any(check.passed is None for check in checks) else GateError)(
            "\n".join(messages)
        )
