"""What the report says of how a user's model became the int8 one."""

from __future__ import annotations

from dataclasses import dataclass

from tinyseg.checks import Check


@dataclass(frozen=True)
class Origin:
    pixels: str | None
    """How the user's model wants them."""
    agreement: float | None = None
    """The percentage of pixels on which the int8 and the float masks agree."""
    qat: bool = False
    """Whether the model that ships went through QAT here."""
    notes: tuple[str, ...] = ()
    checks: tuple[Check, ...] = ()
    """Gates that were evaluated without labels."""
