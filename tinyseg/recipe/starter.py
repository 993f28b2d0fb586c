"""The commented recipe that `tinyseg init` writes."""

from __future__ import annotations

import json
from pathlib import Path

from tinyseg.data import open_dataset
from tinyseg.data.shape import suggest_shape
from tinyseg.errors import TinysegError
from tinyseg.recipe.file import RECIPE_NAME, Recipe
from tinyseg.recipe.firmware import is_board_file


def init_recipe(directory: Path, data: Path | None = None, board: str | None = None) -> Path:
    """Write a commented recipe into `directory`, fitted to the data set if there is one."""
    path = directory / RECIPE_NAME
    if path.exists():
        raise TinysegError(f"{path} already exists. Edit it, or move it away to start afresh.")
    text = _starter_text(directory, data, board)
    try:
        directory.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise TinysegError(f"Cannot write {path}: {error.strerror}.") from error
    return path


def _starter_text(directory: Path, data: Path | None, board: str | None) -> str:
    dataset = open_dataset(data) if data else None
    height, width, channels = suggest_shape(dataset) if dataset else (128, 128, 3)
    if board and is_board_file(board):
        board = _path_from(directory, Path(board))
    return _STARTER.format(
        default=Recipe(),
        path=json.dumps(_path_from(directory, data) if data else "data", ensure_ascii=False),
        unless_data="" if dataset else "# ",
        classes=dataset.classes if dataset else 2,
        height=height,
        width=width,
        channels=channels,
        unless_board="" if board else "# ",
        board=json.dumps(board or "stm32h7", ensure_ascii=False),
    )


def _path_from(directory: Path, target: Path) -> str:
    """Relative where the target lies in the project, so that the project can move; absolute otherwise."""
    directory, target = directory.resolve(), target.resolve()
    return (target.relative_to(directory) if target.is_relative_to(directory) else target).as_posix()


_STARTER = """\
# A tinyseg recipe. `tinyseg convert` follows it, and reruns only the stages that an edit affects.
# Paths are relative to this file.
version = 1

[data]
# images/ and masks/, directly or under train/, val/ and test/. Masks hold class ids; 255 is ignored.
path = {path}
{unless_data}classes = {classes}  # Background included. Left out, it follows the masks.

[input]
# What the firmware takes; images are stretched to it. Left out, these follow the images.
{unless_data}height = {height}  # Multiples of 16. Time and RAM grow with height x width.
{unless_data}width = {width}
{unless_data}channels = {channels}  # 1 for grey, 3 for RGB.

[training]
seed = {default.training.seed}
batch_size = {default.training.batch_size}  # Images in one step.
flip = "{default.training.flip}"  # "none" where left and right are different classes; "both" adds vertical.

[teacher]
# A U-Net that only guides the student. Its size costs training time, and nothing on the device.
width = {default.teacher.width}
steps = {default.teacher.steps}

[student]
# The mobile U-Net that ships. A wider one is more accurate, slower and larger.
width = {default.student.width}
output_stride = {default.student.output_stride}  # 2 draws thin or small objects better, and is slower.
steps = {default.student.steps}

[prune]
ratio = {default.prune.ratio}  # The share of channels to remove. 0 skips the stage.
steps = {default.prune.steps}

[quantize]
steps = {default.quantize.steps}  # Quantisation-aware training. 0 leaves calibration alone.

[firmware]
{unless_board}board = {board}  # A name from `tinyseg boards`, or the path of a board file.
# runtime = "native"  # Or "tflm". Left out, both are built, and both must fit.
# output = "mask"  # Or "logits".
# goal = "balanced"  # Or "speed", or "ram".
# ram_limit = 131072  # Bytes that inference may use, where that is less than the board has.
"""
