"""The files of a firmware project: a library for each runtime, the demo, and their CMake build."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path, PurePosixPath
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from tinyseg.assets import FIRMWARE
from tinyseg.board import Board
from tinyseg.camera import Camera
from tinyseg.emit.expected import Expected, choose_test_pixels, expect
from tinyseg.emit.render import render
from tinyseg.errors import TinysegError
from tinyseg.graph.mask import count_classes
from tinyseg.plan.budget import DEMO_STACK_BYTES, Budget, Runtime
from tinyseg.plan.job import BLOCK_ALIGNMENT, Output

MODEL_FILE = "model.tflite"
_DESCRIPTION_FILE = "project.json"
BUILD_FILES = ("CMakeLists.txt", "toolchain.cmake")
TOP_FILES = (MODEL_FILE, _DESCRIPTION_FILE, *BUILD_FILES)
_SOURCE_SUFFIXES = (".c", ".cc", ".S")


class Description(BaseModel):
    """What `tinyseg run` must know of a project, beside its model."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    format: Literal[1] = 1
    board: Board
    output: Output
    pixels: str | None
    """As `--pixels` gave it."""
    camera: Camera | None = None
    runtimes: tuple[Runtime, ...] = Field(min_length=1)
    fingerprints: dict[Runtime, Annotated[str, Field(pattern="^[0-9a-f]{16}$")]] = {}
    """Of each library's sources. The demo gives its own over the serial link."""


@dataclass(frozen=True, eq=False)
class Project:
    description: Description
    files: Mapping[str, bytes]
    """By path from the project's folder, with forward slashes."""
    expected: Mapping[Runtime, Expected]


def render_project(
    budgets: Sequence[Budget], pixels: str | None, sample: np.ndarray | None = None
) -> Project:
    """One project for all the budgets, which are of one model, board and options."""
    board, job = budgets[0].board, budgets[0].job
    runtimes = tuple(budget.runtime for budget in budgets)
    choice = pixels if job.pixels else "none"
    test_pixels = choose_test_pixels(budgets, sample)
    expected = {budget.runtime: expect(budget, test_pixels) for budget in budgets}
    folders = {budget.runtime: _library(budget) for budget in budgets}
    fingerprints = {runtime: _fingerprint(files) for runtime, files in folders.items()}
    description = Description(
        board=board, output=job.output, pixels=choice, runtimes=runtimes, fingerprints=fingerprints
    )
    sources = {runtime: sorted(filter(_is_source, files)) for runtime, files in folders.items()}
    texts = {
        **{name: render(f"project/{name}.j2", sources=sources, core=board.core) for name in BUILD_FILES},
        _DESCRIPTION_FILE: json.dumps(description.model_dump(mode="json", by_alias=True), indent=2) + "\n",
    }
    for folder, files in (*folders.items(), ("app", _demo(budgets, test_pixels, expected, fingerprints))):
        texts.update({f"{folder}/{name}": text for name, text in files.items()})
    return Project(description, {name: text.encode() for name, text in texts.items()}, expected)


def read_description(directory: Path) -> Description:
    path = directory / _DESCRIPTION_FILE
    try:
        return Description.model_validate_json(path.read_bytes())
    except OSError as error:
        raise TinysegError(
            f"{directory} holds no firmware project. Give the folder that `tinyseg convert` wrote."
        ) from error
    except ValidationError as error:
        raise TinysegError(f"{path} is damaged, or from another version. Convert the model again.") from error


def _library(budget: Budget) -> dict[str, str]:
    job, runtime = budget.job, budget.runtime
    config = render(
        "project/tinyseg_config.h.j2",
        budget=budget,
        job=job,
        image_shape=job.graph.input.hwc,
        output_shape=job.graph.output.hwc,
        class_count=count_classes(job.graph.output),
        alignment=BLOCK_ALIGNMENT,
    )
    renderer = getattr(import_module(f"tinyseg.emit.{runtime}"), f"render_{runtime}")
    shared = {**_copy(FIRMWARE / "include"), **_copy(FIRMWARE / "common")}
    return {**shared, **_copy(FIRMWARE / runtime), **renderer(budget.plan), "tinyseg_config.h": config}


def _demo(
    budgets: Sequence[Budget],
    pixels: np.ndarray,
    expected: Mapping[Runtime, Expected],
    fingerprints: Mapping[Runtime, str],
) -> dict[str, str]:
    board = budgets[0].board
    files = {
        **_copy(FIRMWARE / "app"),
        **_copy(FIRMWARE / "ports" / (board.port or "semihosting")),
        "board.ld": render(
            "project/linker.ld.j2", title=board.part, boot=None, flash=board.flash, banks=board.banks
        ),
        "test_image.c": render("project/test_image.c.j2", pixels=pixels),
    }
    for budget in budgets:
        files[f"buffers_{budget.runtime}.c"] = render(
            "project/buffers.c.j2",
            budget=budget,
            expected=expected[budget.runtime],
            fingerprint=bytes.fromhex(fingerprints[budget.runtime]),
            demo_stack_bytes=DEMO_STACK_BYTES,
        )
    return files


def _fingerprint(files: Mapping[str, str]) -> str:
    return hashlib.sha256(json.dumps(files, sort_keys=True).encode()).hexdigest()[:16]


def _copy(folder: Path) -> dict[str, str]:
    paths = (path for path in sorted(folder.rglob("[!.]*")) if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_text(encoding="utf-8") for path in paths}


def _is_source(name: str) -> bool:
    return PurePosixPath(name).suffix in _SOURCE_SUFFIXES
