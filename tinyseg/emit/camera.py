"""The sources that turn a camera's frames into the model's image, for either runtime."""

from __future__ import annotations

import numpy as np

from tinyseg.assets import FIRMWARE
from tinyseg.camera import Converter
from tinyseg.camera.converter import ACROSS_BITS, COLOUR_BITS, DOWN_BITS, GAIN_BITS
from tinyseg.emit.render import render


def render_camera(converter: Converter) -> dict[str, str]:
    camera, across = converter.camera, converter.across
    values = {
        "camera": camera,
        "converter": converter,
        "columns": np.column_stack([across.first * camera.pixel_format.pixel_bytes, across.weights]),
        "row_weights": _row_weights(converter),
        "across_bits": ACROSS_BITS + GAIN_BITS,
        "down_bits": DOWN_BITS,
        "colour_bits": COLOUR_BITS,
    }
    plain, generated = ("tinyseg_camera.c", "tinyseg_camera.h"), ("config", "tables")
    return {
        **{name: (FIRMWARE / "camera" / name).read_text(encoding="utf-8") for name in plain},
        **{
            f"tinyseg_camera_{name}.h": render(f"camera/tinyseg_camera_{name}.h.j2", **values)
            for name in generated
        },
    }


def _row_weights(converter: Converter) -> np.ndarray:
    down, needed, window = converter.down, converter.rows_needed, converter.camera.window
    if converter.enlarges_height:
        image_rows = np.arange(len(needed))
        return down.weight(image_rows, needed - 2) | down.weight(image_rows, needed - 1) << 16
    frame_rows = window.y + np.arange(window.height)
    unfinished = np.searchsorted(needed, frame_rows, "right")
    return down.weight(unfinished, frame_rows) | down.weight(unfinished + 1, frame_rows) << 16
