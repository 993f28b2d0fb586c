"""PyTorch's aten operators as TFLite's. Importing the modules of rules fills the table."""

from tinyseg.importers.aten import arithmetic, shapes, windows
from tinyseg.importers.aten.recorder import Recorder

__all__ = ["Recorder", "arithmetic", "shapes", "windows"]
