"""The TFLite Micro runtime: its rewrites and plan on the host, and its firmware on the real library."""

import os
import subprocess
import zlib
from dataclasses import replace
from functools import cache
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from graphs import GraphBuilder, noise, small_unet, spanning

from benchmarks.random_graphs import random_graph
from benchmarks.tflm_arena import MOST_EXCESS, arena_excess
from benchmarks.tflm_library import link_library
from tinyseg.board import CORES, Bank, load_board
from tinyseg.emit.tflm import render_tflm
from tinyseg.errors import TinysegError
from tinyseg.graph import Graph, Node, constant
from tinyseg.graph.legalize import fold_space_to_batch, legalize_for_tflm
from tinyseg.graph.mask import to_mask
from tinyseg.graph.ops import OPERATORS
from tinyseg.graph.oracle import HAS_TFLITE_MICRO, litert_interpreter, oracle
from tinyseg.plan.budget import Options, make_budget
from tinyseg.plan.job import Job
from tinyseg.plan.tflm import plan_tflm
from tinyseg.plan.tflm_kernels import KERNELS
from tinyseg.target.bench import build_bench
from tinyseg.target.harness import Probe, Request
from tinyseg.tools import missing_tflm

needs_library = pytest.mark.skipif(bool(missing_tflm()), reason=str(missing_tflm()))
needs_wheel = pytest.mark.skipif(
    not HAS_TFLITE_MICRO, reason="There is no tflite-micro wheel for this machine."
)

# Layers that stock TFLite Micro with CMSIS-NN gets wrong on some core: their input, and how to build them.
FAULTY_LAYERS = {
    "transposed with ReLU": (
        (5, 6, 20),
        lambda net, x: net.transpose_conv(x, 3, activation="RELU", quantization=spanning(-3, 3)),
    ),
    "transposed with ReLU6": (
        (5, 6, 4),
        lambda net, x: net.transpose_conv(x, 3, 3, activation="RELU6", quantization=spanning(0, 9)),
    ),
    "transposed 4x4 by 2": ((5, 6, 16), lambda net, x: net.transpose_conv(x, 3, 4)),
    "transposed with gaps": ((5, 6, 3), lambda net, x: net.transpose_conv(x, 3, 1, (1, 3))),
    "transposed, shorter than its padding": ((1, 5, 2), lambda net, x: net.transpose_conv(x, 3, 5, 1)),
    "grouped without bias": ((5, 6, 6), lambda net, x: net.conv(x, 9, groups=3, bias=False)),
    "wide depthwise without bias": ((4, 3, 130), lambda net, x: net.depthwise(x, bias=False)),
    "one row, padded": ((1, 11, 4), lambda net, x: net.conv(x, 5, (1, 5), 2)),
    "one row, not all of it read": ((1, 12, 4), lambda net, x: net.conv(x, 5, (1, 2), 3)),
}


def one_layer(hwc, layer):
    net = GraphBuilder(hwc)
    return net.graph(layer(net, net.input))


def plan(graph, kernels="dsp", output="logits", room=None):
    core = next(core for core in CORES.values() if core.kernels == kernels)
    return plan_tflm(Job(graph, output, None, core, room or {"RAM": 2**20}))


def ops(graph):
    return [node.op for node in graph.nodes]


def test_every_operator_has_a_kernel():
    assert set(KERNELS) == set(OPERATORS)


@needs_wheel
@pytest.mark.parametrize("name", FAULTY_LAYERS)
def test_a_faulty_layer_is_rewritten_with_the_same_output(name):
    graph = one_layer(*FAULTY_LAYERS[name])
    legal = legalize_for_tflm(graph)
    assert graph.nodes[0] not in legal.nodes
    assert "TRANSPOSE_CONV" not in ops(legal)
    np.testing.assert_array_equal(oracle(legal)(noise(graph)), oracle(graph)(noise(graph)))


@pytest.mark.parametrize(
    ("channels", "kernel", "activation"), [(8, 2, "NONE"), (8, 3, "RELU"), (17, 4, "NONE")]
)
def test_a_transposed_convolution_that_runs_right_is_kept(channels, kernel, activation):
    net = GraphBuilder((5, 6, channels))
    graph = net.graph(net.transpose_conv(net.input, 3, kernel, activation=activation))
    assert legalize_for_tflm(graph).nodes == graph.nodes


def test_a_wide_concatenation_is_nested():
    net = GraphBuilder((3, 4, 2))
    parts = [net.conv(net.input, 1 + index % 3, quantization=spanning(-4, 4)) for index in range(23)]
    graph = net.graph(net.concat(parts))
    legal = legalize_for_tflm(graph)
    assert max(len(node.inputs) for node in legal.nodes) == 10
    np.testing.assert_array_equal(oracle(legal)(net.sample(net.input)), net.sample(graph.output))


