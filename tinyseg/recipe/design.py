"""What was chosen before training: all that fixes the firmware's interface and the student's layers."""

from __future__ import annotations

from typing import Literal

from pydantic import PositiveInt

from tinyseg.recipe.section import Section


class Design(Section):
    height: PositiveInt
    width: PositiveInt
    channels: Literal[1, 3]

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, self.channels
