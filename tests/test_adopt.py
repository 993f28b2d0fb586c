"""`convert` and `report` on a user's float model."""

import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch_nets import unit

import tinyseg
from tinyseg.data import open_dataset
from tinyseg.errors import GateError, TinysegError
from tinyseg.graph.pixels import scale_pixels
from tinyseg.graph.tflite import serialize_tflite
from tinyseg.importers.pytorch import trace_module
from tinyseg.quantize.calibrate import calibrate
from tinyseg.quantize.integers import to_int8
from tinyseg.quantize.ranges import span

SIZE = (16, 24)


def build():
    return nn.Sequential(unit(3, 8), unit(8, 8, groups=8), nn.Conv2d(8, 1, 1), nn.Sigmoid())


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """The target is whatever lies in a band of red, which only the right scaling finds."""
    folder, rng = tmp_path_factory.mktemp("data"), np.random.default_rng(0)
    for split, count in (("train", 32), ("val", 8), ("test", 8)):
        for kind in ("images", "masks"):
            (folder / split / kind).mkdir(parents=True)
        for number in range(count):
            image = Image.fromarray(rng.integers(0, 256, (4, 6, 3), np.uint8)).resize(
                SIZE[::-1], Image.BILINEAR
            )
            image.save(folder / split / "images" / f"{split}{number}.png")
            mask = np.abs(np.asarray(image)[..., 0] - 170.0) < 30
            Image.fromarray(np.uint8(mask)).save(folder / split / "masks" / f"{split}{number}.png")
    return folder


@pytest.fixture(scope="module")
def net(data):
    """One channel of probabilities, trained with ImageNet's normalisation."""
    torch.manual_seed(0)
    examples, net = open_dataset(data).load("train", *SIZE, 3), build()
    inputs = torch.from_numpy(scale_pixels(examples.images, "imagenet")).permute(0, 3, 1, 2)
    truth, optimizer = (
        torch.tensor(np.stack(examples.masks)).float(),
        torch.optim.Adam(net.parameters(), 0.03),
    )
    for _ in range(150):
        optimizer.zero_grad()
        nn.functional.binary_cross_entropy(net(inputs)[:, 0], truth).backward()
        optimizer.step()
    return net.eval()


def convert(model, out, gates="", **options):
    (out / "r.toml").write_text(gates)
    settings = {"size": "16x24", "runtime": "native", "build": False, "recipe": out / "r.toml"} | options
    return tinyseg.convert_model(model, "stm32h7", out=out / "out", **settings)


def test_labels_find_the_scaling_and_score_both_models(net, data, tmp_path):
    report = convert(net, tmp_path, "[quantize]\nsteps = 0", data=data, build=True)
    report.require_pass()
    written = json.loads((tmp_path / "out" / "report.json").read_text())
    assert written["origin"]["pixels"] == "imagenet" and written["sensitivity"]
    assert report.evaluation.scores.dice > report.evaluation.float_scores.dice - 0.5 > 75
    assert (
        tinyseg.evaluate_model(tmp_path / "out" / "model.tflite", data).scores.dice
        == report.evaluation.scores.dice
    )


def test_plain_images_need_the_flag_and_give_the_agreement(net, data, tmp_path):
    photos = shutil.copytree(data / "train" / "images", tmp_path / "photos")
    with pytest.raises(TinysegError, match="--pixels"):
        convert(net, tmp_path, data=photos)
    report = convert(net, tmp_path, "[gates]\nmin_agreement = 100", data=photos, pixels="imagenet")
    assert 97 < report.origin.agreement < 100
    with pytest.raises(GateError, match="min_agreement"):
        report.require_pass()


def test_untrained_model_has_no_clear_scaling(data, tmp_path):
    with pytest.raises(TinysegError, match="Give --pixels"):
        convert(build(), tmp_path, data=data)
    with pytest.raises(TinysegError, match="random weights"):
        convert("test_adopt:build", tmp_path, data=data, pixels="unit")


def test_qat_runs_when_calibration_loses_more_than_allowed(net, data, tmp_path, monkeypatch):
    def cramped(graph, images, cuts=0):
        ranges, stem = calibrate(graph, images), graph.nodes[1].output
        return graph, {**ranges, stem: span(0, 30 * ranges[stem].scales[0])}

    monkeypatch.setattr("tinyseg.quantize.prepare.prepare", cramped)
    plain = convert(net, tmp_path, "[quantize]\nsteps = 0", data=data, pixels="imagenet", output="logits")
    trained = convert(
        net, tmp_path, "[quantize]\nsteps = 60\nlearning_rate = 0.01", data=data, pixels="imagenet"
    )
    assert trained.origin.qat and not plain.origin.qat
    assert trained.evaluation.scores.dice > plain.evaluation.scores.dice


def test_float_model_needs_images_to_convert_and_none_to_report(net, tmp_path):
    (tmp_path / "net.tflite").write_bytes(serialize_tflite(trace_module(net, torch.zeros(1, 3, *SIZE))))
    with pytest.raises(TinysegError, match="must come from real images"):
        convert(tmp_path / "net.tflite", tmp_path, pixels="imagenet")
    assert tinyseg.report_model(tmp_path / "net.tflite", "stm32h7").fits


def test_scaling_of_an_int8_model_is_found_too(net, data, tmp_path):
    inputs = torch.from_numpy(scale_pixels(open_dataset(data).load("train", *SIZE, 3).images, "imagenet"))
    graph = trace_module(net, inputs.permute(0, 3, 1, 2))
    ranges = {**calibrate(graph, inputs.permute(0, 3, 1, 2)), graph.input: span(-2.2, 2.7)}
    (tmp_path / "net.tflite").write_bytes(serialize_tflite(to_int8(graph, ranges)))
    assert convert(tmp_path / "net.tflite", tmp_path, data=data).origin.pixels == "imagenet"
    assert (tmp_path / "out" / "model.tflite").read_bytes() == (tmp_path / "net.tflite").read_bytes()


def test_converted_model_exports(net, data, tmp_path):
    convert(net, tmp_path, "[quantize]\nsteps = 0", data=data, pixels="imagenet")
    exported = tinyseg.export_model(tmp_path / "out" / "model.tflite", tmp_path / "onnx", data=data)
    assert len(exported) == 3 and all(each.agreement > 95 for each in exported)
