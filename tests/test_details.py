"""Confidence, thresholds and regions, against real-number arithmetic on the oracle's full-size logits."""

import numpy as np
import pytest
from graphs import GraphBuilder, noise
from native_checks import HOSTS, build_folder, emulated

from tinyseg.graph import Quantization
from tinyseg.graph.mask import count_classes, to_mask
from tinyseg.graph.oracle import oracle
from tinyseg.target.bench import board_with, build_bench
from tinyseg.target.harness import Probe, Request
from tinyseg.tools import missing_tflm

EVERYTHING = Probe.CONFIDENCE | Probe.THRESHOLDS | Probe.REGIONS
UNSURE = 255
# The channels of the logits, the function that they go through, and their resize.
HEADS = {
    "bilinear": (5, None, lambda net, x: net.resize_bilinear(x, (17, 23))),
    "nearest, one channel": (1, None, lambda net, x: net.resize_nearest(x, (15, 21))),
    "smaller, sigmoid": (1, "logistic", lambda net, x: net.resize_bilinear(x, (3, 5), "align_corners")),
    "softmax": (3, "softmax", lambda net, x: x),
}


def model(head):
    channels, function, resize = HEADS[head]
    net = GraphBuilder((7, 9, 6), seed=2)
    logits = net.conv(net.input, channels, quantization=Quantization.per_tensor(0.06, -9))
    return net.graph(resize(net, getattr(net, function)(logits) if function else logits))


def probabilities(graph, head, image):
    output = graph.output
    real = output.scale * (oracle(graph)(image)[0].astype(float) - output.zero_point)
    if not HEADS[head][1]:
        real = np.exp(real) / (np.exp(real).sum(axis=2, keepdims=True) + (output.hwc[2] == 1))
    return real if output.hwc[2] > 1 else np.dstack([1 - real, real])


def regions(mask, count):
    places = (np.nonzero(mask == number) for number in range(count))
    return [[len(x), x.min(), y.min(), x.max() + 1, y.max() + 1] if len(x) else [0] * 5 for y, x in places]


def check_details(head, target, runtime="native"):
    """Gives the results, for comparing runtimes."""
    graph, by_rows = model(head), runtime == "native"
    image, count = noise(graph), count_classes(graph.output)
    likeliest, sureness = (
        to_mask(graph.output, oracle(graph)(image)),
        255 * probabilities(graph, head, image).max(2),
    )
    # Class 0 keeps every pixel, class 1 about half, and class 2 only those that are certain.
    thresholds = [0, int(np.median(sureness[likeliest == 1])) + 1, 255, 100, 0][:count]
    probes = [
        EVERYTHING,
        Probe.THRESHOLDS,
        Probe.REGIONS,
        EVERYTHING | Probe.MISALIGN | (Probe.ROWS if by_rows else Probe.NONE),
    ]
    board, on = board_with(HOSTS.get(target, target)), "host" if target in HOSTS else "emulator"
    folder = build_folder(target) if by_rows else None
    with build_bench(graph, board, runtime, "mask", on, sanitize=True, rows=by_rows, folder=folder) as bench:
        results = bench.harness.run([Request(image, probe, thresholds, UNSURE) for probe in probes])
        assert max(result.stack_bytes for result in results) <= bench.budget.footprint.stack_bytes
    full, cut, counted, again = results
    assert np.abs(full.confidence - sureness).max() <= 0.52
    mask = np.where(full.confidence < np.array(thresholds)[likeliest], UNSURE, likeliest)
    assert {0, 1, UNSURE} <= set(mask.ravel())
    for result in (full, again):
        assert np.array_equal(result.output, mask) and np.array_equal(result.confidence, full.confidence)
        assert result.regions.tolist() == regions(mask, count)
    assert np.array_equal(cut.output, mask)
    assert np.array_equal(counted.output, likeliest) and counted.regions.tolist() == regions(likeliest, count)
    return full


@pytest.mark.parametrize("head", HEADS)
def test_details_whole_and_by_rows(head):
    check_details(head, "host-pairs")


@pytest.mark.parametrize("target", emulated("cortex-m0plus", "cortex-m55"))
def test_details_on_a_core(target):
    check_details("bilinear", target)


@pytest.mark.emulator
@pytest.mark.skipif(bool(missing_tflm()), reason="needs TFLite Micro for the Cortex-M7")
def test_both_runtimes_give_the_same_confidence():
    native, tflm = check_details("bilinear", "host-pairs"), check_details("bilinear", "cortex-m7", "tflm")
    assert np.array_equal(native.confidence, tflm.confidence)
