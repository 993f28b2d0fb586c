import numpy as np
import pytest
import torch

from tinyseg.data import Split
from tinyseg.data.images import IGNORE
from tinyseg.errors import TinysegError
from tinyseg.nets import mobile_unet
from tinyseg.train.batches import Batches
from tinyseg.train.checkpoints import load_state, load_weights, save_state
from tinyseg.train.loop import Schedule, Task, fit, validate
from tinyseg.train.losses import Distillation, label_loss
from tinyseg.train.prune import prune_channels

CPU = torch.device("cpu")


def squares(count=16):
    """Bright squares on grey, always in the top left."""
    masks = np.zeros((count, 32, 48), np.uint8)
    for mask, (top, left) in zip(masks, np.random.default_rng(0).integers(2, 6, (count, 2)), strict=True):
        mask[top : top + 10, left : left + 14] = 1
    return Split((40 + 200 * masks)[..., None], tuple(masks))


def new_student(width=8):
    torch.manual_seed(0)
    return mobile_unet(1, 2, width)


def train(checkpoint, show, steps=28, learning_rate=0.02):
    net, task = new_student(), Task(Batches(squares(), 4, "both", 0), squares(), 2)
    fit(net, task, label_loss, Schedule(steps, learning_rate), checkpoint, show)
    return net, task


@pytest.mark.parametrize(("flip", "quadrants"), [("none", 1), ("horizontal", 2), ("both", 4)])
def test_augmentation_moves_image_and_mask_together(flip, quadrants):
    images, masks = next(Batches(squares(), 64, flip, 0).epoch(0, CPU))
    assert masks.unique().tolist() == [0, 1, IGNORE]
    assert ((images[:, 0] > 0.45) == (masks == 1)).float().mean() > 0.985
    centres = [(mask == 1).nonzero().float().mean(dim=0) for mask in masks]
    assert len({(bool(y > 16), bool(x > 24)) for y, x in centres}) == quadrants


def test_ignored_pixels_have_no_gradient():
    logits = torch.zeros(1, 2, 1, 3, requires_grad=True)
    label_loss(logits, None, torch.tensor([[[0, 1, IGNORE]]])).backward()
    assert logits.grad[0, :, 0].sign().tolist() == [[-1, 1, 0], [1, -1, 0]]


def test_distillation_pulls_towards_the_teacher_where_there_is_no_label():
    logits = torch.zeros(1, 2, 1, 1, requires_grad=True)
    loss = Distillation(lambda images: torch.tensor([3.0, -3.0]).view(1, 2, 1, 1), 3.0, 0.5)
    loss(logits, None, torch.tensor([[[IGNORE]]])).backward()
    assert logits.grad.flatten().sign().tolist() == [-1, 1]


def test_training_learns_and_ends_at_its_best_epoch(tmp_path):
    epochs = []
    net, task = train(tmp_path / "checkpoint.pt", epochs.append, steps=80)
    assert validate(net, task).score == max(epoch.scores.score for epoch in epochs) > 85


def test_resumed_training_repeats_no_epoch_and_ends_the_same(tmp_path):
    def interrupt(epoch):
        if epoch.number == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "resumed.pt", interrupt)
    epochs = []
    train(tmp_path / "resumed.pt", epochs.append)
    train(tmp_path / "whole.pt", lambda epoch: None)
    assert [epoch.number for epoch in epochs if epoch.scores] == [3]
    torch.testing.assert_close(*(load_state(tmp_path / name)["net"] for name in ("resumed.pt", "whole.pt")))


def test_divergence_names_the_learning_rate(tmp_path):
    with pytest.raises(TinysegError, match="learning_rate"):
        train(tmp_path / "checkpoint.pt", lambda epoch: None, learning_rate=1e30)


@pytest.mark.parametrize("length", [0, 10, 300])
def test_damaged_checkpoint_names_the_way_out(tmp_path, length):
    save_state(path := tmp_path / "checkpoint.pt", new_student().state_dict())
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(TinysegError, match="Delete"):
        load_state(path)


def test_pruning_shrinks_every_layer_and_the_result_reloads(tmp_path):
    def widths(net):
        return [layer.num_features for layer in net.modules() if isinstance(layer, torch.nn.BatchNorm2d)]

    net, images = new_student(16), torch.rand(2, 1, 32, 48)
    before = widths(net)
    prune_channels(net, images, 0.25)
    assert widths(net) == [width * 3 // 4 for width in before]
    save_state(tmp_path / "net.pt", net.state_dict())
    assert torch.equal(load_weights(new_student(16), tmp_path / "net.pt").eval()(images), net(images))


def test_pruning_takes_the_channels_that_do_nothing():
    net, images = new_student(16).eval(), torch.rand(2, 1, 32, 48)
    pointwise, norm, _ = net.decoder[-1].mix[-1]
    idle = list(range(1, norm.num_features, 4))
    with torch.no_grad():
        pointwise.weight[idle] = norm.weight[idle] = net.head.weight[:, idle] = 0
    prune_channels(net, images, 0.25)
    assert net.head.in_channels == 3 * len(idle)
    assert net.head.weight.all()