def space_to_batch_form(graph, block, padding, crops):
    """The graph's one convolution, dilated by `block` in the way that TensorFlow once did."""
    (conv,), source = graph.nodes, graph.input
    padding, crops = np.array(padding, np.int32), np.array(crops, np.int32)
    height, width = ((source.shape[1:3] + padding.sum(axis=1)) // block).tolist()
    spread = replace(source, name="spread", shape=(block**2, height, width, source.shape[3]))
    dense = replace(conv.output, name="dense", shape=(block**2, height - 2, width - 2, conv.output.shape[3]))
    size = (block * np.array(dense.shape[1:3]) - crops.sum(axis=1)).tolist()
    output = replace(conv.output, shape=(1, *size, conv.output.shape[3]))
    blocks = constant("blocks", np.array([block, block], np.int32))
    nodes = (
        Node("SPACE_TO_BATCH_ND", (source, blocks, constant("padding", padding)), (spread,)),
        replace(conv, inputs=(spread, *conv.inputs[1:]), outputs=(dense,)),
        Node("BATCH_TO_SPACE_ND", (dense, blocks, constant("crops", crops)), (output,)),
    )
    return Graph(nodes, source, output)


@pytest.mark.parametrize("method", ["conv", "depthwise"])
@pytest.mark.parametrize(
    ("block", "padding", "crops", "extra_ops"),
    [
        (2, [[2, 3], [2, 2]], [[0, 1], [0, 0]], []),
        (3, [[3, 3], [3, 5]], [[0, 0], [0, 2]], []),
        (2, [[0, 1], [0, 0]], [[0, 1], [0, 0]], []),
        (2, [[3, 0], [0, 0]], [[0, 0], [1, 0]], ["PAD", "SLICE"]),
    ],
)
def test_space_to_batch_folds_into_a_dilated_convolution(method, block, padding, crops, extra_ops):
    net = GraphBuilder((9, 10, 4))
    layer = (
        net.conv(net.input, 5, padding="VALID")
        if method == "conv"
        else net.depthwise(net.input, padding="VALID")
    )
    graph = space_to_batch_form(net.graph(layer), block, padding, crops)
    folded = fold_space_to_batch(graph)
    assert ops(folded) == [*extra_ops, graph.nodes[1].op]
    np.testing.assert_array_equal(oracle(folded)(noise(graph)), litert_interpreter(graph)(noise(graph)))


def unlike_concatenation(x):
    y = replace(x, name="y", shape=(*x.shape[:3], 4), quantization=spanning(-3, 3))
    return Graph((Node("CONCATENATION", (x, x), (y,), {"axis": 3}),), x, y)


def transposed_in_five_axes(net, x):
    cells, order = net.reshape(x, (1, 64, 2, 128, 2)), constant("order", np.int32([0, 1, 4, 3, 2]))
    y = replace(cells, name="y")
    return Graph((*net.nodes, Node("TRANSPOSE", (cells, order), (y,))), x, y)


def with_options(graph, **options):
    return graph.rewrite(lambda node: [replace(node, options=options)])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda net, x: net.graph(net.relu6(x, spanning(0, 6))), "`relu6_0` .RELU6. needs one range"),
        (lambda net, x: net.graph(net.arg_max(x, "int64")), "ARG_MAX `arg_max_0`.*int32"),
        (lambda net, x: unlike_concatenation(x), "`y` .CONCATENATION. needs one range"),
        (lambda net, x: transposed_in_five_axes(net, x), "`y` .TRANSPOSE. is not a supported operator"),
        (lambda net, x: net.graph(net.arg_max(x)), "--output logits"),
        (
            lambda net, x: with_options(
                net.graph(net.resize_bilinear(x, (4, 4))), align_corners=True, half_pixel_centers=True
            ),
            "RESIZE_BILINEAR.*only one of",
        ),
        (lambda net, x: net.graph(net.conv(net.reshape(x, (1, 1, x.size, 1)), 1)), "--runtime native"),
        (
            lambda net, x: Graph((Node("ELU", (x,), (y := replace(x, name="y"),)),), x, y),
            "`y` .ELU. is not a supported operator",
        ),
    ],
)
def test_what_cannot_run_right_is_refused_by_name(build, message):
    net = GraphBuilder((128, 128, 2))
    graph = build(net, net.input)
    with pytest.raises(TinysegError, match=message):
        plan(graph, output="mask")


