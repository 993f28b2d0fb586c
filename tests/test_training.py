"""Batches, losses and the training loop."""

import numpy as np
import pytest
import torch

from tinyseg.data import Split
from tinyseg.data.images import IGNORE
from tinyseg.errors import TinysegError
from tinyseg.nets import make_student
from tinyseg.nets.segmenter import Prediction
from tinyseg.recipe.model import Architecture, Augment, Distil
from tinyseg.train.answers import Answers, ask_teacher
from tinyseg.train.augment import follow
from tinyseg.train.batches import Batch, Batches
from tinyseg.train.checkpoints import load_state, save_state
from tinyseg.train.depthwise import QuickDepthwise
from tinyseg.train.lesson import Lesson
from tinyseg.train.loop import Task, fit, validate
from tinyseg.train.losses import label_loss, usual_class_weights
from tinyseg.train.optimizer import Muon, Schedule

CPU = torch.device("cpu")
SIZE = (32, 48)
EVEN = torch.ones(2)
STILL = {"flip": "none", "rotation": 0, "crop": 0, "exposure": 0, "colour": 0}


def squares(count=16, channels=1):
    """Bright squares on grey, always in the top left."""
    masks = np.zeros((count, *SIZE), np.uint8)
    for mask, (top, left) in zip(masks, np.random.default_rng(0).integers(2, 6, (count, 2)), strict=True):
        mask[top : top + 10, left : left + 14] = 1
    return Split((40 + 200 * masks)[..., None].repeat(channels, 3), tuple(masks))


def first_batch(channels=1, unlabelled=None, **augment):
    return next(Batches(squares(16, channels), unlabelled, 64, Augment(**augment), 0).epoch(0, CPU))[:2]


def new_student():
    torch.manual_seed(0)
    return make_student(Architecture(encoder="none", width=8, depth=4), 1, 2)


def train(checkpoint, show, steps=28, learning_rate=0.02):
    net, task = new_student(), Task(Batches(squares(), None, 4, Augment(), 0), squares(), 2)
    fit(Lesson(net, EVEN), task, Schedule(steps, learning_rate), checkpoint, show)
    return net, task


