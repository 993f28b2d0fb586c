"""Numbers as people read them."""

from __future__ import annotations

from collections.abc import Iterable


def size(count: int) -> str:
    return f"{count:,} B" if abs(count) < 1024 else f"{count / 1024:,.1f} KiB"


def sizes(parts: Iterable[tuple[str, int]]) -> str:
    return ", ".join(f"{name} {size(count)}" for name, count in parts)


def amount(count: int | None) -> str:
    if count is None:
        return "-"
    return f"{count:,}" if count < 100_000 else f"{count / 1e6:,.2f} M"


def shape(dimensions: tuple[int, ...]) -> str:
    """Without the batch."""
    return "x".join(map(str, dimensions[1:] if len(dimensions) > 1 and dimensions[0] == 1 else dimensions))
