"""Sample masks for the HTML page: the worst validation images, typical ones and the best."""

from __future__ import annotations

import io
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageOps

from tinyseg.data import Dataset
from tinyseg.data.dataset import spread
from tinyseg.data.images import IGNORE, PALETTE, resize_mask
from tinyseg.data.picture import tint
from tinyseg.data.scores import score_masks
from tinyseg.evaluate import predict_masks
from tinyseg.graph import Graph
from tinyseg.graph.mask import count_classes
from tinyseg.graph.ops import count_macs
from tinyseg.graph.pixels import pixel_table

_WORST, _TYPICAL, _BEST = 4, 2, 2
_LEAST_IMAGES, _MOST_IMAGES = 16, 200
_MOST_MACS = 2_500_000_000
"""Over all the images, which keeps the oracle's work to a few seconds."""
_TILE = 256
_WRONG = (255, 59, 48)


@dataclass(frozen=True)
class Case:
    kind: str
    name: str
    score: float
    tiles: tuple[bytes, ...]
    """JPEGs of the image, its truth, the mask and the wrong pixels."""


@dataclass(frozen=True)
class Gallery:
    split: str
    metric: str
    scored: int
    images: int
    """All that the split has."""
    cases: tuple[Case, ...]
    colours: tuple[tuple[str, str], ...]
    """The name and the CSS colour of each class that the tiles show."""


def make_gallery(graph: Graph, pixels: str | None, dataset: Dataset | None) -> Gallery | None:
    """None unless the model makes masks from images, and the labels are of its classes."""
    is_segmenter = len(graph.input.shape) == len(graph.output.shape) == 4 and graph.output.dtype == "int8"
    if not (dataset and is_segmenter and pixel_table(graph.input, pixels)):
        return None
    if dataset.classes > (classes := count_classes(graph.output)):
        return None
    split = "val" if dataset.splits["val"] else "all"
    most = int(np.clip(_MOST_MACS // max(sum(map(count_macs, graph.nodes)), 1), _LEAST_IMAGES, _MOST_IMAGES))
    pairs, examples = dataset.pairs(split), dataset.load(split, *graph.input.hwc, most=most)
    names = [pairs[index].name for index in spread(len(pairs), most)]
    masks = predict_masks(graph, examples.images, pixels)
    scores = [
        score_masks([mask], [truth], classes) for mask, truth in zip(masks, examples.masks, strict=True)
    ]
    chosen = _choose(np.argsort([each.score for each in scores], kind="stable").tolist())
    cases = (
        Case(kind, names[at], scores[at].score, _tiles(examples.images[at], examples.masks[at], masks[at]))
        for at, kind in chosen.items()
    )
    shown = {
        int(number) for at in chosen for each in (masks[at], examples.masks[at]) for number in np.unique(each)
    }
    labels = {**dict(enumerate(dataset.class_names)), IGNORE: "ignored"}
    colours = (
        (labels.get(each, str(each)), f"#{PALETTE[each].tobytes().hex()}") for each in sorted(shown - {0})
    )
    return Gallery(split, scores[0].metric, len(names), len(pairs), tuple(cases), tuple(colours))


def _choose(ranking: list[int]) -> dict[int, str]:
    middle = len(ranking) // 2
    kinds = {
        **dict.fromkeys(ranking[middle:][:_TYPICAL], "typical"),
        **dict.fromkeys(ranking[middle + 1 :][-_BEST:], "best"),
        **dict.fromkeys(ranking[:middle][:_WORST], "worst"),
    }
    return {at: kinds[at] for at in ranking if at in kinds}


def _tiles(pixels: np.ndarray, truth: np.ndarray, mask: np.ndarray) -> tuple[bytes, ...]:
    image = Image.fromarray(np.broadcast_to(pixels, (*pixels.shape[:2], 3)).copy())
    image = ImageOps.contain(image, (_TILE, _TILE), Image.Resampling.BILINEAR)
    true, found = (resize_mask(each, image.height, image.width) for each in (truth, mask))
    is_wrong = ((true != found) & (true != IGNORE))[..., None]
    errors = np.where(is_wrong, np.array(_WRONG, np.uint8), np.asarray(image.convert("L"))[..., None] // 2)
    return tuple(map(_jpeg, (image, tint(image, truth), tint(image, mask), Image.fromarray(errors))))


def _jpeg(image: Image.Image) -> bytes:
    image.save(content := io.BytesIO(), "JPEG", quality=80, subsampling=0)
    return content.getvalue()
