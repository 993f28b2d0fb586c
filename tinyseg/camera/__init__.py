"""A camera's frames, and how they become a model's image. See docs/camera.md."""

from tinyseg.camera.converter import Converter
from tinyseg.camera.description import Camera, parse_camera

__all__ = ["Camera", "Converter", "parse_camera"]
