"""`tinyseg run`, on projects that `convert` wrote."""

from pathlib import Path

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert.schema_py_generated import ModelT
from graphs import GraphBuilder, noise
from PIL import Image

from tinyseg.camera import Converter, parse_camera
from tinyseg.data.frames import load_frames
from tinyseg.graph.mask import to_mask
from tinyseg.graph.oracle import oracle
from tinyseg.graph.tflite import serialize_tflite

PLACES = [
    ("--on", "host"),
    pytest.param(("--on", "emulator"), marks=pytest.mark.emulator),
    ("--runtime", "tflm"),
]


@pytest.fixture
def convert(cli, unet_file):
    return lambda *flags: cli("convert", unet_file, "--board", "stm32h7", "-o", "fw", "--no-build", *flags)


@pytest.fixture
def photos(tmp_path, unet):
    """Writes two images, and gives the oracle's mask for each."""
    (tmp_path / "my photos").mkdir()
    masks = {}
    for seed, name in enumerate(("a.png", "b.bmp")):
        tensor = noise(unet, seed)
        Image.fromarray((tensor[0, ..., 0].astype(int) + 128).astype(np.uint8)).save(
            tmp_path / "my photos" / name
        )
        masks[Path(name).stem] = to_mask(unet.output, oracle(unet)(tensor))
    return masks


@pytest.mark.parametrize("place", PLACES)
def test_images_become_the_oracles_masks(cli, convert, photos, place):
    convert()
    outcome = cli("run", "fw", "my photos", *place)
    assert outcome.status == 0, outcome.err
    assert place[1].replace("host", "this computer").replace("emulator", "emulated cortex-m7") in outcome.out
    for name, mask in photos.items():
        with Image.open(f"predictions/{name}.png") as written:
            assert written.mode == "P" and np.array_equal(written, mask)
        assert len(np.unique(mask)) > 1


@pytest.mark.parametrize("place", PLACES)
def test_a_tensor_is_fed_as_it_is(cli, convert, unet, place):
    convert("--output", "logits")
    tensors = [noise(unet, seed) for seed in range(2)]
    np.save("in.npy", np.concatenate(tensors))
    assert cli("run", "fw", "in.npy", "-o", "out.npy", *place).status == 0
    output = np.load("out.npy")
    assert output.dtype == np.int8
    assert np.array_equal(output, np.concatenate([oracle(unet)(tensor) for tensor in tensors]))


@pytest.mark.parametrize("place", [PLACES[0], PLACES[2]])
def test_with_a_camera_images_and_raw_frames_go_through_its_conversion(cli, convert, photos, unet, place):
    convert("--camera", "48x36,yuyv")
    camera = parse_camera("48x36,yuyv")
    np.random.default_rng(0).integers(0, 256, 2 * camera.frame_bytes, np.uint8).tofile("my photos/clip.yuv")
    assert cli("run", "fw", "my photos", "my photos/clip.yuv", *place).status == 0
    frames = [*load_frames(Path("my photos/a.png"), camera), *load_frames(Path("my photos/clip.yuv"), camera)]
    for name, frame in zip(("a", "clip-0000", "clip-0001"), frames, strict=True):
        tensor = (Converter(camera, unet.input.hwc).convert(frame) ^ 128).view(np.int8)
        with Image.open(f"predictions/{name}.png") as written:
            assert np.array_equal(written, to_mask(unet.output, oracle(unet)(tensor)))


def test_logits_become_a_mask_and_the_only_runtime_is_taken(cli, convert, photos):
    convert("--output", "logits", "--runtime", "tflm")
    assert "TFLite interpreter" in cli("run", "fw", "my photos/a.png", "-o", "mask.png").out
    with Image.open("mask.png") as written:
        assert np.array_equal(written, photos["a"])


def test_a_model_whose_size_was_open_runs_at_the_size_it_was_converted_for(cli, unet_file, photos):
    model, builder = ModelT.InitFromPackedBuf(unet_file.read_bytes()), flatbuffers.Builder()
    model.subgraphs[0].tensors[model.subgraphs[0].inputs[0]].shapeSignature = [-1, -1, -1, 1]
    builder.Finish(model.Pack(builder), b"TFL3")
    unet_file.write_bytes(builder.Output())
    flags = "--board", "stm32h7", "--size", "16x20", "--runtime", "tflm", "--no-build"
    assert cli("convert", unet_file, *flags, "-o", "fw").status == 0
    assert cli("run", "fw", "my photos/a.png", "-o", "mask.png").status == 0
    with Image.open("mask.png") as written:
        assert np.array_equal(written, photos["a"])


def test_a_core_without_an_emulator_is_explained(cli, unet_file, photos):
    assert cli("convert", unet_file, "--board", "esp32s3", "--no-build", "-o", "fw").status == 0
    outcome = cli("run", "fw", "my photos", "--on", "emulator")
    assert outcome.status == 2 and "no compiler or emulator for the xtensa-lx7" in outcome.err


def test_a_model_that_takes_its_own_arg_max_gives_that_mask(cli):
    net = GraphBuilder((6, 8, 1))
    graph = net.graph(net.arg_max(net.conv(net.input, 3)))
    Path("m.tflite").write_bytes(serialize_tflite(graph))
    np.save("in.npy", noise(graph))
    for output in ("mask", "logits"):
        assert cli("convert", "m.tflite", "--board", "stm32h7", "--output", output, "--no-build").status == 0
        assert cli("run", "build/stm32h7", "in.npy", "-o", "out.npy").status == 0
        assert np.array_equal(np.load("out.npy"), oracle(graph)(noise(graph)))


@pytest.mark.parametrize(
    ("flags", "arguments", "complaint"),
    [
        ((), ("elsewhere", "my photos"), "holds no firmware project"),
        ((), ("fw", "absent.png"), "no file or folder absent.png"),
        ((), ("fw", "fw"), "no images to run"),
        ((), ("fw", "my photos", "-o", "one.png"), "there are 2 inputs"),
        ((), ("fw", "my photos", "-o", "my photos"), "would overwrite the input"),
        ((), ("fw", "my photos/a.png", "-o", "a.npy"), "gives a .png"),
        ((), ("fw", "float.npy"), "the model takes int8 [1, 16, 20, 1]"),
        ((), ("fw", "empty.npy"), "Cannot read empty.npy"),
        ((), ("fw", "my photos", "--runtime", "tflm", "--on", "emulator"), "Cannot run the tflm firmware"),
        (("--runtime", "tflm"), ("fw", "my photos", "--runtime", "native"), "has no native firmware"),
        (("--pixels", "none"), ("fw", "my photos"), "int8 .npy tensors only"),
    ],
)
def test_bad_input_is_explained(cli, convert, photos, flags, arguments, complaint):
    convert(*flags)
    np.save("float.npy", np.zeros((1, 16, 20, 1)))
    Path("empty.npy").touch()
    outcome = cli("run", *arguments)
    assert outcome.status == 2 and complaint in outcome.err
