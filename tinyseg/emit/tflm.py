"""The sources that vary with the model, for the TFLite Micro runtime in firmware/tflm."""

from __future__ import annotations

from tinyseg.emit.render import render
from tinyseg.graph.mask import foreground_threshold
from tinyseg.graph.ops import OPERATORS
from tinyseg.plan.job import Kernels
from tinyseg.plan.tflm import TflmPlan
from tinyseg.plan.tflm_kernels import kernel_function, registers_int8_only

_FILES = ("tflm_model.h", "tflm_model.cc")


def render_tflm(plan: TflmPlan) -> dict[str, str]:
    """The text of each file, by its name in the project's tflm folder."""
    job, writes_mask = plan.job, plan.job.output == "mask"
    values = {
        "flatbuffer": plan.flatbuffer,
        "registrations": [registration(op, job.kernels) for op in plan.operators],
        "pixels": job.pixels,
        "writes_mask": writes_mask,
        "logit_channels": plan.logits.hwc[2],
        "threshold": foreground_threshold(plan.logits) if writes_mask else None,
    }
    return {name: render(f"tflm/{name}.j2", **values) for name in _FILES}


def registration(op: str, kernels: Kernels) -> str:
    """The call that adds the operator to a resolver."""
    kernel = f"tflite::{kernel_function(op, kernels)}()" if registers_int8_only(op, kernels) else ""
    return f"Add{OPERATORS[op].resolver}({kernel})"
