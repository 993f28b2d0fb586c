"""A project's firmware at the far end of a serial link."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tinyseg.emit.project import Description
from tinyseg.errors import GateError, TinysegError
from tinyseg.plan.budget import Runtime
from tinyseg.target.link import Answer, Identity, Link


@dataclass(eq=False)
class Remote:
    """Checks before each inference who answers, since a board can be reset, flashed or swapped meanwhile."""

    link: Link
    directory: Path
    description: Description
    runtime: Runtime
    layout: np.dtype
    """The type and shape of one output."""
    cycles: list[int] = field(default_factory=list)
    """Of each inference that `play` has run."""
    clock_mhz: int = 0

    def identify(self) -> Identity:
        wanted = self.description.fingerprints[self.runtime]
        identity, port = self.link.identify(), self.link.name
        if identity.fingerprint == wanted:
            self.clock_mhz = identity.clock_mhz
            return identity
        for other, fingerprint in self.description.fingerprints.items():
            if identity.fingerprint == fingerprint:
                raise TinysegError(
                    f"The board on {port} holds the {other} firmware, not the {self.runtime} one. "
                    f"Add --runtime {other}, or run `tinyseg flash` with --runtime {self.runtime}."
                )
        raise TinysegError(
            f"The board on {port} holds other firmware than {self.directory}: another model, runtime or "
            "option. Check the port, and run `tinyseg flash`."
        )

    def play(self, images: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """One at a time, so that an error costs no earlier result."""
        for image in images:
            answer = self._ask(image)
            self.cycles.append(answer.cycles)
            yield np.frombuffer(answer.output, self.layout)[0]

    def profile(self, image: np.ndarray, layer_count: int) -> tuple[int, ...]:
        """Each layer's cycles. The firmware counts a few layers in each inference."""
        cycles: tuple[int, ...] = ()
        while len(cycles) < layer_count:
            cycles += self._ask(image, first_layer=len(cycles)).layer_cycles
        if not any(cycles):
            raise TinysegError(
                f"The {self.runtime} firmware does not time its layers. "
                "Use --runtime native, or leave out --profile."
            )
        return cycles[:layer_count]

    def _ask(self, image: np.ndarray, first_layer: int | None = None) -> Answer:
        if fault := self.identify().fault:
            raise GateError(f"The board on {self.link.name} failed its self-test: {fault}.")
        camera, is_tensor = self.description.camera, image.dtype == np.int8
        content = image[:, : camera.row_bytes] if camera and not is_tensor else image
        return self.link.infer(content.tobytes(), self.layout.itemsize, is_tensor, first_layer)
