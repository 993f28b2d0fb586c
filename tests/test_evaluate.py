import json
from dataclasses import asdict

import numpy as np
import pytest
from graphs import small_unet
from PIL import Image

from tinyseg.data.images import save_mask
from tinyseg.data.scores import score_masks
from tinyseg.errors import TinysegError
from tinyseg.evaluate import evaluate
from tinyseg.graph.oracle import oracle
from tinyseg.graph.tflite import serialize_tflite


def masks(*rows):
    return [np.array([row], np.uint8) for row in rows]


def test_dice_is_by_image_and_iou_is_from_one_matrix():
    scores = score_masks(masks([1, 1, 0, 0], [0, 0, 0, 0]), masks([1, 0, 0, 0], [0, 0, 0, 0]), 2)
    assert scores.score == scores.dice == pytest.approx(100 * (2 / 3 + 1) / 2)
    assert scores.iou == pytest.approx((100 * 6 / 7, 50))


def test_ignored_pixels_and_absent_classes_do_not_count():
    scores = score_masks(masks([0, 1, 2, 1]), masks([0, 1, 255, 0]), 3)
    assert (scores.iou, scores.metric, scores.score) == ((50, 50, None), "mIoU", 50)


def test_mask_is_enlarged_to_the_truth():
    assert score_masks(masks([0, 1]), masks([0, 0, 0, 1]), 2).dice == pytest.approx(200 / 3)


@pytest.fixture
def labelled_by_the_model(tmp_path):
    graph = small_unet(hwc=(16, 20, 3), classes=3)
    (tmp_path / "model.tflite").write_bytes(serialize_tflite(graph))
    (tmp_path / "images").mkdir()
    (tmp_path / "masks").mkdir()
    for number, image in enumerate(np.random.default_rng(0).integers(0, 256, (10, 16, 20, 3), np.uint8)):
        mask = oracle(graph)((image.astype(int) - 128).astype(np.int8))[0].argmax(axis=2)
        Image.fromarray(image).save(tmp_path / f"images/{number}.png")
        save_mask(tmp_path / f"masks/{number}.png", mask.repeat(2, axis=0).repeat(2, axis=1))
    return tmp_path / "model.tflite", tmp_path


def test_model_scores_100_on_its_own_masks(labelled_by_the_model):
    scores = json.loads(json.dumps(asdict(evaluate(*labelled_by_the_model, split="all"))))
    assert (scores["dice"], scores["mean_iou"], scores["iou"], scores["images"]) == (100, 100, [100] * 3, 10)
    assert evaluate(*labelled_by_the_model).images == 2
    assert evaluate(*labelled_by_the_model, pixels="unit-bgr").mean_iou < 90


@pytest.mark.parametrize(
    ("options", "message"), [({"split": "dev"}, "no split"), ({"pixels": "none"}, "none")]
)
def test_bad_options(labelled_by_the_model, options, message):
    with pytest.raises(TinysegError, match=message):
        evaluate(*labelled_by_the_model, **options)


def test_data_with_more_classes_than_the_model(labelled_by_the_model):
    model, data = labelled_by_the_model
    model.write_bytes(serialize_tflite(small_unet(classes=2)))
    with pytest.raises(TinysegError, match="hold 3 classes"):
        evaluate(model, data)
