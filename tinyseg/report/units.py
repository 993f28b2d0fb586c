"""Numbers and names as people read them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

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
    return f"{count:,}" if abs(count) < 100_000 else f"{count / 1e6:,.2f} M"


def points(score: float | None) -> str:
    return "-" if score is None else f"{score:.2f}"


def signed(difference: float, show: Callable[[Any], str]) -> str:
    return f"{'+' if difference > 0 else '-'}{show(abs(difference))}" if difference else "0"


def shape(dimensions: tuple[int, ...]) -> str:
    """Without the batch."""
    return "x".join(map(str, dimensions[1:] if len(dimensions) > 1 and dimensions[0] == 1 else dimensions))


def shortened(name: str, longest: int = _LONGEST_NAME) -> str:
    """Converters put what tells layers apart at both ends of a long name."""
    half = longest // 2
    return name if len(name) <= longest else f"{name[: half - 1]}..{name[1 - half :]}"


FIGURE_NAMES: dict[str, tuple[str, Callable[[Any], str]]] = {
    "ram_bytes": ("RAM", size),
    "workspace_bytes": ("workspace", size),
    "rows_ram_bytes": ("RAM by rows", size),
    "flash_bytes": ("flash", size),
    "instructions_estimate": ("instruction estimate", amount),
    "instructions": ("instruction count", amount),
    "macs": ("MACs", amount),
    "dice": ("Dice", points),
    "mean_iou": ("mIoU", points),
}
"""Keys of report.json: what each is called, and how its values are written."""
