"""What was chosen before training: all that fixes the firmware's interface and the student's layers."""

from __future__ import annotations

from typing import Literal

from pydantic import PositiveInt

from tinyseg.recipe.model import Architecture, Teacher
from tinyseg.recipe.section import Section


class Design(Section):
    height: PositiveInt
    width: PositiveInt
    channels: Literal[1, 3]
    student: Architecture
    core: str
    """Whose instructions pruning saves."""
    full_size: tuple[PositiveInt, PositiveInt] | None = None
    """The height and width that it would have without limits."""

    def teacher_size(self, teacher: Teacher) -> tuple[int, int]:
        """No budget binds a teacher. A user's own may need the size that the student has."""
        if teacher.scale is None and self.full_size and not teacher.module:
            return self.full_size
        scale = teacher.scale or 1
        return 2 * round(scale * self.height / 2), 2 * round(scale * self.width / 2)

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, self.channels

    @property
    def summary(self) -> str:
        parts = self.student
        layers = f"{parts.block} blocks" if parts.encoder == "none" else parts.encoder
        network = parts.module or f"{layers}, width {parts.width}, depth {parts.depth}"
        return f"input {'x'.join(map(str, self.shape))}, {network}"
