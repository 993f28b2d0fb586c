"""Holding more images and masks than the RAM could: images in a mapped file, and masks compressed."""

from __future__ import annotations

import math
import tempfile
import threading
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar, overload

import numpy as np

from tinyseg.data.cache import map_files
from tinyseg.errors import TinysegError

Item = TypeVar("Item")
_Packed = tuple[tuple[int, ...], bytes]


def stack_on_disk(
    load: Callable[[Item], np.ndarray], items: Sequence[Item], shape: tuple[int, ...], folder: Path | None
) -> np.ndarray:
    """One uint8 array of what `load` gives for each item. Its file has no name, and goes when it does."""
    if not items:
        return np.empty((0, *shape), np.uint8)
    lock = threading.Lock()

    # Not through the mapping, where a full disk would be a bus error.
    def store(index: int) -> None:
        content = load(items[index]).tobytes()
        with lock:
            file.seek(index * math.prod(shape))
            file.write(content)

    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            map_files(store, range(len(items)))
            file.flush()
            return np.asarray(np.memmap(file, np.uint8, "r+", shape=(len(items), *shape)))
    except OSError as error:
        raise TinysegError(
            f"Cannot keep {len(items) * math.prod(shape) / 2**20:,.0f} MiB of resized images in "
            f"{folder or tempfile.gettempdir()}: {error.strerror}. Make room there."
        ) from error


@dataclass(frozen=True, eq=False, repr=False)
class Masks(Sequence[np.ndarray]):
    """Class ids, which shrink about a hundredfold. Each is unpacked when it is asked for."""

    _packed: tuple[_Packed, ...]

    @classmethod
    def of(cls, masks: Iterable[np.ndarray]) -> Masks:
        return cls(tuple(map(_pack, masks)))

    @classmethod
    def read(cls, load: Callable[[Item], np.ndarray], items: Sequence[Item]) -> Masks:
        return cls(tuple(map_files(lambda item: _pack(load(item)), items)))

    def __len__(self) -> int:
        return len(self._packed)

    @overload
    def __getitem__(self, index: int) -> np.ndarray: ...

    @overload
    def __getitem__(self, index: slice) -> Masks: ...

    def __getitem__(self, index: int | slice) -> np.ndarray | Masks:
        if isinstance(index, slice):
            return Masks(self._packed[index])
        shape, content = self._packed[index]
        return np.frombuffer(zlib.decompress(content), np.uint8).reshape(shape)


def _pack(mask: np.ndarray) -> _Packed:
    return mask.shape, zlib.compress(np.ascontiguousarray(mask, np.uint8).data, 1)
