"""A data set of three small images, in each format of labels, with one file damaged."""

from __future__ import annotations

import base64
import io
import json
from collections.abc import Iterator
from pathlib import Path
from random import Random

import numpy as np
from PIL import Image
from pycocotools import mask as coco_mask

from benchmarks.fuzz.mutate import damage_bytes, damage_text, damage_words
from benchmarks.fuzz.runner import Case
from tinyseg.data import open_dataset
from tinyseg.data.images import PALETTE, load_image

_HEIGHT, _WIDTH = 8, 12
_MASK = np.pad(np.array([[1, 1, 2, 2]] * 4, np.uint8), ((2, 2), (4, 4)))


def labels(folder: Path) -> Case:
    files = []
    for number, contents in enumerate(_data_sets()):
        for name, content in contents.items():
            path = folder / str(number) / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
            if not Path(name).stem.isdigit() or Path(name).stem == "0":
                files += [(folder / str(number), path, content)] * (1 if name.startswith("images") else 5)
    damaged = folder / "damaged.txt"

    def case(rng: Random) -> None:
        if damaged.exists():
            _, path, content = files[int(damaged.read_text().split()[0])]
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        root, path, content = files[index := rng.randrange(len(files))]
        damaged.write_text(f"{index} {path}\n")
        if isinstance(content, str):
            path.write_bytes(damage_text(content, rng))
        else:
            path.write_bytes(rng.choice((damage_bytes, damage_words))(content, rng))
        for pair in open_dataset(root).pairs("all"):
            pair.read_mask()
            load_image(pair.image, 4, 4, 3)

    return case


def _picture(pixels: np.ndarray, suffix: str) -> bytes:
    content = io.BytesIO()
    Image.fromarray(pixels).save(content, Image.registered_extensions()[suffix])
    return content.getvalue()


def _three(pattern: str, content: str | bytes) -> dict[str, str | bytes]:
    return {pattern.format(number): content for number in range(3)}


def _data_sets() -> Iterator[dict[str, str | bytes]]:
    photos = np.random.default_rng(0).integers(0, 256, (3, _HEIGHT, _WIDTH, 3), np.uint8)
    forms: dict[str, dict[str, str | bytes]] = {
        ".png": _three("labels/{}.json", _labelme()),
        ".jpg": {"annotations.json": _coco()},
        ".bmp": _three("labels/{}.txt", "0 0.1 0.1 0.9 0.2 0.5 0.8\n1 0 0 0.5 0 0.5 0.5")
        | {"data.yaml": "names:\n  0: cat\n  1: dog\n"},
        ".tif": _three("masks/{}.png", _picture(_MASK, ".png")) | {"classes.txt": "background\ncat\ndog"},
        ".ppm": _three("masks/{}.tif", _picture(_MASK, ".tif"))
        | {"classes.csv": "0,background\n1,cat\n2,dog"},
        ".webp": _three("masks/{}.bmp", _picture(PALETTE[_MASK], ".bmp"))
        | {
            "class_dict.csv": "name,r,g,b\n"
            + "\n".join(f"{n},{r},{g},{b}" for n, (r, g, b) in zip("abc", PALETTE[:3], strict=True))
        },
    }
    for suffix, files in forms.items():
        yield files | {f"images/{n}{suffix}": _picture(photo, suffix) for n, photo in enumerate(photos)}


def _labelme() -> str:
    two, patch = [[2, 1], [7, 5]], base64.b64encode(_picture(_MASK, ".png")).decode()
    shapes = [{"label": "cat", "points": [*two, [1, 6]], "shape_type": "polygon"}]
    shapes += [
        {"label": "dog", "points": two, "shape_type": kind} for kind in ("rectangle", "circle", "line")
    ]
    shapes += [{"label": "cat", "points": two, "shape_type": "mask", "mask": patch}]
    return json.dumps({"shapes": shapes, "imageWidth": _WIDTH, "imageHeight": _HEIGHT}, indent=0)


def _coco() -> str:
    packed, size = coco_mask.encode(np.asfortranarray(_MASK == 1))["counts"].decode(), [_HEIGHT, _WIDTH]
    shapes = [[[1, 1, 9, 2, 5, 7]], {"size": size, "counts": packed}, {"size": size, "counts": [10, 20, 66]}]
    document = {
        "images": [{"id": n, "file_name": f"{n}.jpg", "width": _WIDTH, "height": _HEIGHT} for n in range(3)],
        "categories": [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}],
        "annotations": [
            {"image_id": n, "category_id": 1 + n % 2, "segmentation": shape} for n, shape in enumerate(shapes)
        ],
    }
    return json.dumps(document, indent=0)
