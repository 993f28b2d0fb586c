"""A folder's baseline.json: what stock TFLite Micro with CMSIS-NN needs for each model on each core."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path

from benchmarks.common import BOARDS, Model, run_trial
from tinyseg.errors import TinysegError
from tinyseg.graph.ops import count_macs
from tinyseg.plan.tflm import TflmPlan

FILE = "baseline.json"


@dataclass(frozen=True)
class Baseline:
    instructions: int
    arena_bytes: int
    arena_persistent_bytes: int
    stack_bytes: int
    flash_bytes: int


def read_baseline(model: Model, core: str) -> Baseline:
    path = model.path.with_name(FILE)
    try:
        entry = json.loads(path.read_bytes())[model.name][core]
        return Baseline(*(entry[field.name] for field in fields(Baseline)))
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise TinysegError(
            f"{path} has no figures for {model.name} on the {core}. Take them with --measure-baseline."
        ) from error


def write_baseline(folder: Path, models: Sequence[Model], libraries: str) -> None:
    """`libraries` is the path of each core's library, with `{core}` in place of its name."""
    if "{core}" not in libraries:
        raise TinysegError(
            f"Each core needs its own library. Put {{core}} for {', '.join(BOARDS)} in the path."
        )
    entries = {
        model.name: {"macs": sum(map(count_macs, model.graph.nodes))}
        | {core: asdict(_measure(model, core, libraries.replace("{core}", core))) for core in BOARDS}
        for model in models
    }
    try:
        (folder / FILE).write_text(json.dumps(entries, indent=1) + "\n", encoding="utf-8")
    except OSError as error:
        raise TinysegError(
            f"Cannot write {folder / FILE}: {error.strerror}. Use a copy of the folder."
        ) from error


def _measure(model: Model, core: str, library: str) -> Baseline:
    """The arena is the planned one, which the run shows to be enough. The rest is measured."""
    os.environ["TFLM_LIBRARY"] = library
    with run_trial(model, core, "tflm") as trial:
        plan = trial.bench.budget.plan
        assert isinstance(plan, TflmPlan)
        return Baseline(
            instructions=trial.result.instructions,
            arena_bytes=plan.arena.total_bytes,
            arena_persistent_bytes=plan.arena.records_bytes,
            stack_bytes=trial.result.stack_bytes,
            flash_bytes=trial.bench.library_size.flash_bytes,
        )
