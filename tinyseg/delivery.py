"""From a plan to the output folder: render the project, link and self-test it, and only then write."""

from __future__ import annotations

import hashlib
import io
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

import numpy as np

from tinyseg.emit.folder import check_earlier_files, check_folder, differences, write_folder
from tinyseg.emit.library import render_library
from tinyseg.emit.naming import Label
from tinyseg.emit.project import MODEL_FILE, TOP_FILES, Project, render_project
from tinyseg.provenance import PROVENANCE_FILE, Inputs, Provenance
from tinyseg.report.formats import Format, format_report
from tinyseg.report.summary import Report
from tinyseg.target.build import BINARY_SUFFIXES
from tinyseg.target.selftest import check_project

PICTURE_FILE = "masks.png"
TEST_IMAGE_FILE = "app/test_image.npy"
_REPORT_FILES: dict[str, Format] = {"report.json": "json", "report.html": "html"}


@dataclass(frozen=True, eq=False)
class Shipment:
    """An int8 model, and all else that its sources depend on."""

    inputs: Inputs
    pixels: str | None
    sample: np.ndarray | None
    """The image for the self-test. Without one, it takes seeded noise."""
    label: Label
    """The library's name, the classes, and the contents of model.tflite."""


def check_directory(directory: Path) -> None:
    """Before the long work, and not after it."""
    check_folder(directory, dict.fromkeys([*TOP_FILES, *_REPORT_FILES, PICTURE_FILE, PROVENANCE_FILE]))
    check_earlier_files(directory)


def deliver(shipment: Shipment, report: Report, directory: Path, build: bool) -> Report:
    """Emit the runtimes that fit, check them in a scratch folder, and only then write anything."""
    report = replace(report, directory=directory)
    files, project = _sources(shipment, report)
    files.update({PICTURE_FILE: report.picture} if report.picture else {})
    check_folder(directory, files)
    if project and build:
        checked = check_project(project, report.fitting)
        report = replace(report, verdicts=checked.verdicts)
        files.update({} if report.target.package else checked.binaries)
    files.update({name: format_report(report, form).encode() for name, form in _REPORT_FILES.items()})
    write_folder(directory, files)
    return report


def stale_sources(shipment: Shipment, report: Report, directory: Path) -> dict[str, str]:
    """Reports and binaries do not count: they depend on the tools at hand, and need not be committed."""
    return {
        name: state
        for name, state in differences(directory, _sources(shipment, report)[0]).items()
        if name not in (*_REPORT_FILES, PICTURE_FILE) and PurePosixPath(name).suffix not in BINARY_SUFFIXES
    }


def _sources(shipment: Shipment, report: Report) -> tuple[dict[str, bytes], Project | None]:
    """These are the same on every computer."""
    files, project, package = {MODEL_FILE: shipment.label.model}, None, report.target.package
    if report.fitting:
        project = render_project(report.fitting, shipment.pixels, shipment.sample, shipment.label)
        files.update(render_library(project, report.fitting, package) if package else project.files)
        if shipment.sample is not None and not package:
            np.save(content := io.BytesIO(), np.ascontiguousarray(shipment.sample))
            files[TEST_IMAGE_FILE] = content.getvalue()
    provenance = Provenance(
        inputs=dict(sorted(shipment.inputs.items())),
        model=hashlib.sha256(shipment.label.model).hexdigest(),
        pixels=shipment.pixels,
        classes=shipment.label.classes,
        has_test_image=TEST_IMAGE_FILE in files,
    )
    return {**files, PROVENANCE_FILE: provenance.serialize()}, project
