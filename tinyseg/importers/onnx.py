"""ONNX to Graph, through onnx2tf."""

from __future__ import annotations

import os
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
from rich.text import Text

from tinyseg.errors import TinysegError
from tinyseg.graph import Graph
from tinyseg.graph.passes import name_layers, simplify
from tinyseg.graph.tflite import read_tflite
from tinyseg.importers.compare import require_match


def import_onnx(model: bytes, samples: np.ndarray) -> Graph:
    """The simplified float graph of an NCHW model, checked on `samples`: its float inputs, as NHWC."""
    graph = name_layers(simplify(convert_onnx(model)))
    check_against_onnx(graph, model, samples)
    return graph


def convert_onnx(model: bytes) -> Graph:
    """In a process of its own, since onnx2tf litters its folder and TensorFlow floods the terminal."""
    # onnx2tf looks for onnxsim on the PATH, and the environment that holds both may not be activated.
    path = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.onnx").write_bytes(model)
        result = subprocess.run(
            [sys.executable, "-P", Path(__file__).with_name("run_onnx2tf.py")],
            cwd=folder,
            env=os.environ | {"PATH": path, "CUDA_VISIBLE_DEVICES": "-1"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        )
        if result.returncode:
            ending = "\n".join(Text.from_ansi(result.stdout).plain.strip().splitlines()[-5:])
            raise TinysegError(f"onnx2tf cannot convert the model. Its last words:\n{ending}")
        return read_tflite(Path(folder, "model_float32.tflite"))


def check_against_onnx(graph: Graph, model: bytes, samples: np.ndarray) -> None:
    """onnx2tf guesses each tensor's layout, and can guess wrong without an error."""
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    name = session.get_inputs()[0].name
    outputs = (session.run(None, {name: each.transpose(0, 3, 1, 2)})[0] for each in samples[:, None])
    advice = "onnx2tf can mistake a layout where a tensor has as many channels as rows: try another size."
    require_match(graph, samples, (output.transpose(0, 2, 3, 1) for output in outputs), advice)
