"""Small int8 graphs for tests. `GraphBuilder` has a method for each operator."""

import numpy as np

from benchmarks.builder import PIXELS, GraphBuilder, spanning

__all__ = ["PIXELS", "GraphBuilder", "noise", "small_unet", "spanning"]


def noise(graph, seed=0):
    """An input tensor that spans all of int8."""
    return np.random.default_rng(seed).integers(-128, 128, graph.input.shape, dtype=np.int8)


def small_unet(hwc=(16, 20, 1), classes=3, seed=0):
    """A skip connection, and a resize at the end. Its masks hold every class."""
    net = GraphBuilder(hwc, seed)
    skip = net.conv(net.input, 8, stride=2, activation="RELU")
    deep = net.depthwise(net.max_pool(skip, padding="SAME"), activation="RELU6")
    deep = net.conv(deep, 12, kernel=1, activation="RELU", quantization=skip.quantization)
    joined = net.concat([skip, net.resize_nearest(deep, skip.shape[1:3])])
    logits = net.conv(net.conv(joined, 8, activation="RELU"), classes, kernel=1)
    return net.graph(net.resize_bilinear(logits, hwc[:2]))
