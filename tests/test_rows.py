"""Rows mode: the same bytes as the oracle, from buffers of one row, in calls of bounded length."""

from dataclasses import replace

import numpy as np
import pytest
from graphs import GraphBuilder, noise, small_unet
from native_checks import HOSTS, build_folder, emulated, one_layer

from benchmarks.random_graphs import random_graph
from tinyseg.board import load_board
from tinyseg.camera import Converter, parse_camera
from tinyseg.errors import TinysegError
from tinyseg.graph.mask import to_mask
from tinyseg.graph.oracle import oracle
from tinyseg.graph.pixels import pixel_table
from tinyseg.plan.budget import Options, make_budget
from tinyseg.target.bench import board_with, build_bench
from tinyseg.target.harness import Probe, Request


def bench_for(graph, target, output="mask", **options):
    board, on = board_with(HOSTS.get(target, target)), "host" if target in HOSTS else "emulator"
    folder = build_folder(target)
    return build_bench(graph, board, "native", output, on, sanitize=True, rows=True, folder=folder, **options)


def gated(hwc=(48, 32, 1)):
    """A wide first layer waits for a global mean. Given the whole image, that layer is better run again."""
    net = GraphBuilder(hwc, seed=1)
    wide = net.conv(net.input, 16, kernel=1, activation="RELU")
    gate = net.logistic(net.conv(net.mean(wide), 16, kernel=1))
    deep = net.conv(net.conv(net.mul(wide, gate), 16, activation="RELU"), 16, activation="RELU")
    return net.graph(net.conv(deep, 3, kernel=1))


def plan(graph, **options):
    return make_budget(
        graph, pixel_table(graph.input, None), load_board("stm32h7"), "native", Options(**options)
    )


EDGES = {
    "unread rows": lambda net, x: net.conv(net.slice(x, (0, 2, 0, 0), (1, 7, 5, 2)), 3, kernel=1, stride=3),
    "output before any input": lambda net, x: net.pad(x, [(0, 0), (2, 3), (0, 0), (0, 0)]),
    "upside down": lambda net, x: net.strided_slice(x, np.s_[:, ::-1, :, :]),
    "nothing to compute": lambda net, x: net.reshape(x, x.shape),
    "one row out": lambda net, x: net.mean(x),
}


@pytest.mark.parametrize("case", [*EDGES, *range(100, 104)])
def test_rows_give_the_oracles_logits(case):
    graph = one_layer((12, 5, 2), EDGES[case]) if case in EDGES else random_graph(case)
    first, second = noise(graph), noise(graph, 1)
    with bench_for(graph, "host-pairs", "logits") as bench:
        results = bench.harness.run(
            [
                Request(first, Probe.ROWS),
                Request(second, Probe.ROWS | Probe.KEEP_WORKSPACE | Probe.MISALIGN),
                Request(first, Probe.KEEP_WORKSPACE),
                Request(first, Probe.SELF_TEST),
            ]
        )
    for image, result in zip((first, second, first), results, strict=False):
        assert np.array_equal(result.output, oracle(graph)(image))


@pytest.mark.parametrize("target", emulated("cortex-m0plus", "cortex-m4", "cortex-m55"))
def test_calls_are_short_and_within_the_budget(target):
    graph = gated()
    image = noise(graph)
    with bench_for(graph, target) as bench:
        rows, whole, tested = bench.harness.run(
            [Request(image, p) for p in (Probe.ROWS, Probe.NONE, Probe.SELF_TEST)]
        )
        footprint, size = bench.budget.footprint, bench.library_size
    assert np.array_equal(rows.output, to_mask(graph.output, oracle(graph)(image)))
    # Nearly all the work comes after the last row, and none of it in one piece.
    assert rows.call_instructions < whole.instructions / graph.input.hwc[0] / 2
    assert rows.call_instructions == pytest.approx(footprint.call_instructions_estimate, rel=0.05)
    assert rows.instructions == pytest.approx(footprint.instructions_estimate, rel=0.03)
    assert rows.instructions < 1.05 * whole.instructions
    assert size.flash_bytes <= footprint.flash_bytes and size.state_bytes == footprint.state_bytes
    assert max(rows.stack_bytes, tested.stack_bytes) <= footprint.stack_bytes


