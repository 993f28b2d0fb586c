"""A picture on a colour terminal, at two pixels to a character."""

from __future__ import annotations

import io

import numpy as np
from PIL import Image
from rich.color import Color
from rich.console import Console
from rich.style import Style
from rich.text import Text

_MOST_COLUMNS = 72
_MOST_PIXEL_ROWS = 64
_UPPER_HALF = "\N{UPPER HALF BLOCK}"


def show_picture(png: bytes) -> None:
    """Prints nothing where the output is a file, or has too few colours."""
    console = Console()
    if console.color_system not in ("256", "truecolor") or not console.encoding.startswith("utf"):
        return
    picture = Image.open(io.BytesIO(png)).convert("RGB")
    picture.thumbnail((min(console.width, _MOST_COLUMNS), _MOST_PIXEL_ROWS))
    rows = np.asarray(picture).tolist()
    for upper, lower in zip(rows[::2], rows[1::2], strict=False):
        pairs = zip(upper, lower, strict=True)
        styles = (Style(color=Color.from_rgb(*top), bgcolor=Color.from_rgb(*bottom)) for top, bottom in pairs)
        console.print(Text.assemble(*((_UPPER_HALF, style) for style in styles)))
    console.print()
