"""The output folder. A manifest of hashes tells the files that we wrote from those that are the user's."""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from tinyseg.errors import TinysegError
from tinyseg.files import write_atomically

MANIFEST_FILE = ".tinyseg-manifest.json"

# No part starts with a dot, so no name leads out of the folder.
_Name = Annotated[str, Field(pattern=r"^\w[\w.-]*(/\w[\w.-]*)*$")]
_Hashes = Mapping[str, list[str]]


class _Manifest(BaseModel):
    model_config = ConfigDict(defer_build=True)

    format: Literal[1] = 1
    files: dict[_Name, list[str]]
    """SHA-256 by name. While a write is under way, both the old contents and the new are listed."""


def check_folder(directory: Path, files: Mapping[str, bytes | None]) -> None:
    """Refuse unless all the files can be written without loss. None stands for contents not yet known."""
    try:
        for folder in sorted({(directory / name).parent for name in files}):
            _check_writable(folder)
        known = _read_manifest(directory)
        taken = [
            name for name, content in files.items() if _is_taken(directory / name, content, known.get(name))
        ]
    except OSError as error:
        raise TinysegError(f"Cannot use {error.filename}: {error.strerror}. Choose another -o.") from error
    if taken:
        reasons = (f"{name} ({'edited' if name in known else 'not written by tinyseg'})" for name in taken)
        raise TinysegError(
            f"Converting would overwrite your work in {directory}: {', '.join(reasons)}. "
            "Nothing was changed. Move that away, or choose another folder with -o."
        )


def check_earlier_files(directory: Path) -> None:
    """Refuse if any file of the last run has been edited: for use before the new files are known."""
    check_folder(directory, dict.fromkeys(_read_manifest(directory)))


def write_folder(directory: Path, files: Mapping[str, bytes]) -> None:
    """Write the files, and remove those from an earlier run that are neither wanted nor edited."""
    check_folder(directory, files)
    try:
        known = _read_manifest(directory)
        old = {name: hashes for name, hashes in known.items() if _hash_of_file(directory / name) in hashes}
        # A file of the user's that already holds the right bytes, such as their model, stays theirs.
        new = {name: [_hash(files[name])] for name in files if name in old or not (directory / name).exists()}
        _write_manifest(directory, {name: old.get(name, []) + new.get(name, []) for name in {*old, *new}})
        for name in new:
            _write_if_changed(directory / name, files[name])
        _remove(directory, old.keys() - new.keys())
        _write_manifest(directory, new)
    except OSError as error:
        raise TinysegError(f"Cannot write to {directory}: {error.strerror}.") from error


def _check_writable(folder: Path) -> None:
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise TinysegError(f"{nearest} is a file, and the project needs a folder there. Choose another -o.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise TinysegError(f"{nearest} is not writable. Choose another folder with -o.")


def _is_taken(path: Path, content: bytes | None, our_hashes: list[str] | None) -> bool:
    if not os.path.lexists(path) or _hash_of_file(path) in (our_hashes or ()):
        return False
    return not path.is_file() or path.read_bytes() != content


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _hash_of_file(path: Path) -> str | None:
    """None for anything but a plain file: we write no links."""
    return _hash(path.read_bytes()) if path.is_file() and not path.is_symlink() else None


def _write_if_changed(path: Path, content: bytes) -> None:
    """An unchanged file keeps its date, so that the user's build does not compile it again."""
    if _hash_of_file(path) != _hash(content):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, content)


def _remove(directory: Path, names: Iterable[str]) -> None:
    for name in names:
        (directory / name).unlink()
        for folder in Path(name).parents[:-1]:
            with contextlib.suppress(OSError):
                (directory / folder).rmdir()


def _read_manifest(directory: Path) -> _Hashes:
    path = directory / MANIFEST_FILE
    try:
        return _Manifest.model_validate_json(path.read_bytes()).files if path.exists() else {}
    except (OSError, ValidationError) as error:
        raise TinysegError(
            f"{path} is damaged, so tinyseg cannot tell its files from yours. Choose another folder with -o."
        ) from error


def _write_manifest(directory: Path, hashes: _Hashes) -> None:
    manifest = _Manifest(files=dict(sorted(hashes.items())))
    _write_if_changed(directory / MANIFEST_FILE, manifest.model_dump_json(indent=1).encode() + b"\n")
