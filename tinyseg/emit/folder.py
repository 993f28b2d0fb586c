"""The output folder. A manifest of hashes tells the files that we wrote from those that are the user's."""

from __future__ import annotations

import hashlib
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from tinyseg.errors import TinysegError
from tinyseg.exclusive import exclusive
from tinyseg.files import write_atomically

MANIFEST_FILE = ".tinyseg-manifest.json"
WORK_FOLDER = ".tinyseg"
"""Holds the lock, and the files of a write that is under way. Git ignores it."""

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
    with _holding(directory) if (directory / WORK_FOLDER).is_dir() else ExitStack():
        _require_no_loss(directory, files)


def check_earlier_files(directory: Path) -> None:
    """Refuse if any file of the last run has been edited: for use before the new files are known."""
    check_folder(directory, dict.fromkeys(_read_manifest(directory)))


def differences(directory: Path, files: Mapping[str, bytes]) -> dict[str, str]:
    """What `write_folder` would change, by name: "missing", "out of date", "edited" or "left over"."""
    known, found = _read_manifest(directory), {}
    for name in sorted({*files, *known}):
        present = _hashes_of_file(directory / name)
        is_ours = not present.isdisjoint(known.get(name, ()))
        if name not in files:
            found.update({name: "left over"} if is_ours else {})
        elif _hash(files[name]) not in present:
            found[name] = "out of date" if is_ours else "edited" if present else "missing"
    return found


def write_folder(directory: Path, files: Mapping[str, bytes]) -> None:
    """Write the files, and remove those from an earlier run that are neither wanted nor edited.

    All that is new is on the disk before anything old is touched, so a full disk changes nothing.
    """
    check_folder(directory, files)
    with _holding(directory), _staging(directory) as stage:
        _require_no_loss(directory, files)
        known, changes = _read_manifest(directory), differences(directory, files)
        old = {name: hashes for name, hashes in known.items() if _holds(directory / name, hashes)}
        # A file of the user's that already holds the right bytes, such as their model, stays theirs.
        new = {name: [_hash(files[name])] for name in files if name in old or name in changes}
        if not changes and new == known:
            return
        # An unchanged file keeps its date, so that the user's build does not compile it again.
        arriving = {name: stage / f"new{at}" for at, name in enumerate(changes) if name in files}
        leaving = {name: stage / f"old{at}" for at, name in enumerate(changes) if name in old}
        for name, path in arriving.items():
            write_atomically(path, files[name])
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
        both = {name: old.get(name, []) + new.get(name, []) for name in {*old, *new}}
        for name, hashes in (("during", both), ("after", new)):
            write_atomically(stage / name, _serialize_manifest(hashes))
        (stage / "during").replace(directory / MANIFEST_FILE)
        _move(
            [(directory / name, path) for name, path in leaving.items()]
            + [(path, directory / name) for name, path in arriving.items()]
        )
        (stage / "after").replace(directory / MANIFEST_FILE)
        _remove_empty_folders(directory, leaving)


@contextmanager
def _holding(directory: Path) -> Iterator[None]:
    try:
        (work := directory / WORK_FOLDER).mkdir(parents=True, exist_ok=True)
        with exclusive(work):
            yield
    except OSError as error:
        raise TinysegError(
            f"Cannot write to {directory}: {error.strerror}. Put that right, or choose another -o."
        ) from error


@contextmanager
def _staging(directory: Path) -> Iterator[Path]:
    """On the same disk as the files. It clears what a killed run has left."""
    stage = directory / WORK_FOLDER / "staging"
    stage.mkdir(exist_ok=True)
    try:
        if not (ignore := stage.with_name(".gitignore")).exists():
            write_atomically(ignore, b"*\n")
        yield stage
    finally:
        shutil.rmtree(stage)


def _move(moves: Iterable[tuple[Path, Path]]) -> None:
    """All or none. Only a kill can stop it halfway, and as old files go first, none meets a new one."""
    with ExitStack() as undo:
        for source, destination in moves:
            undo.callback(_move_back, destination, source)
            source.replace(destination)
        undo.pop_all()


def _move_back(destination: Path, source: Path) -> None:
    if not source.exists():
        destination.replace(source)


def _require_no_loss(directory: Path, files: Mapping[str, bytes | None]) -> None:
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


def _check_writable(folder: Path) -> None:
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise TinysegError(f"{nearest} is a file, and the project needs a folder there. Choose another -o.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise TinysegError(f"{nearest} is not writable. Choose another folder with -o.")


def _is_taken(path: Path, content: bytes | None, our_hashes: list[str] | None) -> bool:
    if not os.path.lexists(path) or _holds(path, our_hashes or ()):
        return False
    return content is None or _hash(content) not in _hashes_of_file(path)


def _holds(path: Path, hashes: Iterable[str]) -> bool:
    """We write no links, so none is ours."""
    return not path.is_symlink() and not _hashes_of_file(path).isdisjoint(hashes)


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _hashes_of_file(path: Path) -> set[str]:
    """Git may change the line ends of text, which for git is any file without a zero byte."""
    if not path.is_file():
        return set()
    if b"\0" in (content := path.read_bytes()):
        return {_hash(content)}
    unix = content.replace(b"\r\n", b"\n")
    return set(map(_hash, (content, unix, unix.replace(b"\n", b"\r\n"))))


def _remove_empty_folders(directory: Path, names: Iterable[str]) -> None:
    for name in names:
        for folder in Path(name).parents[:-1]:
            with suppress(OSError):
                (directory / folder).rmdir()


def _read_manifest(directory: Path) -> _Hashes:
    path = directory / MANIFEST_FILE
    try:
        return _Manifest.model_validate_json(path.read_bytes()).files if path.exists() else {}
    except (OSError, ValidationError) as error:
        raise TinysegError(
            f"{path} is damaged, so tinyseg cannot tell its files from yours. Choose another folder with -o."
        ) from error


def _serialize_manifest(hashes: _Hashes) -> bytes:
    return _Manifest(files=dict(sorted(hashes.items()))).model_dump_json(indent=1).encode() + b"\n"
