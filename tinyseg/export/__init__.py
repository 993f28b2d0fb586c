"""The same model for other targets: fixed-shape ONNX in float and in int8."""

from tinyseg.export.files import Exported, export_models, export_onnx
from tinyseg.export.writer import Form

__all__ = ["Exported", "Form", "export_models", "export_onnx"]
