"""The networks, and how they are trained and pruned."""

from __future__ import annotations

import re
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from tinyseg.data.reading import forward_slashes
from tinyseg.recipe.section import Section

SIZE_STEP = 16
"""The networks halve the image four times or more, so its sides are multiples of this."""

MOST_PRUNED = 0.9

_MOBILE_ENCODER = re.compile(r"none|(tf_)?(mobilenetv[23]|efficientnet_lite)[\w.]*")
_Side = Annotated[int, Field(ge=2 * SIZE_STEP, le=2048, multiple_of=SIZE_STEP)]
_Width = Annotated[int, Field(ge=4, le=128, multiple_of=4)]
_Share = Annotated[float, Field(ge=0, le=1)]
_Ratio = Annotated[float, Field(ge=0, le=MOST_PRUNED)]


class Input(Section):
    height: _Side | None = None
    width: _Side | None = None
    channels: Literal[1, 3] | None = None

    @model_validator(mode="after")
    def _both_sides(self) -> Self:
        if (self.height is None) != (self.width is None):
            raise ValueError("give both height and width, or neither")
        return self


class Training(Section):
    seed: int = Field(default=0, ge=0, lt=2**32)
    batch_size: int | None = Field(default=None, ge=2)
    class_weights: list[NonNegativeFloat] | None = None


class Augment(Section):
    flip: Literal["none", "horizontal", "both"] = "horizontal"
    rotation: float = Field(default=10, ge=0, le=180)
    crop: float = Field(default=0.3, ge=0, le=0.8)
    exposure: _Share = 0.3
    colour: _Share = 0.3
    blur: float = Field(default=0, ge=0, le=8)
    noise: _Share = 0


class Network(Section):
    """The keys with which a user's own PyTorch module takes the place of one of ours."""

    module: str | None = Field(default=None, pattern=r"^[\w.]+:\w+$")
    weights: Annotated[str, AfterValidator(forward_slashes)] | None = None
    pixels: str | None = None

    @property
    def is_trained(self) -> bool:
        """Given weights are used as they are, unless the recipe asks for steps."""
        return bool(self.weights) and "steps" not in self.model_fields_set

    @model_validator(mode="after")
    def _weights_have_a_meaning(self) -> Self:
        if (self.weights or self.pixels) and not self.module:
            raise ValueError('weights and pixels go with a module, such as `module = "my_nets:build"`')
        if self.weights and not self.pixels:
            raise ValueError('say how the weights want their pixels, as in `pixels = "imagenet"` or "unit"')
        return self


class Teacher(Network):
    network: str = "resnet18"
    pretrained: bool = True
    width: _Width = 16
    scale: float | None = Field(default=None, ge=1, le=4)
    steps: PositiveInt = 1500
    learning_rate: PositiveFloat = 0.006

    @property
    def exists(self) -> bool:
        return bool(self.module) or self.network != "none"


class Architecture(Network):
    """The student's layers. What is None is left to fitting."""

    encoder: str | None = None
    pretrained: bool = True
    width: _Width | None = None
    depth: Literal[3, 4, 5] | None = None
    block: Literal["plain", "separable", "liteunet", "inverted", "ghost", "rsu", "gelan"] = "separable"
    attention: Literal["none", "eca", "se", "cbam"] = "none"
    skips: Literal["concat", "add"] = "concat"
    skip_gates: bool = False
    deep_supervision: bool = True
    output_stride: Literal[2, 4, 8] = 4

    @field_validator("encoder")
    @classmethod
    def _runs_on_a_device(cls, encoder: str | None) -> str | None:
        if encoder is not None and not _MOBILE_ENCODER.fullmatch(encoder):
            raise ValueError(
                'the encoder is "none", or timm\'s name for a MobileNetV2, MobileNetV3 or EfficientNet-Lite, '
                'such as "mobilenetv3_small_050"'
            )
        return encoder


class Student(Architecture):
    steps: PositiveInt = 4000
    learning_rate: PositiveFloat = 0.025


class Distil(Section):
    temperature: float = Field(default=3, ge=1, le=20)
    first_weight: _Share = 0.3
    last_weight: _Share = 0.7
    hints: NonNegativeFloat = 1


class Prune(Section):
    ratio: _Ratio | None = None
    importance: Literal["taylor", "gamma", "l1"] = "taylor"
    sparsity: NonNegativeFloat = 0.001
    stage_ratios: dict[str, _Ratio] = Field(default_factory=dict)
    protect: list[str] = Field(default_factory=list)
    steps: PositiveInt | None = None
    learning_rate: PositiveFloat | None = None

    def tuning(self, student: Architecture, is_cut: bool) -> tuple[int, float]:
        """The steps and the learning rate. A student from random weights has more to learn, and learns it
        most cheaply once it is pruned. A pretrained encoder that was cut has to learn much again."""
        if student.module:
            steps, rate = 2000 if student.weights else 7000, 0.01
        elif student.encoder == "none" or not student.pretrained:
            steps, rate = 7000, 0.01
        else:
            steps, rate = (6000, 0.02) if is_cut else (2000, 0.01)
        return self.steps or steps, self.learning_rate or rate

    @property
    def planned_ratio(self) -> float:
        return 0.3 if self.ratio is None else self.ratio
