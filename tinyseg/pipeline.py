"""The one road: a recipe or a model, to an int8 graph, to a plan for each runtime, to firmware and a report.

What only `convert` or training needs is imported where it is used, so that `report` starts quickly.
"""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from tinyseg.adopt import UserModel, adopt, sketch
from tinyseg.costs import plan_runtimes
from tinyseg.goal import Target, choose_target
from tinyseg.graph import Graph
from tinyseg.graph.load import load_int8
from tinyseg.graph.pixels import PixelTable, costliest_table, pixel_table, stated_range
from tinyseg.models import (  # noqa: F401
    evaluate_model,
    export_model,
    init_project,
    inspect_data,
    judge_on_data,
    sweep_pruning,
    train_model,
)
from tinyseg.options import FirmwareOptions, PlanOptions
from tinyseg.recipe import Recipe
from tinyseg.recipe.finding import recipe_for_model
from tinyseg.report.summary import Report

if TYPE_CHECKING:
    from torch import nn

    from tinyseg.delivery import Shipment


def report_model(
    model: Path | str | nn.Module,
    board: Path | str | None = None,
    *,
    recipe: Path | str | None = None,
    **options: Unpack[PlanOptions],
) -> Report:
    """Plan a model as `convert_model` would, and compile nothing. See `Report.require_pass`."""
    _, target = _settle(recipe, True, board, options)
    given = _user_model(model, options)
    graph, pixels, origin = sketch(given, options.get("pixels"))
    is_known = pixels is not None or stated_range(graph.input)
    table = pixel_table(graph.input, pixels) if is_known else costliest_table(graph.input)
    return replace(_plan(given.name, graph, table, target), origin=origin)


def convert_model(
    model: Path | str | nn.Module | None = None,
    board: Path | str | None = None,
    *,
    recipe: Path | str | None = None,
    data: Path | str | None = None,
    out: Path | str | None = None,
    build: bool = True,
    **options: Unpack[PlanOptions],
) -> Report:
    """Write the firmware project for a model of any kind, or for the one that the recipe trains.

    A runtime that is over budget or fails its self-test shows in the report: see `Report.require_pass`.
    """
    from tinyseg.delivery import check_directory, deliver

    settled, target = _settle(recipe, model is not None, board, options)
    directory = Path(out) if out else Path("build", target.board.name)
    folder, pixels = Path(data) if data else None, options.get("pixels")
    if model is None:
        check_directory(directory)
        shipment = _from_recipe(settled, folder, target, pixels)
    else:
        shipment = _from_model(_user_model(model, options), settled, folder, target, pixels)
    return deliver(shipment, directory, build)


def _from_recipe(recipe: Recipe, data: Path | None, target: Target, pixels: str | None) -> Shipment:
    """Fit, teach, distil, prune, calibrate and QAT: whichever are not yet done."""
    from tinyseg.delivery import Shipment
    from tinyseg.training import train

    trained = train(recipe, data, target)
    graph = load_int8(trained.model)
    report = replace(
        _plan(trained.model.name, graph, pixel_table(graph.input, pixels), target),
        stages=trained.stages,
        sensitivity=trained.sensitivity,
        evaluation=trained.evaluation,
        picture=trained.picture.read_bytes(),
    )
    return Shipment(report, trained.model.read_bytes(), pixels, trained.sample)


def _from_model(
    model: UserModel, recipe: Recipe, data: Path | None, target: Target, pixels: str | None
) -> Shipment:
    """Import it, and quantise it unless it is int8."""
    from tinyseg.delivery import Shipment
    from tinyseg.source import open_source_samples

    def fits(graph: Graph) -> bool:
        report = _plan(model.name, graph, pixel_table(graph.input, None), target)
        return report.fits and all(check.passed is not False for check in report.checks)

    samples = open_source_samples(recipe, data) if data else None
    adopted = adopt(model, recipe, samples, pixels, fits, target.options.output == "mask")
    graph, evaluation = adopted.graph, adopted.evaluation
    report = _plan(model.name, graph, pixel_table(graph.input, adopted.pixels), target)
    if recipe.gates.any_set and not adopted.sensitivity:
        evaluation = judge_on_data(Path(str(model.source)), recipe, data, "test", adopted.pixels)
    report = replace(report, origin=adopted.origin, sensitivity=adopted.sensitivity, evaluation=evaluation)
    sample = samples.test_image(*graph.input.hwc) if samples else None
    return Shipment(report, adopted.content, adopted.pixels, sample)


def _plan(name: str, graph: Graph, table: PixelTable | None, target: Target) -> Report:
    return Report(name, plan_runtimes(graph, table, target), target=target)


def _settle(
    recipe: Path | str | None, has_model: bool, board: Path | str | None, options: PlanOptions
) -> tuple[Recipe, Target]:
    """The recipe, with the options in the place of its keys, and the target that follows from it."""
    if unknown := options.keys() - PlanOptions.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    loaded = recipe_for_model(recipe, has_model)
    firmware = loaded.firmware.overruled({key: options.get(key) for key in FirmwareOptions.__annotations__})
    return loaded.model_copy(update={"firmware": firmware}), choose_target(firmware, board)


def _user_model(model: Path | str | nn.Module, options: PlanOptions) -> UserModel:
    return UserModel(model, options.get("size"), options.get("model_output"), options.get("weights"))
