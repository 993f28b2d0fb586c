"""Models from other frameworks to a Graph. Every import is compared with its source."""

from tinyseg.importers.imported import Imported
from tinyseg.importers.load import load_model

__all__ = ["Imported", "load_model"]
