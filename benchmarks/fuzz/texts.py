"""Damaged recipes, board files and baselines, each taken as far as `tinyseg report` takes it."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path
from random import Random

from benchmarks.builder import GraphBuilder
from benchmarks.fuzz.mutate import damage_text
from benchmarks.fuzz.runner import Case
from tinyseg import format_report, init_project, report_model
from tinyseg.assets import BOARDS
from tinyseg.costs import instruction_limit
from tinyseg.graph.tflite import serialize_tflite
from tinyseg.report.baseline import read_baseline
from tinyseg.request import make_request

_EXAMPLE_BOARDS = Path(__file__).parents[2] / "examples/boards"
_COMMENTED_OUT = re.compile(r"^# (?=\[[a-z]+\]|[a-z_]+ = )", re.MULTILINE)


def _write_model(folder: Path) -> Path:
    net, path = GraphBuilder((2, 4, 1)), folder / "model.tflite"
    path.write_bytes(serialize_tflite(net.graph(net.conv(net.input, 2, 1))))
    return path


def recipes(folder: Path) -> Case:
    """Each starts as one section of the starter recipe, with its commented keys in force."""
    path, model = folder / "tinyseg.toml", _write_model(folder)
    path.unlink(missing_ok=True)
    init_project(folder, board="stm32h7")
    text = re.sub(r" *#.*", "", _COMMENTED_OUT.sub("", path.read_text(encoding="utf-8")))
    sections = [re.sub(r"\n+", "\n", section) for section in re.split(r"\n(?=\[)", text)]
    (folder / "main.json").write_text(format_report(report_model(model, "stm32h7"), "json"))

    def case(rng: Random) -> None:
        header, *keys = rng.choice(sections).strip().split("\n")
        kept = rng.sample(keys, max(len(keys) - rng.choice((0, 1, 3)), 0))
        path.write_bytes(damage_text("\n".join([header, *kept]), rng))
        request = make_request(model, "stm32h7", path, {})
        instruction_limit(request.target)
        if header in ("[firmware]", "[camera]"):
            format_report(report_model(model, "stm32h7", recipe=path), "json")

    return case


def board_files(folder: Path) -> Case:
    path, model = folder / "board.toml", _write_model(folder)
    files = [*sorted(BOARDS.glob("*.toml")), *sorted(_EXAMPLE_BOARDS.glob("*.toml")) * 8]
    sound = [
        re.sub(r"^#.*\n|^\n", "", file.read_text(encoding="utf-8"), flags=re.MULTILINE) for file in files
    ]

    def case(rng: Random) -> None:
        path.write_bytes(damage_text(rng.choice(sound), rng))
        format_report(report_model(model, path, runtime=rng.choice(("native", "tflm"))), "markdown")

    return case


def baselines(folder: Path) -> Case:
    path, model = folder / "baseline.json", _write_model(folder)
    path.write_text(sound := format_report(report_model(model, "stm32h7"), "json"))
    report = report_model(model, "stm32h7", baseline=path, growth_limit="1%")

    def case(rng: Random) -> None:
        path.write_bytes(damage_text(sound, rng))
        format_report(replace(report, baseline=read_baseline(path)), rng.choice(("json", "markdown", "text")))

    return case
