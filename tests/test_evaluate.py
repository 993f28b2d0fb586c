import json
from dataclasses import asdict

import numpy as np
import pytest
from graphs import small_unet
from medpy.metric import binary as medpy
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


def blobs(seed, classes):
    """Regions with holes and islands, some cut by the image's edge."""
    coarse = np.random.default_rng(seed).random((classes, 5, 7), np.float32)
    return np.argmax(
        [Image.fromarray(each).resize((61, 47), Image.Resampling.BICUBIC) for each in coarse], 0
    ).astype(np.uint8)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("seed", range(4))
def test_scores_equal_medpys(seed, classes):
    mask, truth = blobs(seed, classes), blobs(seed + 10, classes)
    scores = score_masks([mask], [truth], classes, distances=True)

    def by_class(measure):
        return np.array([measure(mask == each, truth == each) for each in range(classes)])

    precision, recall = by_class(medpy.precision), by_class(medpy.recall)
    assert scores.class_dice == pytest.approx(100 * by_class(medpy.dc))
    assert scores.dice == pytest.approx(100 * by_class(medpy.dc)[1:].mean())
    assert scores.iou == pytest.approx(100 * by_class(medpy.jc))
    assert scores.hd95 == pytest.approx(by_class(medpy.hd95)[1:].mean())
    assert scores.surface_distance == pytest.approx(by_class(medpy.assd)[1:].mean())
    assert scores.f_measure == pytest.approx(
        100 * (1.3 * precision * recall / (0.3 * precision + recall))[1:].mean()
    )


@pytest.mark.parametrize("missed", [True, False], ids=["missed", "false alarm"])
def test_one_empty_mask_scores_nothing_at_the_greatest_distance(missed):
    full, empty = blobs(0, 2)[:30, :40], np.zeros((30, 40), np.uint8)
    mask, truth = (empty, full) if missed else (full, empty)
    scores = score_masks([mask], [truth], 2, distances=True)
    assert (
        scores.dice
        == scores.f_measure
        == scores.iou[1]
        == medpy.dc(mask, truth)
        == medpy.jc(mask, truth)
        == 0
    )
    with pytest.raises(RuntimeError, match="does not contain any binary object"):
        medpy.hd95(mask, truth)
    assert (scores.hd95, scores.surface_distance, scores.false_alarms) == (50, 50, None if missed else 100)


def test_an_image_rightly_found_empty_adds_no_distance():
    mask, truth, empty = blobs(0, 2), blobs(1, 2), np.zeros((47, 61), np.uint8)
    alone = score_masks([empty], [empty], 2, distances=True)
    assert (alone.dice, alone.f_measure, alone.hd95, alone.false_alarms) == (100, 100, None, 0)
    assert score_masks([mask, empty], [truth, empty], 2, distances=True).hd95 == pytest.approx(
        medpy.hd95(mask, truth)
    )


def test_what_is_drawn_on_ignored_pixels_costs_no_distance():
    scores = score_masks(masks([1, 1, 0, 0, 1]), masks([1, 1, 0, 0, 255]), 2, distances=True)
    assert (scores.dice, scores.hd95) == (100, 0)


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
    with pytest.raises(TinysegError, match="has 3 classes"):
        evaluate(model, data)
