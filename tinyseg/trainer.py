"""The work of each stage: it reads the files of earlier stages, writes its own, and gives its score.

This is the part that needs the train extra. `stages.py` decides which stages run.
"""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import torch
from torch import nn

from tinyseg.data import Dataset
from tinyseg.data.scores import Scores
from tinyseg.evaluate import score_graph
from tinyseg.files import write_atomically
from tinyseg.graph import Graph
from tinyseg.graph.tflite import read_tflite, serialize_tflite
from tinyseg.importers.pytorch import import_module
from tinyseg.nets import UNet, mobile_unet, plain_unet
from tinyseg.progress import epoch_progress, show_note
from tinyseg.quantize.calibrate import calibrate
from tinyseg.quantize.integers import to_int8
from tinyseg.quantize.module import GraphModule, weight_tensors
from tinyseg.recipe import Recipe
from tinyseg.stages import Stage
from tinyseg.train.batches import Batches, to_inputs
from tinyseg.train.checkpoints import load_weights, save_state
from tinyseg.train.device import frozen
from tinyseg.train.loop import Schedule, Task, fit, validate
from tinyseg.train.losses import Distillation, Loss, label_loss
from tinyseg.train.prune import prune_channels

_IMPORT_CHECK_IMAGES = 4


class Trainer:
    def __init__(self, recipe: Recipe, dataset: Dataset, shape: tuple[int, int, int], classes: int) -> None:
        self.recipe, self.channels = recipe, shape[2]
        self.examples = dataset.load("train", *shape, small_masks=True)
        self.validation = dataset.load("val", *shape)
        batches = Batches(
            self.examples, recipe.training.batch_size, recipe.training.flip, recipe.training.seed
        )
        self.task = Task(batches, dataset.load("val", *shape, small_masks=True), classes)
        counts = f"{len(self.examples.masks)} training and {len(self.validation.masks)} validation images"
        show_note("data", f"{counts}, {classes} classes, input {'x'.join(map(str, shape))}")

    def teacher(self, file: Path) -> Stage:
        settings = self.recipe.teacher
        net = self._new_teacher()
        self._fit(net, label_loss, Schedule(settings.steps, settings.learning_rate), file)
        return self._save_net(net, file)

    def distil(self, teacher: Path, file: Path) -> Stage:
        settings = self.recipe.student
        net = self._new_student()
        self._fit(net, self._taught_by(teacher), Schedule(settings.steps, settings.learning_rate), file)
        return self._save_net(net, file)

    def prune(self, teacher: Path, student: Path, file: Path) -> Stage:
        settings = self.recipe.prune
        net = load_weights(self._new_student(), student)
        prune_channels(net, self._inputs(1), settings.ratio)
        self._fit(net, self._taught_by(teacher), Schedule(settings.steps, settings.learning_rate), file)
        return self._save_net(net, file)

    def export(self, student: Path, file: Path) -> Stage:
        show_note(file.stem, "converting through ONNX and onnx2tf")
        graph = import_module(load_weights(self._new_student(), student), self._inputs(_IMPORT_CHECK_IMAGES))
        return _save_graph(graph, self._validate(GraphModule(graph)), file)

    def calibrate(self, source: Path, file: Path) -> Stage:
        return self._save_int8(self._calibrated(read_tflite(source)), file)

    def qat(self, source: Path, file: Path) -> Stage:
        """The float graph teaches its own rounded copy."""
        settings, graph = self.recipe.quantize, read_tflite(source)
        module = self._calibrated(graph)
        schedule = Schedule(settings.steps, settings.learning_rate, weight_decay=0.0)
        self._fit(module, self._distillation(GraphModule(graph)), schedule, file)
        return self._save_int8(module, file)

    def _new_teacher(self) -> UNet:
        torch.manual_seed(self.recipe.training.seed)
        return plain_unet(self.channels, self.task.classes, self.recipe.teacher.width)

    def _new_student(self) -> UNet:
        torch.manual_seed(self.recipe.training.seed)
        settings = self.recipe.student
        return mobile_unet(self.channels, self.task.classes, settings.width, settings.output_stride)

    def _taught_by(self, teacher: Path) -> Loss:
        return self._distillation(load_weights(self._new_teacher(), teacher))

    def _distillation(self, teacher: nn.Module) -> Loss:
        return Distillation(
            frozen(teacher), self.recipe.student.temperature, self.recipe.student.teacher_weight
        )

    def _inputs(self, count: int) -> torch.Tensor:
        return to_inputs(self.examples.spread(count).images)

    def _calibrated(self, graph: Graph) -> GraphModule:
        return GraphModule(graph, calibrate(graph, self._inputs(self.recipe.quantize.calibration_images)))

    def _fit(self, net: nn.Module, loss: Loss, schedule: Schedule, file: Path) -> None:
        with epoch_progress(file.stem) as show:
            fit(net, self.task, loss, schedule, file.with_name("checkpoint.pt"), show)

    def _validate(self, net: nn.Module) -> Scores:
        """Against the masks at their full size, which is too slow to do after every epoch."""
        return validate(net, replace(self.task, validation=self.validation))

    def _save_net(self, net: nn.Module, file: Path) -> Stage:
        save_state(file, net.state_dict())
        scores = self._validate(net)
        return Stage(file.stem, file, scores, sum(p.numel() for p in net.parameters()))

    def _save_int8(self, module: GraphModule, file: Path) -> Stage:
        graph = to_int8(module.trained_graph(), module.ranges)
        return _save_graph(graph, score_graph(graph, self.validation, distances=True), file)


def _save_graph(graph: Graph, scores: Scores, file: Path) -> Stage:
    write_atomically(file, serialize_tflite(graph))
    parameters = sum(tensor.size for tensor in weight_tensors(graph))
    return Stage(file.stem, file, scores, parameters)
