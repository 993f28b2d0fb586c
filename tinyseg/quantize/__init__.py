"""A float Graph to full int8: calibration, and quantisation-aware training (QAT) on the Graph itself.

images = to_inputs(split.images[choose_calibration(split.images, split.masks, 128)])
module = GraphModule(*prepare(graph, images))    # Train it, or not.
model = to_int8(module.trained_graph(), module.ranges)
"""