@needs_wheel
@pytest.mark.parametrize("kernels", ["portable", "dsp", "helium"])
def test_the_planned_file_gives_the_oracles_output(kernels):
    from tflite_micro.python.tflite_micro import runtime

    for seed in range(25):
        graph = random_graph(seed)
        planned = plan(graph, kernels)
        offsets = planned.arena.offsets
        for index in range(len(planned.graph.nodes)):
            for a, b in combinations(planned.arena.live_at(index), 2):
                assert offsets[a] + a.size <= offsets[b] or offsets[b] + b.size <= offsets[a], seed
        interpreter = runtime.Interpreter.from_bytes(planned.flatbuffer, arena_size=2**20)
        interpreter.set_input(noise(graph), 0)
        interpreter.invoke()
        np.testing.assert_array_equal(interpreter.get_output(0), oracle(graph)(noise(graph)), f"seed {seed}")


def test_the_offline_plan_has_an_entry_for_every_tensor():
    planned = plan(small_unet())
    model = schema.Model.GetRootAs(planned.flatbuffer)
    assert model.Metadata(0).Name() == b"OfflineMemoryAllocation"
    _, subgraphs, count, *offsets = model.Buffers(model.Metadata(0).Buffer()).DataAsNumpy().view("<i4")
    assert (subgraphs, count, len(offsets)) == (1, model.Subgraphs(0).TensorsLength(), count)
    for tensor, offset in zip(planned.graph.tensors, offsets, strict=True):
        assert offset % 16 == 0 if tensor.data is None else offset == -1


def test_the_arena_holds_the_scratch_that_only_helium_needs():
    graph = one_layer((16, 16, 8), lambda net, x: net.depthwise(x, 5))
    needs = {kernels: plan(graph, kernels).arena.buffer_bytes - 2 * 2048 for kernels in ("dsp", "helium")}
    assert needs == {"dsp": 400, "helium": 12400}


@pytest.mark.parametrize(
    ("room", "bank"),
    [
        ({"fast": 10**5, "large": 10**6}, "fast"),
        ({"fast": 100, "next": 10**5, "large": 10**6}, "next"),
    ],
)
def test_the_block_takes_the_fastest_bank_that_holds_it(room, bank):
    footprint = plan(small_unet(), room=room).footprint
    assert list(footprint.blocks) == [bank]
    fullest = max(layer.live_bytes for layer in footprint.layers)
    assert sum(size for _, size in footprint.peak) == fullest <= footprint.blocks[bank]


def two_banks(graph, kernels="dsp"):
    """Room in which the graph fits only with its tensors apart from the library's records."""
    whole = plan(graph, kernels)
    tensors = whole.arena.activation_bytes
    return {"small": whole.footprint.blocks["RAM"] - tensors + 64, "large": tensors}


def test_the_arena_is_split_where_only_that_fits():
    graph = small_unet((32, 40, 1))
    room = two_banks(graph)
    blocks = plan(graph, room=room).footprint.blocks
    assert list(blocks) == ["small", "large"]
    assert all(size <= room[bank] for bank, size in blocks.items())
    over = plan(graph, room=room | {"large": room["large"] - 16}).footprint.blocks
    assert over["large"] == room["large"]


def test_a_reshape_shares_its_inputs_memory():
    graph = one_layer((16, 16, 8), lambda net, x: net.reshape(net.reshape(x, (1, 32, 8, 8)), (1, 8, 8, 32)))
    assert plan(graph).arena.buffer_bytes == graph.input.nbytes


def test_the_resolver_has_only_the_operators_used():
    graph = one_layer((4, 4, 2), lambda net, x: net.tanh(net.conv(x, 3)))
    header, plain = (render_tflm(plan(graph, kernels))["tflm_model.h"] for kernels in ("dsp", "portable"))
    assert header.count("resolver.Add") == 2
    assert "AddConv2D(tflite::Register_CONV_2D_INT8())" in header and "AddTanh()" in header
    assert "AddConv2D()" in plain


@cache
def board_of_library():
    """A library for the Cortex-M4 runs on the M7 too."""
    attributes = subprocess.check_output(
        ["arm-none-eabi-readelf", "-A", os.environ["TFLM_LIBRARY"]], text=True
    )
    return "corstone-300" if "Tag_MVE_arch" in attributes else "stm32h7"


def run_firmware(graph, requests, output="logits", pixels="none"):
    """The results, once the build is seen to stay within the plan's bounds."""
    with build_bench(graph, board_of_library(), "tflm", output, "emulator", pixels=pixels) as bench:
        results = bench.harness.run(requests)
        bounds, size = bench.budget.footprint, bench.library_size
    assert size.flash_bytes <= bounds.flash_bytes and size.state_bytes <= bounds.state_bytes
    assert max(result.stack_bytes for result in results) <= bounds.stack_bytes
    return results


