"""The recipe: one validated TOML file that says what to train and what to build. See docs/recipe.md."""

from __future__ import annotations

import difflib
import json
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    PrivateAttr,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from tinyseg.data import open_dataset
from tinyseg.data.dataset import MAX_CLASSES
from tinyseg.data.shape import SIZE_STEP, suggest_shape
from tinyseg.errors import TinysegError

RECIPE_NAME = "tinyseg.toml"

_Side = Annotated[int, Field(ge=2 * SIZE_STEP, multiple_of=SIZE_STEP)]
_Width = Annotated[int, Field(ge=4, multiple_of=4)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)


class Data(Section):
    path: Path | None = Field(default=None, strict=False)
    phantoms: int | None = Field(default=None, ge=10)
    classes: int | None = Field(default=None, ge=2, le=MAX_CLASSES)

    @field_validator("path")
    @classmethod
    def _from_the_recipe(cls, path: Path | None, info: ValidationInfo) -> Path | None:
        return path and (info.context or Path()) / path.expanduser()

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.path and self.phantoms:
            raise ValueError("give either path or phantoms, not both")
        return self


class Input(Section):
    height: _Side | None = None
    width: _Side | None = None
    channels: Literal[1, 3] | None = None

    @model_validator(mode="after")
    def _both_sides(self) -> Self:
        if (self.height is None) != (self.width is None):
            raise ValueError("give both height and width, or neither")
        return self


class Training(Section):
    seed: int = Field(default=0, ge=0, lt=2**32)
    batch_size: int = Field(default=8, ge=2)
    flip: Literal["none", "horizontal", "both"] = "horizontal"


class Teacher(Section):
    width: _Width = 16
    steps: PositiveInt = 6000
    learning_rate: PositiveFloat = 0.003


class Student(Section):
    width: _Width = 16
    output_stride: Literal[2, 4] = 4
    steps: PositiveInt = 8000
    learning_rate: PositiveFloat = 0.01
    temperature: PositiveFloat = 3.0
    teacher_weight: float = Field(default=0.5, ge=0, le=1)


class Prune(Section):
    ratio: float = Field(default=0.25, ge=0, le=0.9)
    steps: PositiveInt = 4000
    learning_rate: PositiveFloat = 0.005


class Quantize(Section):
    calibration_images: PositiveInt = 128
    steps: NonNegativeInt = 300
    learning_rate: PositiveFloat = 0.0001


class Firmware(Section):
    board: str | None = None
    runtime: Literal["native", "tflm"] | None = None
    output: Literal["mask", "logits"] = "mask"
    goal: Literal["balanced", "speed", "ram"] = "balanced"
    ram_limit: PositiveInt | None = None

    @field_validator("board")
    @classmethod
    def _from_the_recipe(cls, board: str | None, info: ValidationInfo) -> str | None:
        return str((info.context or Path()) / board) if board and _is_board_file(board) else board


class Recipe(Section):
    version: Literal[1] = 1
    data: Data = Data()
    input: Input = Input()
    training: Training = Training()
    teacher: Teacher = Teacher()
    student: Student = Student()
    prune: Prune = Prune()
    quantize: Quantize = Quantize()
    firmware: Firmware = Firmware()
    _folder: Path = PrivateAttr(Path())

    def model_post_init(self, context: Path | None) -> None:
        self._folder = context or Path.cwd()

    @property
    def work_folder(self) -> Path:
        """Where the stages keep their results: beside the recipe file."""
        return self._folder / ".tinyseg"


def load_recipe(path: Path | str) -> Recipe:
    path = Path(path)
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        return Recipe.model_validate(table, context=path.absolute().parent)
    except OSError as error:
        raise TinysegError(
            f"Cannot read the recipe {path}: {error.strerror}. `tinyseg init` writes one."
        ) from error
    except UnicodeDecodeError as error:
        raise TinysegError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        hint = " Write paths with forward slashes." if "\\" in path.read_text(encoding="utf-8") else ""
        raise TinysegError(f"{path} is not valid TOML: {error}.{hint}") from error
    except ValidationError as error:
        raise TinysegError(f"{path}: {' '.join(_explain(problem) for problem in error.errors())}") from error


def _explain(problem: Mapping[str, Any]) -> str:
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        return f"`{key}` is not a recipe key. {_suggest(key)}"
    if problem["type"] == "value_error":
        return f"In [{key}], {problem['ctx']['error']}."
    if problem["type"] == "model_type":
        return f"`{key}` is a section: write [{key}], with its keys below."
    if problem["type"] == "path_type":
        return f"`{key}` should be a path in quotes."
    return f"`{key}` {problem['msg'].removeprefix('Input ')}, not {problem['input']!r}."


def recipe_keys() -> list[str]:
    """Every section and key, as `section.key`."""
    values = Recipe().model_dump()
    sections = {name: keys for name, keys in values.items() if isinstance(keys, dict)}
    return [*values, *(f"{name}.{key}" for name, keys in sections.items() for key in keys)]


def _suggest(key: str) -> str:
    """A near spelling in the same section, or else in another; or else what the section takes."""
    section, _, name = key.rpartition(".")
    known = [other.rpartition(".") for other in recipe_keys()]
    here = {leaf: parent + dot + leaf for parent, dot, leaf in known if parent == section}
    anywhere = {leaf: parent + dot + leaf for parent, dot, leaf in reversed(known)}
    for keys in (here, anywhere):
        if close := difflib.get_close_matches(name.lower(), keys, 1, 0.7):
            return f"Did you mean `{keys[close[0]]}`?"
    return f"The keys there are {', '.join(here)}."


def _is_board_file(board: str) -> bool:
    return board.lower().endswith(".toml")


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
    if board and _is_board_file(board):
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
