"""The stages in order: recipe, model, budgets, project, self-test, report.

What only `convert` or training needs is imported where it is used, so that `report` starts quickly.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from tinyseg.adopt import UserModel, adopt, needing_train_extra, sketch
from tinyseg.board import load_board, parse_size
from tinyseg.costs import instruction_limit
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
from tinyseg.report.limits import ESTIMATE_ERROR
from tinyseg.report.summary import Report

if TYPE_CHECKING:
    import numpy as np
    from torch import nn

    from tinyseg.data.summary import Summary
    from tinyseg.export import Exported
    from tinyseg.gates import Evaluation
    from tinyseg.sweep import Sweep
    from tinyseg.training import Trained

PICTURE_FILE = "masks.png"
_EXPORT_IMAGES = 32
_REPORT_FILES: dict[str, Format] = {"report.json": "json", "report.html": "html"}


def init_project(
    directory: Path | str = ".", data: Path | str | None = None, board: str | None = None
) -> Path:
    """Write a commented tinyseg.toml, having checked the data. Never overwrites one."""
    if board is not None:
        load_board(board)
    return init_recipe(Path(directory), Path(data) if data else None, board)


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
    return train(loaded, None, _training_target(loaded, board), redesign)


def sweep_pruning(
    recipe: Path | str | None = None,
    board: Path | str | None = None,
    *,
    ratios: Sequence[float] | None = None,
) -> Sweep:
    """Prune the recipe's student by each ratio, and plot the validation scores."""
    from tinyseg.sweep import RATIOS, sweep

    loaded = load_recipe(recipe or RECIPE_NAME)
    return sweep(loaded, _training_target(loaded, board), ratios or RATIOS)


def _training_target(recipe: Recipe, board: Path | str | None) -> Target | None:
    return _choose_target(recipe.firmware, board) if board or recipe.firmware.board else None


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
    model: Path | str | nn.Module,
    board: Path | str | None = None,
    *,
    recipe: Path | str | None = None,
    runtime: Runtime | None = None,
    output: Output | None = None,
    pixels: str | None = None,
    goal: Goal | None = None,
    ram_limit: int | str | None = None,
    size: str | tuple[int, int] | None = None,
    model_output: str | None = None,
    weights: Path | str | None = None,
) -> Report:
    """Plan a model as `convert_model` would, and compile nothing. See `Report.require_pass`."""
    firmware = load_recipe(recipe).firmware if recipe else Firmware()
    target = _choose_target(firmware, board, runtime, output, goal, ram_limit)
    given = UserModel(model, size, model_output, weights)
    graph, pixels, origin = sketch(given, pixels)
    is_known = pixels is not None or stated_range(graph.input)
    table = pixel_table(graph.input, pixels) if is_known else costliest_table(graph.input)
    return Report(given.name, _plan(graph, table, target), target=target, origin=origin)


def convert_model(
    model: Path | str | nn.Module | None = None,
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
    size: str | tuple[int, int] | None = None,
    model_output: str | None = None,
    weights: Path | str | None = None,
) -> Report:
    """Write the firmware project for a model of any kind, or for the one that the recipe trains.

    A runtime that is over budget or fails its self-test shows in the report: see `Report.require_pass`.
    """
    loaded = _find_recipe(recipe, model is not None)
    target = _choose_target(loaded.firmware, board, runtime, output, goal, ram_limit)
    directory = Path(out) if out else Path("build", target.board.name)
    folder = Path(data) if data else None
    if model is None:
        from tinyseg.training import train

        _check_directory(directory)
        trained = train(loaded, folder, target)
        graph, content, sample = load_int8(trained.model), trained.model.read_bytes(), trained.sample
        report = Report(trained.model.name, _plan(graph, pixel_table(graph.input, pixels), target))
        report = replace(report, stages=trained.stages, sensitivity=trained.sensitivity)
        report = replace(report, evaluation=trained.evaluation, picture=trained.picture.read_bytes())
        return _deliver(replace(report, target=target), directory, content, pixels, sample, build)
    return _convert_given(
        UserModel(model, size, model_output, weights), loaded, folder, target, pixels, directory, build
    )


