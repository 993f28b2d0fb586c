"""For users who train in Keras: quantisation-aware training with tensorflow-model-optimization (tfmot)."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import tensorflow_model_optimization as tfmot
import tf_keras
from tensorflow_model_optimization.python.core.quantization.keras.default_8bit import (
    default_8bit_quantize_configs as configs,
)
from tensorflow_model_optimization.python.core.quantization.keras.default_8bit import (
    default_8bit_quantize_registry as registry,
)

from tinyseg.errors import TinysegError

_QAT = tfmot.quantization.keras


class _Registry(registry.Default8BitQuantizeRegistry):
    """Gives a range to the output of each layer that tfmot does not know, where it would refuse the model.

    Marking such layers one by one would not do: tfmot then fuses none of them with its neighbours.
    """

    def supports(self, layer: Any) -> bool:
        return True

    def get_quantize_config(self, layer: Any) -> Any:
        if super().supports(layer):
            return super().get_quantize_config(layer)
        return configs.Default8BitOutputQuantizeConfig()


class _Scheme(_QAT.default_8bit.Default8BitQuantizeScheme):  # type: ignore[name-defined]
    def get_quantize_registry(self) -> _Registry:
        return _Registry()


def make_qat_ready(model: Any) -> Any:
    """A copy of a Keras 2 (`tf_keras`) model that learns its int8 ranges. Compile, train and save it."""
    if not isinstance(model, tf_keras.Model):
        raise TinysegError(
            "tfmot takes only Keras 2 models. Build this one with `import tf_keras as keras`, or save it "
            "as it is and give it to `tinyseg convert` with --data, which runs QAT on any model."
        )
    if nested := [layer.name for layer in model.layers if isinstance(layer, tf_keras.Model)]:
        raise TinysegError(
            f"tfmot cannot see into the inner model `{nested[0]}`. Build on its `input` and its layers' "
            "outputs, in place of calling it."
        )
    return _QAT.quantize_apply(_QAT.quantize_annotate_model(model), _Scheme())


def load_qat_model(path: Path | str, **options: Any) -> Any:
    """`load_model` of Keras 2, for a model that may hold tfmot's layers."""
    with _QAT.quantize_scope():
        return tf_keras.models.load_model(str(path), **options)
