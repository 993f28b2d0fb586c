"""The one way in for a user's model. Each framework is imported only when a model needs it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tinyseg.errors import TinysegError
from tinyseg.importers.imported import Imported
from tinyseg.importers.samples import Request

if TYPE_CHECKING:
    from torch import nn

_KERAS_SUFFIXES = (".keras", ".h5", ".hdf5")
_WEIGHT_SUFFIXES = (".pt", ".pth", ".ckpt", ".bin", ".safetensors")


def load_model(
    source: Path | str | nn.Module,
    size: tuple[int, int] | None = None,
    output: str | None = None,
    samples: Sequence[Path] = (),
    *,
    weights: Path | None = None,
    pixels: str | None = None,
) -> Imported:
    """`source` is a file, a SavedModel's folder, `package.module:build` (with `weights`), or a module.

    `size` fixes an open height and width, and `output` picks one of several by name or position. The import
    is compared with its source on the image files `samples`, scaled as `pixels` says, or else on noise.
    """
    request = Request(size, output, tuple(samples), pixels)
    if weights and not _is_factory(source):
        raise TinysegError("--weights goes with a model given as `package.module:build`. Leave it out.")
    if not isinstance(source, Path | str) or _is_factory(source):
        from tinyseg.importers.torch_files import import_factory, import_net

        if isinstance(source, Path | str):
            return import_factory(str(source), weights, request)
        return import_net(source, request)
    return _load_file(Path(source), request)


def _is_factory(source: object) -> bool:
    return isinstance(source, Path | str) and bool(re.fullmatch(r"[\w.]{2,}:\w+", str(source)))


def _load_file(path: Path, request: Request) -> Imported:
    suffix, folder = path.suffix.lower(), path.parent if path.name == "saved_model.pb" else path
    if not path.exists():
        raise TinysegError(f"Cannot read the model {path}: No such file or directory.")
    if suffix == ".onnx":
        from tinyseg.importers.onnx import import_onnx

        return import_onnx(path, request)
    if suffix == ".pt2":
        from tinyseg.importers.torch_files import import_program

        return import_program(path, request)
    if suffix in _KERAS_SUFFIXES or (folder / "saved_model.pb").is_file():
        from tinyseg.importers.keras import import_keras

        return import_keras(folder, request)
    if suffix in _WEIGHT_SUFFIXES:
        raise TinysegError(
            f"{path} holds weights, and not the network. Name the function that builds it, as in "
            f"`package.module:build --weights {path}`, or save the model with `torch.export.save` as .pt2."
        )
    from tinyseg.importers.tflite import import_tflite

    return import_tflite(path, request)
