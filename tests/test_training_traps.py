"""Networks whose training is known to go wrong elsewhere."""

import subprocess
import sys

import pytest
import torch
from test_training import EVEN, STILL, squares
from torch import nn

from tinyseg.data import Split
from tinyseg.importers.pytorch import trace_module
from tinyseg.nets.u2net import U2Net
from tinyseg.quantize.module import GraphModule
from tinyseg.quantize.prepare import prepare
from tinyseg.recipe.model import Augment
from tinyseg.recipe.quantize import Quantize
from tinyseg.train import device
from tinyseg.train.batches import Batches
from tinyseg.train.lesson import Lesson
from tinyseg.train.loop import Task, fit
from tinyseg.train.optimizer import Schedule
from tinyseg.train.qat import QatLesson, qat_schedule

STRIDED_POINTWISE = """
import torch
from tinyseg.train import device

torch.set_num_threads(2)
device._has_fast_bfloat16 = lambda kind: False
net = device.to_device(torch.nn.Conv2d(8, 16, 1, 2, bias=False))
for _ in range(5):
    device.run(net, torch.randn(16, 8, 64, 64, requires_grad=True)).logits.square().sum().backward()
"""


def test_strided_pointwise_layer_trains_without_a_crash():
    assert subprocess.run([sys.executable, "-c", STRIDED_POINTWISE]).returncode == 0


@pytest.mark.parametrize(("stride", "padding"), [(2, 0), ((1, 3), (2, 1)), (2, "valid")])
def test_strided_pointwise_layer_keeps_its_results(stride, padding, monkeypatch):
    monkeypatch.setattr(device, "_has_fast_bfloat16", lambda kind: False)
    layer, source = device.to_device(nn.Conv2d(4, 6, 1, stride, padding, groups=2)), torch.randn(2, 4, 7, 10)
    torch.testing.assert_close(device.run(layer, source).logits, layer(source.to(layer.weight)))


def test_u2netp_with_its_sigmoid_keeps_its_score_through_qat(tmp_path):
    torch.manual_seed(0)
    whole = squares(16)
    examples = Split(whole.images[:, :16, :24], tuple(mask[:16, :24] for mask in whole.masks))
    net, task = U2Net(1, 1, small=True), Task(Batches(examples, None, 4, Augment(**STILL), 0), examples, 2)
    floats, rounded = [], []
    fit(Lesson(net, EVEN), task, Schedule(24, 0.01), tmp_path / "float.pt", floats.append)
    inputs = torch.from_numpy(examples.images).permute(0, 3, 1, 2) / 255
    graph = trace_module(nn.Sequential(net, nn.Sigmoid()), inputs)
    lesson = QatLesson(GraphModule(*prepare(graph, inputs, cuts=0)), graph, EVEN)
    fit(lesson, task, qat_schedule(Quantize(steps=8)), tmp_path / "qat.pt", rounded.append)
    best = max(epoch.scores.score for epoch in floats)
    assert min(epoch.scores.score for epoch in rounded) > best - 3 > 70
