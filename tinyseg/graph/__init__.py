"""The one form that every model takes: NHWC, static shapes, TFLite's operators."""

from tinyseg.graph.model import Graph, Node, Quantization, Tensor, constant

__all__ = ["Graph", "Node", "Quantization", "Tensor", "constant"]