@needs_library
def test_faulty_layers_come_out_right_on_the_library():
    net = GraphBuilder((8, 10, 20))
    flat, shared = net.reshape(net.input, (1, 1, 1, net.input.size)), spanning(-8, 8)
    rows = []
    for hwc, layer in FAULTY_LAYERS.values():
        source = net.reshape(net.slice(flat, (0, 0, 0, 0), (1, 1, 1, np.prod(hwc))), (1, *hwc))
        result = net.quantize(layer(net, source), shared)
        rows.append(net.reshape(result, (1, 1, result.size, 1)))
    graph = net.graph(net.concat(rows, axis=2))
    (result,) = run_firmware(graph, [Request(noise(graph))])
    np.testing.assert_array_equal(result.output, oracle(graph)(noise(graph)))


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    core = load_board(board_of_library()).core
    return link_library(core, Path(os.environ["TFLM_LIBRARY"]), tmp_path_factory.mktemp("probe"))


@needs_library
def test_arenas_are_enough_and_tight_and_random_graphs_come_out_right(library):
    toy = one_layer((2, 2, 1), lambda net, x: net.conv(x, 2))
    arena = library.plan(toy).arena
    assert arena.total_bytes > arena.records_bytes + arena.buffer_bytes + 256, "setting up needs the most"
    for graph in (toy, *map(random_graph, range(12))):
        _, whole, split = arena_excess(library, graph)
        assert whole <= MOST_EXCESS and split <= MOST_EXCESS


@needs_library
def test_the_library_is_asked_where_the_estimate_of_flash_would_refuse(monkeypatch):
    graph, board = small_unet(), load_board(board_of_library())
    bound = make_budget(graph, None, board, "tflm", Options())
    tight = board.model_copy(update={"flash": board.flash.model_copy(update={"size": bound.flash.used - 32})})
    with build_bench(graph, tight, "tflm", "mask", "emulator") as bench:
        budget, size = bench.budget, bench.library_size
    assert budget.fits and budget.plan.code.is_linked and not bound.plan.code.is_linked
    assert 0 <= budget.footprint.flash_bytes - size.flash_bytes <= 4096
    assert 0 <= budget.footprint.state_bytes - size.state_bytes <= 64
    monkeypatch.delenv("TFLM_LIBRARY")
    assert (
        make_budget(graph, None, tight, "tflm", Options()).footprint.flash_bytes
        > budget.footprint.flash_bytes
    )


@needs_library
def test_a_random_graph_comes_out_right_at_odd_addresses():
    graph = random_graph(12)
    (result,) = run_firmware(graph, [Request(noise(graph), Probe.MISALIGN)])
    np.testing.assert_array_equal(result.output, oracle(graph)(noise(graph)))


@needs_library
def test_a_split_arena_runs_and_tells_its_layers():
    graph, board = small_unet((64, 80, 1)), load_board(board_of_library())
    room = two_banks(graph, board.core.kernels)
    sizes = {"FIRST": room["small"] + 8192 + 2 * graph.input.nbytes, "SECOND": room["large"] + 256}
    banks = [
        Bank(name=name, origin=0x20000000 + 2**20 * at, size=sizes[name]) for at, name in enumerate(sizes)
    ]
    with build_bench(
        graph, board.model_copy(update={"banks": tuple(banks)}), "tflm", "mask", "emulator"
    ) as bench:
        (result,), budget = bench.run([noise(graph)], profile=True), bench.budget
    assert budget.fits and len(budget.footprint.blocks) == 2
    np.testing.assert_array_equal(result.output, to_mask(graph.output, oracle(graph)(noise(graph))))
    assert len(result.layer_instructions) == len(budget.plan.graph.nodes) and all(result.layer_instructions)


@needs_library
@pytest.mark.parametrize("classes", [1, 3])
def test_pixels_become_a_mask_run_after_run(classes):
    graph = small_unet((16, 20, 3), classes)
    first, second = np.random.default_rng(0).integers(0, 256, (2, 16, 20, 3), dtype=np.uint8)
    requests = [
        Request(first, Probe.CHECKSUM),
        Request(second, Probe.CHECKSUM | Probe.KEEP_WORKSPACE),
        Request(noise(graph), Probe.CHECKSUM | Probe.RAW_INPUT),
    ]
    tensors = [*((image[..., ::-1] ^ 0x80).view(np.int8) for image in (first, second)), noise(graph)]
    for result, tensor in zip(run_firmware(graph, requests, "mask", "unit-bgr"), tensors, strict=True):
        logits = oracle(graph)(tensor)
        np.testing.assert_array_equal(result.output, to_mask(graph.output, logits))
        assert result.output.min() < result.output.max()
        assert result.logits_checksum == zlib.crc32(logits.tobytes())
