"""Random changes to whole batches at once, so that no loader processes compete for the cores."""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tinyseg.recipe.model import Augment

_STRETCH = 1.1
_SHIFT = 0.05


def augment(
    images: Tensor, masks: Tensor, wanted: Augment, rng: np.random.Generator
) -> tuple[Tensor, Tensor, Tensor]:
    """Images; masks at half their size, which is as fine as the losses look; and what `follow` takes."""
    transforms = _beside(images, _transforms(images.shape, wanted, rng))
    images, masks = _warp(images, masks, transforms)
    if wanted.exposure:
        gain, gamma = _beside(images, (1 + wanted.exposure) ** rng.uniform(-1, 1, (2, len(images), 1, 1, 1)))
        images = gain * images.clamp_(min=1e-4).log_().mul_(gamma).exp_()
    if wanted.colour and images.shape[1] == 3:
        images = (_beside(images, _tints(len(images), wanted.colour, rng)) @ images.flatten(2)).view_as(
            images
        )
    if wanted.blur:
        images = _blur(images, wanted.blur * rng.uniform(-1, 1, len(images)))
    if wanted.noise:
        deviations = wanted.noise * rng.uniform(-1, 1, (len(images), 1, 1, 1)).clip(0)
        images = images + _beside(images, deviations * rng.standard_normal(images.shape, np.float32))
    return images.clamp_(0, 1), masks, transforms


def follow(maps: Tensor, transforms: Tensor, like: Tensor) -> tuple[Tensor, Tensor]:
    """Maps of the images, moved as those were and at the size of `like`; and where they are in the image."""
    grid = _grid(transforms, *like.shape[2:])
    moved = functional.grid_sample(maps.float(), grid, padding_mode="border", align_corners=False)
    return moved, grid.abs().amax(-1) <= 1


def _beside(images: Tensor, values: np.ndarray) -> Tensor:
    return torch.from_numpy(values.astype(np.float32)).to(images.device, non_blocking=True)


def _transforms(shape: torch.Size, wanted: Augment, rng: np.random.Generator) -> np.ndarray:
    """For each image, the affine map from output to input, on coordinates from -1 to 1."""
    count, _, height, width = shape
    angle, stretch, right, down = rng.uniform(-1, 1, (4, count))
    cos, sin = np.cos(math.radians(wanted.rotation) * angle), np.sin(math.radians(wanted.rotation) * angle)
    # A crop keeps this share of each side. Shares above 1 zoom out, half as far.
    kept = (1 - wanted.crop) ** rng.uniform(-0.5, 1, count)
    stretch, reach = (_STRETCH**stretch, np.abs(1 - kept) + 2 * _SHIFT) if wanted.crop else (1, 0)
    mirror_x, mirror_y = rng.choice([-1, 1], (2, count))
    x = kept * stretch * (mirror_x if wanted.flip != "none" else 1)
    y = kept / stretch * (mirror_y if wanted.flip == "both" else 1)
    rows = [
        [x * cos, -y * sin * height / width, reach * right],
        [x * sin * width / height, y * cos, reach * down],
    ]
    return np.array(rows).transpose(2, 0, 1)


def _warp(images: Tensor, masks: Tensor, transforms: Tensor) -> tuple[Tensor, Tensor]:
    """What comes from outside the image is black, and ignored."""
    height, width = images.shape[2:]
    images = functional.grid_sample(images, _grid(transforms, height, width), align_corners=False)
    # uint8 wraps, so adding 1 makes the ignored value 0, which is what sampling pads with.
    shifted, grid = (masks[:, None] + 1).float(), _grid(transforms, height // 2, width // 2)
    shifted = functional.grid_sample(shifted, grid, "nearest", align_corners=False)
    return images, (shifted[:, 0].byte() - 1).long()


def _grid(transforms: Tensor, height: int, width: int) -> Tensor:
    """What `affine_grid` gives, several times sooner."""
    ys, xs = ((2 * torch.arange(n, device=transforms.device) + 1) / n - 1 for n in (height, width))
    along_x, along_y, origin = transforms[:, None, None].unbind(-1)
    return (along_y * ys[:, None, None] + origin) + along_x * xs[:, None]


def _tints(count: int, strength: float, rng: np.random.Generator) -> np.ndarray:
    """Colour matrices that change the saturation and, less, the white balance."""
    saturation = 1 + strength * rng.uniform(-1, 1, (count, 1, 1))
    balance = 1 + strength / 3 * rng.uniform(-1, 1, (count, 3, 1))
    return balance * (saturation * np.eye(3) + (1 - saturation) / 3)


def _blur(images: Tensor, sigmas: np.ndarray) -> Tensor:
    """A Gaussian for each image. A sigma of 0 or less leaves it sharp."""
    count, channels, height, width = images.shape
    radius = max(math.ceil(2 * sigmas.max()), 1)
    taps = np.exp(-((np.arange(-radius, radius + 1) / sigmas.clip(1e-3)[:, None]) ** 2) / 2)
    kernels = _beside(images, (taps / taps.sum(axis=1, keepdims=True)).repeat(channels, axis=0))
    planes = functional.pad(images.reshape(1, -1, height, width), [radius] * 4, "replicate")
    for kernel in (kernels[:, None, None], kernels[:, None, :, None]):
        planes = functional.conv2d(planes, kernel, groups=count * channels)
    return planes.view(images.shape)
