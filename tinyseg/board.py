"""A board file, loaded and validated, and the table of the cores that it may name."""

from __future__ import annotations

import re
import tomllib
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from tinyseg.assets import BOARDS, FIRMWARE
from tinyseg.errors import TinysegError

_SIZE = re.compile(r"\s*(\d+(?:\.\d+)?)\s*([km]?)(?:i?b)?\s*", re.IGNORECASE)
_UNITS = {"": 1, "k": 1024, "m": 1024 * 1024}


@dataclass(frozen=True)
class Core:
    name: str
    kernels: Literal["portable", "dsp", "helium"]
    machine: str
    """The QEMU machine that runs its code."""
    fpu: tuple[str, ...] = ("-mfloat-abi=soft",)

    @property
    def flags(self) -> tuple[str, ...]:
        """For arm-none-eabi-gcc, both to compile and to link."""
        return (f"-mcpu={self.name}", "-mthumb", *self.fpu)


CORES = {
    core.name: core
    for core in (
        Core("cortex-m0plus", "portable", "mps2-an385"),
        Core("cortex-m3", "portable", "mps2-an385"),
        Core("cortex-m4", "dsp", "mps2-an386", ("-mfloat-abi=hard", "-mfpu=fpv4-sp-d16")),
        Core("cortex-m7", "dsp", "mps2-an500", ("-mfloat-abi=hard", "-mfpu=fpv5-sp-d16")),
        Core("cortex-m33", "dsp", "mps2-an505", ("-mfloat-abi=hard", "-mfpu=fpv5-sp-d16")),
        Core("cortex-m55", "helium", "mps3-an547", ("-mfloat-abi=hard",)),
    )
}


def parse_size(size: int | str) -> int:
    """Bytes, from a number or from text such as "300K", "300 KiB" or "1.5M". K is always 1024."""
    match = _SIZE.fullmatch(str(size))
    if not match:
        raise ValueError(f"{size!r} is not a size. Write bytes, or a number with K or M, such as 300K")
    return int(float(match[1]) * _UNITS[match[2].lower()])


Size = Annotated[int, BeforeValidator(parse_size), Field(gt=0)]


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Region(_Table):
    origin: int = Field(ge=0, multiple_of=32)
    size: Size

    @property
    def end(self) -> int:
        return self.origin + self.size


class Bank(Region):
    """One contiguous run of RAM. Its name becomes a region and a section of the linker script."""

    name: str = Field(pattern=r"^[A-Za-z][A-Za-z0-9_]{0,31}$")
    dma: bool | None = None
    """Whether the general DMA controllers reach it, and so a camera can. None if its file does not say."""
    starts_unclocked: bool = False
    """The application must turn on its clock before it touches the bank."""


class ChipId(_Table):
    """A word that tells this chip from others: its bits under `mask` equal `value`."""

    address: int = Field(ge=0, lt=2**32, multiple_of=4)
    mask: int = 0xFFFFFFFF
    value: int


class Debug(_Table):
    target: str
    """pyOCD's name for the chip."""
    needs_pack: bool = False
    """pyOCD knows the target only after `pyocd pack install TARGET`."""
    chip_id: ChipId | None = None


class Board(_Table):
    format: Literal[1]
    name: str
    """That of its file."""
    part: str
    core_name: str = Field(alias="core")
    clock_mhz: int = Field(gt=0)
    port: str | None = None
    """The folder of firmware/ports with its clocks and console. Without one, it is a memory map only."""
    console: str | None = None
    """In words: which serial port, and where it comes out."""
    debug: Debug | None = None
    source: str | None = None
    """Where these facts come from."""
    flash: Region
    banks: tuple[Bank, ...] = Field(alias="ram", min_length=1)
    """Fastest first."""

    @property
    def core(self) -> Core:
        return CORES[self.core_name]

    @property
    def is_complete(self) -> bool:
        """Whether its demo sets up the board, and talks on a serial port."""
        return self.port not in (None, "semihosting")

    @model_validator(mode="after")
    def _check_names(self) -> Board:
        if self.core_name not in CORES:
            raise ValueError(f"the core {self.core_name!r} is not one of {', '.join(CORES)}")
        ports = sorted(folder.name for folder in (FIRMWARE / "ports").glob("*/"))
        if self.port is not None and self.port not in ports:
            raise ValueError(f"the port {self.port!r} is not one of {', '.join(ports)}")
        if len({bank.name.lower() for bank in self.banks}) < len(self.banks):
            raise ValueError("two RAM banks have the same name")
        return self

    @model_validator(mode="after")
    def _check_addresses(self) -> Board:
        regions = [("flash", self.flash), *((bank.name, bank) for bank in self.banks)]
        for name, region in regions:
            if region.end > 2**32:
                raise ValueError(f"{name} ends past the last address, 0xFFFFFFFF")
        for (first_name, first), (second_name, second) in combinations(regions, 2):
            if first.origin < second.end and second.origin < first.end:
                raise ValueError(f"{first_name} and {second_name} overlap")
        return self


def list_boards() -> tuple[Board, ...]:
    """The boards that ship with tinyseg."""
    return tuple(_read_board(path) for path in sorted(BOARDS.glob("*.toml")))


def load_board(board: str | Path) -> Board:
    """A board by its name, or by the path of its TOML file."""
    known = {path.stem: path for path in sorted(BOARDS.glob("*.toml"))}
    path = known.get(str(board).lower(), Path(board))
    if path.suffix.lower() != ".toml":
        raise TinysegError(
            f"Unknown board {str(board)!r}. Choose from {', '.join(known)}, or give the path of a .toml file."
        )
    return _read_board(path)


def _read_board(path: Path) -> Board:
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        return Board.model_validate({"part": path.stem, **table, "name": path.stem})
    except OSError as error:
        raise TinysegError(f"Cannot read the board file {path}: {error.strerror}.") from error
    except ValidationError as error:
        raise TinysegError(f"The board file {path} is wrong: {_describe(error)}.") from error
    except ValueError as error:
        raise TinysegError(f"The board file {path} is not TOML in UTF-8: {error}.") from error


def _describe(error: ValidationError) -> str:
    wording = {
        "missing": "is missing",
        "extra_forbidden": "is not a known key",
        "string_pattern_mismatch": "must be a letter, then at most 31 letters, digits or underscores",
    }
    faults = []
    for fault in error.errors():
        key = ".".join(str(part + 1) if isinstance(part, int) else part for part in fault["loc"])
        message = fault["msg"].removeprefix("Value error, ").replace("Input should", "must")
        faults.append(f"{key} {wording.get(fault['type'], message)}".strip())
    return "; ".join(faults)
