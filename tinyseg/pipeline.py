"""The stages in order: recipe, model, budgets, project, self-test, report.

What only `convert` or training needs is imported where it is used, so that `report` starts quickly.
"""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from tinyseg.board import load_board, parse_size
from tinyseg.errors import TinysegError
from tinyseg.goal import Target
from tinyseg.graph import Graph
from tinyseg.graph.load import load_int8
from tinyseg.graph.pixels import PixelTable, costliest_table, pixel_table, stated_range
from tinyseg.plan.budget import RUNTIMES, Budget, Options, Runtime, make_budget, require_choice
from tinyseg.plan.job import Goal, Output
from tinyseg.recipe import RECIPE_NAME, Recipe, load_recipe
from tinyseg.recipe.firmware import Firmware
from tinyseg.recipe.starter import init_recipe
from tinyseg.report.formats import Format, format_report
from tinyseg.report.summary import Report

if TYPE_CHECKING:
    import numpy as np

    from tinyseg.data.scores import Scores
    from tinyseg.training import Trained

PICTURE_FILE = "masks.png"
_REPORT_FILES: dict[str, Format] = {"report.json": "json", "report.html": "html"}


def init_project(
    directory: Path | str = ".", data: Path | str | None = None, board: str | None = None
) -> Path:
    """Write a commented tinyseg.toml, fitted to the data. Never overwrites one."""
    if board is not None:
        load_board(board)
    return init_recipe(Path(directory), Path(data) if data else None, board)


def train_model(recipe: Path | str | None = None, board: Path | str | None = None) -> Trained:
    """Run whichever of the recipe's stages are not yet done."""
    from tinyseg.training import train

    loaded = load_recipe(recipe or RECIPE_NAME)
    has_board = board or loaded.firmware.board
    return train(
        loaded, None, _choose_target(loaded.firmware, board, None, None, None, None) if has_board else None
    )


def evaluate_model(
    model: Path | str, data: Path | str, split: str = "test", pixels: str | None = None
) -> Scores:
    """Score an int8 model on one split of a data set, with the arithmetic of the device."""
    from tinyseg.evaluate import evaluate

    return evaluate(model, data, split, pixels)


def report_model(
    model: Path | str,
    board: Path | str | None = None,
    *,
    recipe: Path | str | None = None,
    runtime: Runtime | None = None,
    output: Output | None = None,
    pixels: str | None = None,
    goal: Goal | None = None,
    ram_limit: int | str | None = None,
) -> Report:
    """Plan an int8 model as `convert_model` would, and compile nothing. See `Report.require_pass`."""
    firmware = load_recipe(recipe).firmware if recipe else Firmware()
    target = _choose_target(firmware, board, runtime, output, goal, ram_limit)
    graph = load_int8(Path(model))
    is_known = pixels is not None or stated_range(graph.input)
    table = pixel_table(graph.input, pixels) if is_known else costliest_table(graph.input)
    return Report(Path(model).name, _plan(graph, table, target))


def convert_model(
    model: Path | str | None = None,
    board: Path | str | None = None,
    *,
    recipe: Path | str | None = None,
    data: Path | str | None = None,
    out: Path | str | None = None,
    runtime: Runtime | None = None,
    output: Output | None = None,
    pixels: str | None = None,
    goal: Goal | None = None,
    ram_limit: int | str | None = None,
    build: bool = True,
) -> Report:
    """Write the firmware project for an int8 model, or for the one that the recipe trains.

    A runtime that is over budget or fails its self-test shows in the report: see `Report.require_pass`.
    """
    loaded = _find_recipe(recipe, model)
    target = _choose_target(loaded.firmware, board, runtime, output, goal, ram_limit)
    directory = Path(out) if out else Path("build", target.board.name)
    trained = None if model else _train_for(directory, loaded, Path(data) if data else None, target)
    path = trained.model if trained else Path(model or "")
    graph = load_int8(path)
    sample = trained.sample if trained else _load_sample(data, graph)
    report = Report(path.name, _plan(graph, pixel_table(graph.input, pixels), target), directory=directory)
    if trained:
        report = replace(report, scores=trained.stages, picture=trained.picture.read_bytes())
    return _deliver(report, directory, path.read_bytes(), pixels, sample, build)


def _find_recipe(recipe: Path | str | None, model: Path | str | None) -> Recipe:
    if recipe is None and model is None and not Path(RECIPE_NAME).exists():
        raise TinysegError(
            f"There is no MODEL, and no {RECIPE_NAME} here. Give an int8 .tflite file, "
            "or write a recipe with `tinyseg init --data DIR`."
        )
    return load_recipe(recipe or RECIPE_NAME) if recipe or not model else Recipe()


def _choose_target(
    firmware: Firmware,
    board: Path | str | None,
    runtime: Runtime | None,
    output: Output | None,
    goal: Goal | None,
    ram_limit: int | str | None,
) -> Target:
    """Each argument, or else what the recipe says."""
    board, runtime = board or firmware.board, runtime or firmware.runtime
    if board is None:
        raise TinysegError("Give --board: a name from `tinyseg boards`, or the path of a board file.")
    if runtime:
        require_choice("runtime", runtime, RUNTIMES)
    try:
        limit = firmware.ram_limit if ram_limit is None else parse_size(ram_limit)
    except ValueError as error:
        raise TinysegError(f"--ram-limit: {error}.") from error
    options = Options(output or firmware.output, goal or firmware.goal, limit)
    limits = firmware.flash_limit, firmware.instruction_limit, firmware.millisecond_limit
    return Target(load_board(board), (runtime,) if runtime else RUNTIMES, options, *limits)


def _train_for(directory: Path, recipe: Recipe, data: Path | None, target: Target) -> Trained:
    from tinyseg.emit.folder import check_earlier_files, check_folder
    from tinyseg.emit.project import TOP_FILES
    from tinyseg.training import train

    check_folder(directory, dict.fromkeys([*TOP_FILES, *_REPORT_FILES, PICTURE_FILE]))
    check_earlier_files(directory)
    return train(recipe, data, target)


def _load_sample(data: Path | str | None, graph: Graph) -> np.ndarray | None:
    from tinyseg.data import sample_image
    from tinyseg.data.images import load_image

    return load_image(sample_image(Path(data)), *graph.input.hwc) if data else None


def _plan(graph: Graph, table: PixelTable | None, target: Target) -> tuple[Budget, ...]:
    return tuple(
        make_budget(graph, table, target.board, runtime, target.options) for runtime in target.runtimes
    )


def _deliver(
    report: Report, directory: Path, model: bytes, pixels: str | None, sample: np.ndarray | None, build: bool
) -> Report:
    """Emit the runtimes that fit, check them in a scratch folder, and only then write anything."""
    from tinyseg.emit.folder import check_folder, write_folder
    from tinyseg.emit.project import MODEL_FILE, render_project
    from tinyseg.target.selftest import check_project

    files = {MODEL_FILE: model, **({PICTURE_FILE: report.picture} if report.picture else {})}
    if fitting := [budget for budget in report.budgets if budget.fits]:
        project = render_project(fitting, pixels, sample)
        files.update(project.files)
        check_folder(directory, files)
        if build:
            checked = check_project(project, fitting)
            report = replace(report, verdicts=checked.verdicts)
            files.update(checked.binaries)
    files.update({name: format_report(report, form).encode() for name, form in _REPORT_FILES.items()})
    write_folder(directory, files)
    return report
