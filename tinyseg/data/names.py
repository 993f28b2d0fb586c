"""What the names of a data set's files and folders say: image or label, and which split."""

from __future__ import annotations

import re
import unicodedata
from functools import lru_cache
from typing import Literal

SPLITS = ("train", "val", "test")

Role = Literal["image", "label"]

IMAGE_WORDS = frozenset(
    {"image", "images", "img", "imgs", "jpegimages", "pngimages", "frames", "photos", "stills", "raw", "rgb"}
    | {"input", "inputs", "original", "originals", "sat"}
)
LABEL_WORDS = frozenset(
    {"mask", "masks", "label", "labels", "labeled", "labelled", "annotation", "annotations", "annot", "ann"}
    | {"gt", "truth", "groundtruth", "manual", "seg", "segmentation", "segmentations", "trimap", "trimaps"}
)
SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}

_FILLER = frozenset({"set", "data", "split", "dataset"})
_JOINTS = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[a-z])(?=annot)")
_TOKEN = re.compile(r"[^\W\d_]+|\d+")


def normalised(name: str) -> str:
    """macOS stores accents decomposed, and an archive from Windows can leave bytes that are not UTF-8."""
    return unicodedata.normalize("NFC", name.encode(errors="backslashreplace").decode())


@lru_cache(maxsize=1 << 16)
def words(name: str) -> tuple[str, ...]:
    """`train2017`, `TrainMasks` and `train_masks` are two words each."""
    return tuple(_TOKEN.findall(_JOINTS.sub(" ", normalised(name)).casefold()))


def without(name: tuple[str, ...], dropped: frozenset[str]) -> tuple[str, ...]:
    return tuple(word for word in name if word not in dropped)


def role_of(folder: str) -> Role | None:
    """`raw_masks` holds labels, but `labelled_images` holds images."""
    found = set(words(folder))
    if found & LABEL_WORDS and not (found & LABEL_WORDS <= {"labeled", "labelled"} and found & IMAGE_WORDS):
        return "label"
    return "image" if found & IMAGE_WORDS else None


def split_in(name: str) -> str | None:
    return next((SPLIT_WORDS[word] for word in words(name) if word in SPLIT_WORDS), None)


def split_of(folder: str) -> str | None:
    """`test_images` is a split's folder, and `blood_test` is not."""
    rest = without(words(folder), IMAGE_WORDS | LABEL_WORDS | _FILLER | frozenset(SPLIT_WORDS))
    return split_in(folder) if all(word.isdigit() for word in rest) else None


def in_any_split(name: str) -> str:
    """A pattern for this name in every split: `train_masks` gives `*_masks`."""
    return (
        re.sub("|".join(sorted(SPLIT_WORDS, key=len, reverse=True)), "*", name, flags=re.I)
        if split_in(name)
        else name
    )
