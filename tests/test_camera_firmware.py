"""From a camera's frame, the firmware and `run` give the mask that `eval` scores."""

import json
from pathlib import Path

import numpy as np
import pytest
from graphs import small_unet
from PIL import Image

from benchmarks.camera_path import emulate
from tinyseg.camera import parse_camera
from tinyseg.data import open_dataset
from tinyseg.data.frames import load_frame
from tinyseg.data.images import save_mask
from tinyseg.evaluate import predict_masks
from tinyseg.graph.tflite import serialize_tflite

GRAPH = small_unet((16, 20, 3))


@pytest.fixture
def scenes(tmp_path):
    """Colourful images of the frame's size, all in the test split."""
    for part in ("images", "masks"):
        (tmp_path / "set/test" / part).mkdir(parents=True)
    for number in range(2):
        colours = np.random.default_rng(number).integers(256, size=(15, 20, 3), dtype=np.uint8)
        Image.fromarray(colours).resize((320, 240)).save(tmp_path / f"set/test/images/{number}.png")
        save_mask(tmp_path / f"set/test/masks/{number}.png", colours[..., 0] % 3)
    return tmp_path / "set"


def scored_masks(dataset):
    masks = predict_masks(GRAPH, dataset.load("test", 16, 20, 3).images)
    assert len(np.unique(masks)) > 1
    return masks


@pytest.mark.emulator
def test_the_emulated_firmware_gives_the_scored_masks_whole_and_by_rows(scenes):
    dataset = open_dataset(scenes).through(parse_camera("320x240,rgb565be,crop=251x200+33+9"))
    runs = dict(emulate(GRAPH, dataset, 2, "native"))
    assert len(runs) == 2
    for results in runs.values():
        assert np.array_equal([result.output for result in results], scored_masks(dataset))


@pytest.mark.emulator
def test_a_frame_too_large_for_the_emulator_is_checked_on_the_host(cli, unet_file):
    flags = "--board", "stm32h7", "--rows", "--camera", "1600x1200,rgb565be"
    converted = cli("convert", unet_file, *flags, "-o", "fw")
    assert converted.status == 0, converted.err
    said = " ".join(converted.out.split())
    assert "too large for the emulator. Built with the host's compiler, its bytes equal" in said
    assert Path("fw/native.elf").is_file()


@pytest.mark.parametrize(
    "options", [("--runtime", "tflm"), ("--package", "arduino", "--name", "road")], ids=str
)
def test_run_gives_the_scored_masks_for_images_and_raw_frames(cli, scenes, tmp_path, options):
    flag = "320x240,yuyv,crop=200x240,pitch=648"
    camera = parse_camera(flag)
    (tmp_path / "m.tflite").write_bytes(serialize_tflite(GRAPH))
    converted = cli(
        "convert", "m.tflite", "--board", "stm32h7", "--camera", flag, "--no-build", "-o", "fw", *options
    )
    assert converted.status == 0, converted.err
    (tmp_path / "raw.yuv").write_bytes(load_frame(scenes / "test/images/1.png", camera).tobytes())
    ran = cli("run", "fw", scenes / "test/images/0.png", "raw.yuv", "-o", "out")
    assert ran.status == 0, ran.err
    masks = [np.asarray(Image.open(tmp_path / "out" / name)) for name in ("0.png", "raw.png")]
    assert np.array_equal(masks, scored_masks(open_dataset(scenes).through(camera)))


def test_eval_scores_through_the_camera(cli, scenes, tmp_path):
    """The labels are the model's own masks for one camera, so only that camera scores 100."""
    for number, mask in enumerate(scored_masks(open_dataset(scenes).through(parse_camera("320x240,grey")))):
        save_mask(scenes / f"test/masks/{number}.png", mask.repeat(15, 0).repeat(16, 1))
    (tmp_path / "m.tflite").write_bytes(serialize_tflite(GRAPH))
    grey, colour = (
        json.loads(cli("eval", "m.tflite", "--data", scenes, "--camera", flag, "--format", "json").out)
        for flag in ("320x240,grey", "320x240,rgb888")
    )
    assert grey["mean_iou"] == 100 > colour["mean_iou"]
