"""From a plan to the output folder: render the project, link and self-test it, and only then write."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tinyseg.emit.folder import check_earlier_files, check_folder, write_folder
from tinyseg.emit.project import MODEL_FILE, TOP_FILES, render_project
from tinyseg.report.formats import Format, format_report
from tinyseg.report.summary import Report
from tinyseg.target.selftest import check_project

PICTURE_FILE = "masks.png"
_REPORT_FILES: dict[str, Format] = {"report.json": "json", "report.html": "html"}


@dataclass(frozen=True, eq=False)
class Shipment:
    """An int8 model and its plans."""

    report: Report
    content: bytes
    """Of model.tflite."""
    pixels: str | None
    sample: np.ndarray | None
    """The image for the self-test. Without one, it takes seeded noise."""


def check_directory(directory: Path) -> None:
    """Before the long work, and not after it."""
    check_folder(directory, dict.fromkeys([*TOP_FILES, *_REPORT_FILES, PICTURE_FILE]))
    check_earlier_files(directory)


def deliver(shipment: Shipment, directory: Path, build: bool) -> Report:
    """Emit the runtimes that fit, check them in a scratch folder, and only then write anything."""
    report = replace(shipment.report, directory=directory)
    files = {MODEL_FILE: shipment.content, **({PICTURE_FILE: report.picture} if report.picture else {})}
    if fitting := [budget for budget in report.budgets if budget.fits]:
        project = render_project(fitting, shipment.pixels, shipment.sample)
        files.update(project.files)
        check_folder(directory, files)
        if build:
            checked = check_project(project, fitting)
            report = replace(report, verdicts=checked.verdicts)
            files.update(checked.binaries)
    files.update({name: format_report(report, form).encode() for name, form in _REPORT_FILES.items()})
    write_folder(directory, files)
    return report