def export_model(
    model: Path | str,
    out: Path | str = "build/onnx",
    *,
    data: Path | str | None = None,
    recipe: Path | str | None = None,
) -> tuple[Exported, ...]:
    """Write an int8 model that tinyseg quantised as ONNX, in float and in int8."""
    from tinyseg.data.cache import file_digest
    from tinyseg.results import Shelf
    from tinyseg.source import explaining_files, open_source_samples

    shape, loaded = load_int8(Path(model)).input.hwc, _find_recipe(recipe, not Path(RECIPE_NAME).exists())
    twin = Shelf.of(loaded, file_digest(Path(model))).float_model if loaded.file else None
    samples = open_source_samples(_recipe_for_data(recipe, data), Path(data)) if data else None
    with needing_train_extra(), explaining_files(loaded):
        from tinyseg.export import export_models

        images = samples.images(*shape, _EXPORT_IMAGES) if samples else None
        return export_models(twin if twin and twin.exists() else None, Path(model), Path(out), images)


def _convert_given(
    model: UserModel,
    recipe: Recipe,
    data: Path | None,
    target: Target,
    pixels: str | None,
    directory: Path,
    build: bool,
) -> Report:
    from tinyseg.source import open_source_samples

    def fits(graph: Graph) -> bool:
        report = Report(model.name, _plan(graph, pixel_table(graph.input, None), target), target=target)
        return report.fits and all(check.passed is not False for check in report.checks)

    samples = open_source_samples(recipe, data) if data else None
    adopted = adopt(model, recipe, samples, pixels, fits, target.options.output == "mask")
    graph, evaluation = adopted.graph, adopted.evaluation
    budgets = _plan(graph, pixel_table(graph.input, adopted.pixels), target)
    if recipe.gates.any_set and not adopted.sensitivity:
        evaluation = _judge(Path(str(model.source)), recipe, data, "test", adopted.pixels)
    report = Report(model.name, budgets, target=target, origin=adopted.origin)
    report = replace(report, sensitivity=adopted.sensitivity, evaluation=evaluation)
    sample = samples.test_image(*graph.input.hwc) if samples else None
    return _deliver(report, directory, adopted.content, adopted.pixels, sample, build)


def _find_recipe(recipe: Path | str | None, has_model: bool) -> Recipe:
    if recipe is None and not has_model and not Path(RECIPE_NAME).exists():
        raise TinysegError(
            f"There is no MODEL, and no {RECIPE_NAME} here. Give a model file, "
            "or write a recipe with `tinyseg init --data DIR`."
        )
    return load_recipe(recipe or RECIPE_NAME) if recipe or not has_model else Recipe()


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


def _check_directory(directory: Path) -> None:
    """Before the long work, and not after it."""
    from tinyseg.emit.folder import check_earlier_files, check_folder
    from tinyseg.emit.project import TOP_FILES

    check_folder(directory, dict.fromkeys([*TOP_FILES, *_REPORT_FILES, PICTURE_FILE]))
    check_earlier_files(directory)


def _plan(graph: Graph, table: PixelTable | None, target: Target) -> tuple[Budget, ...]:
    """A limit on time comes before the goal: native gives up saving RAM to keep it."""
    limit = instruction_limit(target)

    def plan(runtime: Runtime) -> Budget:
        budget = make_budget(graph, table, target.board, runtime, target.options)
        if limit and (budget.footprint.instructions_estimate or 0) * (1 + ESTIMATE_ERROR) > limit:
            return make_budget(graph, table, target.board, runtime, replace(target.options, goal="speed"))
        return budget

    return tuple(map(plan, target.runtimes))


def _deliver(
    report: Report, directory: Path, model: bytes, pixels: str | None, sample: np.ndarray | None, build: bool
) -> Report:
    """Emit the runtimes that fit, check them in a scratch folder, and only then write anything."""
    from tinyseg.emit.folder import check_folder, write_folder
    from tinyseg.emit.project import MODEL_FILE, render_project
    from tinyseg.target.selftest import check_project

    report = replace(report, directory=directory)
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