class Constant(torch.nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.logits = torch.nn.Parameter(torch.zeros(1, channels, 1, 1))

    def forward(self, images):
        return self.logits


@pytest.mark.parametrize(("flip", "quadrants"), [("none", 1), ("horizontal", 2), ("both", 4)])
def test_flips_reach_the_quadrants_that_they_should(flip, quadrants):
    _, masks = first_batch(**STILL | {"flip": flip})
    centres = [(mask == 1).nonzero().float().mean(dim=0) for mask in masks]
    assert len({(bool(y > 8), bool(x > 12)) for y, x in centres}) == quadrants


def test_augmentation_moves_image_and_mask_together():
    images, masks = first_batch(flip="both", rotation=30, crop=0.5, exposure=0.1)
    assert masks.unique().tolist() == [0, 1, IGNORE]
    bright = torch.nn.functional.avg_pool2d(images, 2)[:, 0] > 0.55
    assert (bright == (masks == 1)).float().mean() > 0.99


@pytest.mark.parametrize("change", ["exposure", "colour", "blur", "noise"])
def test_each_change_of_appearance_can_be_set_and_leaves_the_masks(change):
    plain, masks = first_batch(3, **STILL)
    assert (255 * plain).round().unique().tolist() == [40, 240]
    changed, same_masks = first_batch(3, **STILL | {change: 1.0})
    assert 0.002 < (changed - plain).abs().mean() < 0.3
    assert torch.equal(masks, same_masks)


def test_unlabelled_images_take_at_most_half_a_batch():
    images, masks = first_batch(unlabelled=np.full((1000, *SIZE, 1), 255, np.uint8), **STILL)
    is_unlabelled = (masks == IGNORE).flatten(1).all(1)
    assert is_unlabelled.sum() == 32
    assert images[is_unlabelled].min() > 0.99


def test_ignored_pixels_and_classes_of_no_weight_pull_nothing():
    logits = torch.zeros(1, 2, 1, 3, requires_grad=True)
    masks = torch.tensor([[[0, 1, IGNORE]]])
    (gradient,) = torch.autograd.grad(label_loss(logits, masks, EVEN), logits)
    assert gradient[0, :, 0].sign().tolist() == [[-1, 1, 0], [1, -1, 0]]
    (weighted,) = torch.autograd.grad(label_loss(logits, masks, torch.tensor([1.0, 9.0])), logits)
    assert weighted[0, 1, 0, 1] < gradient[0, 1, 0, 1]


@pytest.mark.parametrize("channels", [1, 2])
def test_teacher_pulls_harder_as_a_stage_goes_on_even_without_labels(channels):
    net, answer = Constant(channels), torch.tensor([-3.0, 3.0]).view(1, 2, 1, 1)
    lesson = Lesson(net, EVEN, Distil(first_weight=0.3, last_weight=0.7))
    batch = Batch(torch.zeros(1, 1, 2, 2), torch.tensor([[[IGNORE]]]), torch.eye(2, 3)[None], (answer,))
    first, last = (torch.autograd.grad(lesson(batch, at), net.logits)[0].flatten()[-1] for at in (0, 1))
    assert first < 0
    assert last / first == pytest.approx(0.7 / 0.3)


def brightness_teacher(images):
    return Prediction(
        torch.cat([0.55 - images, images - 0.55], 1), features=[images[:, :, 4::8, 4::8].repeat(1, 3, 1, 1)]
    )


def test_teachers_answers_follow_each_image_through_augmentation(tmp_path):
    examples = squares()
    unlabelled = np.ascontiguousarray(examples.images[:, ::-1])
    ask_teacher(brightness_teacher, [examples.images, unlabelled], True, tmp_path / "answers.npy")
    answers = Answers.open(tmp_path / "answers.npy")
    assert (answers.logits.shape, answers.hint_near(32).shape) == ((32, 2, 16, 24), (32, 3, 4, 6))
    changes = Augment(flip="both", rotation=30, crop=0.5, exposure=0)
    batch = next(Batches(examples, unlabelled, 64, changes, 0, (answers.logits,)).epoch(0, CPU))
    wanted, inside = follow(batch.answers[0], batch.transforms, batch.images)
    assert 0.5 < inside.float().mean() < 1
    assert (wanted.argmax(1) == (batch.images[:, 0] > 0.55))[inside].float().mean() > 0.99


def test_hints_teach_a_students_inner_features(tmp_path):
    examples, net = squares(), new_student()
    ask_teacher(brightness_teacher, [examples.images], False, tmp_path / "answers.npy")
    kept = Answers.open(tmp_path / "answers.npy")
    answers = kept.logits, kept.hint_near(16), kept.hint_near(8)
    lesson = Lesson(net, EVEN, Distil(), [(48, 3), (32, 3)])
    task = Task(Batches(examples, None, 4, Augment(**STILL), 0, answers), examples, 2)
    batch = next(task.batches.epoch(0, CPU))
    fit(lesson, task, Schedule(60, 0.02), tmp_path / "checkpoint.pt", lambda epoch: None)
    given = lesson.adapters[1](net.predict(batch.images).features[1])
    wanted, _ = follow(batch.answers[2], batch.transforms, given)
    assert (given - wanted).square().mean() < 0.3 * wanted.square().mean()


@pytest.mark.parametrize("shape", [(8, 24, 1, 1), (40, 4, 3, 3)])
def test_muon_steps_as_pytorchs_does(shape):
    torch.manual_seed(0)
    ours = torch.nn.Parameter(torch.randn(shape).to(memory_format=torch.channels_last) / 10)
    theirs = torch.nn.Parameter(ours.detach().flatten(1).clone())
    optimizers = (
        Muon([{"params": [ours], "lr": 0.1, "weight_decay": 0.5}]),
        torch.optim.Muon([theirs], 0.1, 0.5, momentum=0.9, adjust_lr_fn="match_rms_adamw"),
    )
    for gradient in torch.randn(3, *shape):
        ours.grad, theirs.grad = gradient, gradient.flatten(1)
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(ours.flatten(1), theirs, atol=0.005, rtol=0)


def test_training_learns_and_ends_at_its_best_epoch(tmp_path):
    epochs = []
    net, task = train(tmp_path / "checkpoint.pt", epochs.append, steps=100)
    assert validate(net, task).score == max(epoch.scores.score for epoch in epochs) > 80


def test_resumed_training_repeats_no_epoch_and_ends_as_the_same_seed_does(tmp_path):
    def interrupt(epoch):
        if epoch.number == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "resumed.pt", interrupt)
    epochs = []
    train(tmp_path / "resumed.pt", epochs.append)
    train(tmp_path / "whole.pt", lambda epoch: None)
    assert [epoch.number for epoch in epochs if not epoch.resumed] == [3]
    resumed, whole = (load_state(tmp_path / name)["net"] for name in ("resumed.pt", "whole.pt"))
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)


def test_divergence_names_the_learning_rate(tmp_path):
    with pytest.raises(TinysegError, match="learning_rate"):
        train(tmp_path / "checkpoint.pt", lambda epoch: None, learning_rate=1e30)


@pytest.mark.parametrize("length", [0, 10, 300])
def test_damaged_checkpoint_names_the_way_out(tmp_path, length):
    save_state(path := tmp_path / "checkpoint.pt", new_student().state_dict())
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(TinysegError, match="Delete"):
        load_state(path)


@pytest.mark.parametrize(("kernel", "stride", "padding"), [(5, 1, 2), (5, 2, 0), (3, 2, 1), (7, 2, 3)])
def test_quick_depthwise_has_pytorchs_gradients(kernel, stride, padding):
    torch.manual_seed(0)
    layer = torch.nn.Conv2d(6, 6, kernel, stride, padding, groups=6)
    source = torch.randn(3, 6, 9, 12, requires_grad=True)
    with QuickDepthwise():
        quick = layer(source)
    assert "Convolution" not in quick.grad_fn.name()
    ours, theirs = (
        torch.autograd.grad(each.sin().sum(), [source, *layer.parameters()])
        for each in (quick, layer(source))
    )
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)


def test_rare_classes_weigh_more_by_default_unless_there_is_only_one_object():
    mask = np.zeros((40, 40), np.uint8)
    mask[:8], mask[:8, :8] = 1, 2
    common, rare, rarest, absent = usual_class_weights([mask], 4).tolist()
    assert rarest == pytest.approx(2 * rare) and common < rare < absent
    assert usual_class_weights([mask > 0], 2).tolist() == [1, 1]
