"""Numbers and names as people read them."""

from __future__ import annotations

from collections.abc import Iterable

_LONGEST_NAME = 40


def size(count: int | None) -> str:
    if count is None:
        return "-"
    return f"{count:,} B" if abs(count) < 1024 else f"{count / 1024:,.1f} KiB"


def sizes(parts: Iterable[tuple[str, int]]) -> str:
    return ", ".join(f"{name} {size(count)}" for name, count in parts)


def amount(count: int | None) -> str:
    if count is None:
        return "-"
    return f"{count:,}" if count < 100_000 else f"{count / 1e6:,.2f} M"


def points(score: float | None) -> str:
    return "-" if score is None else f"{score:.2f}"


def shape(dimensions: tuple[int, ...]) -> str:
    """Without the batch."""
    return "x".join(map(str, dimensions[1:] if len(dimensions) > 1 and dimensions[0] == 1 else dimensions))


def shortened(name: str) -> str:
    """Converters put what tells layers apart at both ends of a long name."""
    half = _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[: half - 1]}..{name[1 - half :]}"
