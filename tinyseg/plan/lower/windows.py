"""Where a sliding window lies on its input, with any PAD before it folded in."""

from __future__ import annotations

from dataclasses import dataclass

from tinyseg.graph import Node
from tinyseg.graph.ops import leading_padding
from tinyseg.plan.lower.views import Builder, View


@dataclass(frozen=True)
class Axis:
    """Tap t of output i reads input first + i * stride + t * dilation."""

    first: int
    outputs: int
    taps: int
    stride: int = 1
    dilation: int = 1

    def positions(self, tap: int) -> range:
        start = self.first + tap * self.dilation
        return range(start, start + self.outputs * self.stride, self.stride)


def window_axes(node: Node, kernel: tuple[int, ...], margins: tuple[int, int] = (0, 0)) -> tuple[Axis, Axis]:
    def axis(index: int, letter: str) -> Axis:
        stride, dilation = node.options[f"stride_{letter}"], node.options.get(f"dilation_{letter}_factor", 1)
        reach = (kernel[index] - 1) * dilation + 1
        before = leading_padding(node.options["padding"], node.inputs[0].hwc[index], reach, stride)
        return Axis(-before - margins[index], node.output.hwc[index], kernel[index], stride, dilation)

    return axis(0, "h"), axis(1, "w")


def padded_input(builder: Builder, node: Node) -> tuple[View, Axis, Axis]:
    """A convolution's input and axes. It reads past a PAD that only adds a border of zeros."""
    source, margins = node.inputs[0], (0, 0)
    pad = builder.graph.producers.get(source)
    if pad and pad.op == "PAD" and len(source.shape) == 4 and not pad.inputs[1].values[[0, 3]].any():
        source, margins = pad.inputs[0], tuple(pad.inputs[1].values[1:3, 0].tolist())
    return builder.view(source), *window_axes(node, node.inputs[1].shape[1:3], margins)
