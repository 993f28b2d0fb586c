"""The stages in order: recipe, model, budgets, project, self-test, report.

What only `convert` or training needs is imported where it is used, so that `report` starts quickly.
"""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from tinyseg.board import load_board, parse_size
from tinyseg.data.reading import UnsettledError
from tinyseg.errors import TinysegError
from tinyseg.goal import Target
from tinyseg.graph import Graph
from tinyseg.graph.load import load_int8
from tinyseg.graph.pixels import PixelTable, costliest_table, pixel_table, stated_range
from tinyseg.plan.budget import RUNTIMES, Budget, Options, Runtime, make_budget, require_choice
from tinyseg.plan.job import Goal, Output
from tinyseg.recipe import RECIPE_NAME, Recipe, load_recipe
from tinyseg.recipe.firmware import Firmware
from tinyseg.recipe.gates import Gates
from tinyseg.recipe.starter import init_recipe
from tinyseg.report.formats import Format, format_report
from tinyseg.report.summary import Report

if TYPE_CHECKING:
    import numpy as np

    from tinyseg.data.summary import Summary
    from tinyseg.gates import Evaluation
    from tinyseg.training import Trained

PICTURE_FILE = "masks.png"
_REPORT_FILES: dict[str, Format] = {"report.json": "json", "report.html": "html"}


def init_project(
    directory: Path | str = ".", data: Path | str | None = None, board: str | None = None
) -> Path:
    """Write a commented tinyseg.toml, fitted to the data. Never overwrites one."""
    if board is not None:
        load_board(board)
    try:
        return init_recipe(Path(directory), Path(data) if data else None, board)
    except UnsettledError as error:
        raise TinysegError(
            f"{error} Run `tinyseg init` without --data, and set that line and `path` in its recipe."
        ) from error


def inspect_data(data: Path | str | None = None, recipe: Path | str | None = None) -> Summary:
    """What is understood of a data set: the recipe's, or `data`."""
    from tinyseg.data.summary import summarise
    from tinyseg.source import open_source

    loaded = _recipe_for_data(recipe, data)
    return summarise(open_source(loaded, Path(data) if data else None).dataset, loaded.data)


def train_model(
    recipe: Path | str | None = None, board: Path | str | None = None, *, redesign: bool = False
) -> Trained:
    """Run whichever of the recipe's stages are not yet done. See `Trained.require_pass`."""
    from tinyseg.training import train

    loaded = load_recipe(recipe or RECIPE_NAME)
    target = _choose_target(loaded.firmware, board) if board or loaded.firmware.board else None
    return train(loaded, None, target, redesign)


def evaluate_model(
    model: Path | str,
    data: Path | str | None = None,
    split: str = "test",
    pixels: str | None = None,
    *,
    recipe: Path | str | None = None,
) -> Evaluation:
    """Score an int8 model on one split, with the arithmetic of the device. See `Evaluation.require_pass`."""
    loaded = _recipe_for_data(recipe, data)
    return _judge(
        Path(model), loaded if recipe else loaded.model_copy(update={"gates": Gates()}), data, split, pixels
    )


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
    return Report(Path(model).name, _plan(graph, table, target), target=target)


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
    sample = trained.sample if trained else _load_sample(data, loaded, graph)
    budgets = _plan(graph, pixel_table(graph.input, pixels), target)
    report = Report(path.name, budgets, target=target, directory=directory)
    if trained:
        report = replace(report, stages=trained.stages, sensitivity=trained.sensitivity)
        report = replace(report, evaluation=trained.evaluation, picture=trained.picture.read_bytes())
    elif loaded.gates.any_set:
        report = replace(report, evaluation=_judge(path, loaded, data, "test", pixels))
    return _deliver(report, directory, path.read_bytes(), pixels, sample, build)


def _find_recipe(recipe: Path | str | None, model: Path | str | None) -> Recipe:
    if recipe is None and model is None and not Path(RECIPE_NAME).exists():
        raise TinysegError(
            f"There is no MODEL, and no {RECIPE_NAME} here. Give an int8 .tflite file, "
            "or write a recipe with `tinyseg init --data DIR`."
        )
    return load_recipe(recipe or RECIPE_NAME) if recipe or not model else Recipe()


def _recipe_for_data(recipe: Path | str | None, data: Path | str | None) -> Recipe:
    """The recipe here counts unasked for its own data: other splits would test on training images."""
    if recipe:
        return load_recipe(recipe)
    here = load_recipe(RECIPE_NAME) if Path(RECIPE_NAME).exists() else None
    if here and (not data or (here.data.path and here.data.path.resolve() == Path(data).resolve())):
        return here
    if not data:
        raise TinysegError(
            f"There is no {RECIPE_NAME} here. Give the data set's folder, or a recipe with -c."
        )
    return Recipe()


def _judge(
    model: Path, recipe: Recipe, data: Path | str | None, split: str, pixels: str | None
) -> Evaluation:
    from tinyseg.judging import judge
    from tinyseg.progress import show_note
    from tinyseg.source import open_source

    source = open_source(recipe, Path(data) if data else None)
    for note in source.dataset.notes:
        show_note("data", note)
    return judge(model, recipe, source, split, pixels)


def _choose_target(
    firmware: Firmware,
    board: Path | str | None,
    runtime: Runtime | None = None,
    output: Output | None = None,
    goal: Goal | None = None,
    ram_limit: int | str | None = None,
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


def _load_sample(data: Path | str | None, recipe: Recipe, graph: Graph) -> np.ndarray | None:
    from tinyseg.source import open_source_samples

    return open_source_samples(recipe, Path(data)).test_image(*graph.input.hwc) if data else None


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
