"""What a user says of their camera: the recipe's [camera] keys, or the same in one flag."""

from __future__ import annotations

import re
from typing import Annotated, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from tinyseg.camera.formats import FORMATS, FormatName, PixelFormat
from tinyseg.errors import TinysegError

MOST_SIDE = 8192
_MOST_PITCH = 32768
_EXAMPLE = "320x240,rgb565be,crop=240x240+40+0,pitch=704"
_OTHER_NAMES = {"gray": "grey", "grayscale": "grey", "yuy2": "yuyv"}
_NUMBER = "([0-9]{1,9})"

_Side = Annotated[int, Field(ge=1, le=MOST_SIDE)]


class Window(NamedTuple):
    x: int
    y: int
    width: int
    height: int


class Camera(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, defer_build=True)

    width: _Side
    height: _Side
    format: FormatName
    pitch: Annotated[int, Field(le=_MOST_PITCH)] | None = None
    """Bytes from the start of one row to that of the next."""
    crop: str | None = None
    """WIDTHxHEIGHT+LEFT+TOP, or WIDTHxHEIGHT in the middle of the frame."""

    @property
    def pixel_format(self) -> PixelFormat:
        return FORMATS[self.format]

    @property
    def row_bytes(self) -> int:
        return self.width * self.pixel_format.pixel_bytes

    @property
    def row_pitch(self) -> int:
        return self.row_bytes if self.pitch is None else self.pitch

    @property
    def frame_bytes(self) -> int:
        return self.height * self.row_pitch

    @property
    def window(self) -> Window:
        """The part of the frame that the model sees."""
        if self.crop is None:
            return Window(0, 0, self.width, self.height)
        match = re.fullmatch(rf"{_NUMBER}x{_NUMBER}(?:\+{_NUMBER}\+{_NUMBER})?", self.crop.strip().lower())
        if not match:
            raise ValueError(
                f"the crop {self.crop!r} should be WIDTHxHEIGHT+LEFT+TOP, or WIDTHxHEIGHT for the middle"
            )
        width, height = int(match[1]), int(match[2])
        if match[3] is None:
            return Window((self.width - width) // 2, (self.height - height) // 2, width, height)
        return Window(int(match[3]), int(match[4]), width, height)

    def capture(self, image: np.ndarray, is_cropped: bool = False) -> np.ndarray:
        """The frame, as height x pitch bytes, that shows a uint8 grey or RGB image of any size.

        The image is stretched over the whole frame, or with `is_cropped` over the crop.
        """
        from PIL import Image

        x, y, width, height = self.window if is_cropped else (0, 0, self.width, self.height)
        picture = Image.fromarray(image[..., 0] if image.shape[2:] == (1,) else image)
        picture = picture.convert("L" if self.format == "grey" else "RGB")
        pixels = np.asarray(picture.resize((width, height), Image.Resampling.BILINEAR))
        margins = (y, self.height - y - height), (x, self.width - x - width), (0, 0)
        rows = self.pixel_format.pack(np.pad(pixels.reshape(height, width, -1), margins, "edge"))
        return np.pad(rows, ((0, 0), (0, self.row_pitch - self.row_bytes)))

    def __str__(self) -> str:
        """As `--camera` takes it, without what is the default anyway."""
        x, y, width, height = self.window
        crop = f",crop={width}x{height}+{x}+{y}" * ((width, height) != (self.width, self.height))
        pitch = f",pitch={self.pitch}" * (self.row_pitch != self.row_bytes)
        return f"{self.width}x{self.height},{self.format}{crop}{pitch}"

    @field_validator("format", mode="before")
    @classmethod
    def _known_format(cls, given: object) -> str:
        name = str(given).strip().lower()
        if name == "rgb565":
            raise ValueError(
                "rgb565 needs its byte order in memory: rgb565le has the low byte first, as a uint16_t "
                "has, and rgb565be has the byte with red first, as most sensors send it"
            )
        if (name := _OTHER_NAMES.get(name, name)) not in FORMATS:
            raise ValueError(f"the format {given!r} is not one of {', '.join(FORMATS)}")
        return name

    @model_validator(mode="after")
    def _check_geometry(self) -> Self:
        if self.pixel_format.layout == "yuyv" and self.width % 2:
            raise ValueError(f"YUYV pixels come in pairs, so the width cannot be {self.width}")
        if self.row_pitch < self.row_bytes:
            raise ValueError(f"the pitch is {self.pitch} bytes, but a row's pixels take {self.row_bytes}")
        x, y, width, height = self.window
        if not (0 <= x < x + width <= self.width and 0 <= y < y + height <= self.height):
            raise ValueError(
                f"the crop {self.crop} is empty, or not within the frame of {self.width}x{self.height}"
            )
        return self


def parse_camera(text: str) -> Camera:
    """From `--camera`: the width and height, the format, and then any crop and pitch."""
    option = rf",(?:crop=[^,]*|pitch={_NUMBER})"
    match = re.fullmatch(rf"{_NUMBER}x{_NUMBER},([^,=]+)((?:{option})*)", "".join(text.lower().split()))
    if not match:
        raise TinysegError(
            f"--camera {text!r} should give the width, height and format, and then any crop and pitch, "
            f"as in {_EXAMPLE}."
        )
    given = dict(part.split("=", 1) for part in match[4].split(",")[1:])
    fields = {"width": int(match[1]), "height": int(match[2]), "format": match[3], "crop": given.get("crop")}
    try:
        return Camera.model_validate({**fields, "pitch": int(given["pitch"]) if "pitch" in given else None})
    except ValidationError as error:
        fault = error.errors()[0]
        subject = f"The {''.join(map(str, fault['loc']))}".lower()
        reason = fault["msg"].removeprefix("Value error, ").replace("Input", subject)
        raise TinysegError(f"--camera: {reason}.") from error
