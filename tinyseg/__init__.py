"""Image segmentation on microcontrollers. Each command of `tinyseg` is one of these functions."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tinyseg.errors import GateError, TinysegError

if TYPE_CHECKING:
    from tinyseg.board import list_boards
    from tinyseg.flashing import flash_project
    from tinyseg.inference import run_project
    from tinyseg.models import (
        evaluate_model,
        export_model,
        init_project,
        inspect_data,
        sweep_pruning,
        train_model,
    )
    from tinyseg.pipeline import convert_model, report_boards, report_model
    from tinyseg.report.formats import format_report

__all__ = [
    "GateError",
    "TinysegError",
    "convert_model",
    "evaluate_model",
    "export_model",
    "flash_project",
    "format_report",
    "init_project",
    "inspect_data",
    "list_boards",
    "report_boards",
    "report_model",
    "run_project",
    "sweep_pruning",
    "train_model",
]

_HOMES = {
    "convert_model": "pipeline",
    "report_boards": "pipeline",
    "report_model": "pipeline",
    "list_boards": "board",
    "run_project": "inference",
    "format_report": "report.formats",
    "flash_project": "flashing",
}


def __getattr__(name: str) -> Any:
    """Each function is imported when first used, so that `tinyseg --help` need not wait for NumPy."""
    if name not in __all__:
        raise AttributeError(f"module 'tinyseg' has no attribute {name!r}")
    return getattr(import_module(f"tinyseg.{_HOMES.get(name, 'models')}"), name)


def __dir__() -> list[str]:
    return __all__
