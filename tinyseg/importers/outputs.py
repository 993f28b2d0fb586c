"""Which of a model's outputs becomes the graph's."""

from __future__ import annotations

from collections.abc import Sequence

from tinyseg.errors import TinysegError


def choose_output(names: Sequence[str], wanted: str | None) -> str:
    """The first, or the one that `wanted` gives by name or by position from 0."""
    if not names:
        raise TinysegError("The model returns no tensor. Make it return the scores of each class.")
    positions = {str(position): name for position, name in enumerate(names)}
    if wanted is None or wanted in names:
        return wanted or names[0]
    if wanted not in positions:
        raise TinysegError(
            f"The model has no output `{wanted}`. Give one of {', '.join(names)}, or its position from 0."
        )
    return positions[wanted]
