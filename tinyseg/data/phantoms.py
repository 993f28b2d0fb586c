"""Synthetic ultrasound phantoms: a fetal head in a speckled sector scan, with its exact mask."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter

from tinyseg.data.images import save_mask

_HEIGHT, _WIDTH = 128, 192
# Coordinates in image heights: y runs down from 0 to 1, and x is 0 in the middle.
_Y, _X = (np.mgrid[:_HEIGHT, :_WIDTH] + 0.5 - np.array([0, _WIDTH / 2]).reshape(2, 1, 1)) / _HEIGHT
_DEPTH, _BEAM = np.hypot(_X, _Y + 0.35), np.arctan2(_X, _Y + 0.35)
_SECTOR = (np.abs(_BEAM) < 0.66) & (_DEPTH > 0.38) & (_DEPTH < 1.34)


def write_phantoms(folder: Path, count: int) -> None:
    """Write a flat data set. Phantom number n is the same in every set."""
    for name in ("images", "masks"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for number in range(count):
        image, mask = phantom(np.random.default_rng(number))
        Image.fromarray(image).save(folder / "images" / f"{number:04}.png", compress_level=1)
        save_mask(folder / "masks" / f"{number:04}.png", mask)


def phantom(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A grey image and the mask of the head in it."""
    along, across = _ellipse(rng, rng.uniform(-0.13, 0.13), rng.uniform(0.48, 0.6), rng.uniform(0.2, 0.36))
    radius = np.hypot(along, across)
    head = radius < 1
    echo = np.where(head, 0.08 + 0.2 * _clouds(rng, 10), _tissue(rng))
    # Bone is brightest where it faces the probe, and all but vanishes where the beam grazes it.
    facing = 0.15 + np.abs(np.gradient(radius, axis=0)) / (np.hypot(*np.gradient(radius)) + 1e-9)
    echo += np.exp(-(((radius - 0.95) / 0.055) ** 2)) * facing * (0.3 + 0.6 * _clouds(rng, 6))
    echo += 0.25 * np.exp(-((across / 0.04) ** 2)) * (radius < 0.8) * _clouds(rng, 8)
    return _scan(rng, echo), head.astype(np.uint8)


def _ellipse(rng: np.random.Generator, x: float, y: float, size: float) -> tuple[np.ndarray, np.ndarray]:
    """Coordinates in which a randomly turned ellipse is the unit circle."""
    turned = ((_X - x) + 1j * (_Y - y)) * np.exp(1j * rng.uniform(-0.8, 0.8))
    return turned.real / size, turned.imag / (size * rng.uniform(0.7, 0.9))


def _clouds(rng: np.random.Generator, cells: int) -> np.ndarray:
    coarse = Image.fromarray(rng.random((cells, cells), np.float32))
    return np.asarray(coarse.resize((_WIDTH, _HEIGHT), Image.Resampling.BICUBIC)).clip(0, 1)


def _tissue(rng: np.random.Generator) -> np.ndarray:
    """Layers under the probe, with dark pockets of fluid and bright patches that are not the head."""
    layers = np.sin(rng.uniform(25, 45) * _DEPTH + 6 * _clouds(rng, 4)) ** 2 * (_DEPTH < 0.65)
    echo = 0.12 + 0.3 * _clouds(rng, 6) + 0.2 * layers
    for gain in (0.2, 0.2, 1.8):
        patch = _ellipse(rng, rng.uniform(-0.6, 0.6), rng.uniform(0.3, 0.9), rng.uniform(0.06, 0.18))
        echo = np.where(np.hypot(*patch) < 1, gain * echo, echo)
    return echo


def _scan(rng: np.random.Generator, echo: np.ndarray) -> np.ndarray:
    """What the scanner adds: an acoustic shadow, speckle, blur and the sector's edges."""
    shadow = 1 - 0.7 * np.exp(-(((_BEAM - rng.uniform(-0.5, 0.5)) / 0.05) ** 2))
    speckled = echo * shadow * rng.rayleigh(rng.uniform(0.6, 1.0), echo.shape)
    image = Image.fromarray((255 * speckled.clip(0, 1)).astype(np.uint8))
    return np.asarray(image.filter(ImageFilter.GaussianBlur((0.9, 0.5)))) * _SECTOR