@pytest.mark.parametrize(
    ("spec", "channels", "target"),
    [
        pytest.param(
            "320x240,rgb565be,crop=240x200+40+11,pitch=704", 3, "cortex-m7", marks=pytest.mark.emulator
        ),
        ("12x7,yuyv", 1, "host-pairs"),
    ],
)
def test_a_cameras_rows_give_the_mask_of_its_frame(spec, channels, target):
    camera, graph = parse_camera(spec), small_unet((16, 20, channels))
    scene = np.random.default_rng(0).integers(0, 256, (9, 11, 3), np.uint8)
    frame, tensor = camera.capture(scene), noise(graph)
    with bench_for(graph, target, pixels=None, camera=camera) as bench:
        rows, whole, raw, _ = bench.harness.run(
            [
                Request(frame, Probe.FRAME | Probe.ROWS | Probe.MISALIGN),
                Request(frame, Probe.FRAME),
                Request(tensor, Probe.RAW_INPUT | Probe.ROWS),
                Request(tensor, Probe.SELF_TEST),
            ]
        )
        budget = bench.budget
        if target not in HOSTS:
            assert bench.library_size.state_bytes == budget.footprint.state_bytes
            assert bench.library_size.flash_bytes <= budget.footprint.flash_bytes
    image = budget.job.pixels.apply(Converter(camera, graph.input.hwc).convert(frame))
    expected = to_mask(graph.output, oracle(graph)(image))
    assert len(np.unique(expected)) > 1
    assert np.array_equal(rows.output, expected) and np.array_equal(whole.output, expected)
    assert np.array_equal(raw.output, to_mask(graph.output, oracle(graph)(tensor)))
    assert budget.ram_bytes == budget.workspace_bytes + camera.row_bytes + 20


def readings(budget):
    return sum(entry.layer.is_input for entry in budget.plan.linked.entries)


def test_the_image_is_read_once_and_what_waits_is_small():
    graph = gated()
    whole = plan(graph)
    rows = whole.by_rows
    assert (readings(whole), readings(rows)) == (2, 1)
    assert rows.ram_bytes == rows.workspace_bytes + 32 + 32 < whole.ram_bytes
    assert rows.footprint.instructions_estimate < 1.05 * whole.footprint.instructions_estimate
    assert rows.footprint == plan(graph, rows=True).footprint and rows.by_rows is rows


def test_a_limit_that_the_whole_image_breaks_can_be_kept_by_rows():
    graph = small_unet((96, 40, 3))
    limit = plan(graph, rows=True).ram_bytes
    assert limit < graph.input.nbytes
    whole = plan(graph, ram_limit=limit)
    assert not whole.fits and whole.by_rows.fits


def test_a_cameras_frame_counts_only_where_it_exists_whole():
    graph, camera = small_unet(), parse_camera("320x240,rgb565le")
    plain, whole = plan(graph), plan(graph, camera=camera)
    assert whole.ram_bytes > plain.ram_bytes + camera.frame_bytes
    assert sum(bank.parts.get("frame", 0) for bank in whole.banks) == camera.frame_bytes
    assert whole.footprint.instructions_estimate > plain.footprint.instructions_estimate + 320 * 240
    assert whole.by_rows.ram_bytes < plain.ram_bytes + 2 * camera.row_bytes


def test_a_frame_that_fits_only_where_dma_cannot_reach_does_not_fit():
    board, options = load_board("stm32h7"), Options(camera=parse_camera("320x240,grey"))
    graph, (dtcm, *_, sram4) = small_unet(), board.banks
    assert dtcm.dma is False and sram4.size < options.camera.frame_bytes < dtcm.size
    budget = make_budget(
        graph,
        pixel_table(graph.input, None),
        board.model_copy(update={"banks": (dtcm, sram4)}),
        "native",
        options,
    )
    assert not budget.fits and budget.by_rows.fits


def test_a_limit_on_instructions_takes_back_what_the_goal_spent():
    graph = gated()
    lean, fastest = plan(graph), plan(graph, goal="speed")
    most = fastest.footprint.instructions_estimate
    assert lean.footprint.instructions_estimate > most
    assert plan(graph, most_instructions=most).footprint.instructions_estimate <= most
    assert plan(graph, most_instructions=1).footprint.instructions_estimate <= most
    assert readings(plan(graph, rows=True, most_instructions=1)) == 1
    roomy = plan(graph, most_instructions=lean.footprint.instructions_estimate)
    assert roomy.footprint == lean.footprint


def test_what_cannot_go_together_is_refused():
    graph, board, options = small_unet(), load_board("stm32h7"), Options(rows=True)
    with pytest.raises(TinysegError, match="--runtime native"):
        make_budget(graph, None, board, "tflm", options)
    with pytest.raises(TinysegError, match="--pixels none"):
        make_budget(graph, None, board, "native", replace(options, camera=parse_camera("8x8,grey")))
