"""The camera's description, and its converter in NumPy and in C."""

import numpy as np
import pytest
from PIL import Image

from benchmarks.camera import measure
from tinyseg.board import CORES
from tinyseg.camera import Camera, Converter, parse_camera
from tinyseg.camera.formats import FORMATS
from tinyseg.errors import TinysegError
from tinyseg.plan.camera import camera_cost


def random_converter(seed, name, channels):
    """Any crop and pitch, and each axis shrunk or enlarged."""
    rng = np.random.default_rng(seed)
    width, height = 2 * int(rng.integers(1, 50)), int(rng.integers(1, 70))
    x, y = int(rng.integers(width)) // 2, int(rng.integers(height)) // 2
    crop = f"{rng.integers(1, width - x + 1)}x{rng.integers(1, height - y + 1)}+{x}+{y}"
    pitch = width * FORMATS[name].pixel_bytes + int(rng.integers(4))
    camera = Camera(width=width, height=height, format=name, crop=crop, pitch=pitch)
    rows, columns = np.exp(rng.uniform(0, 4, 2)).astype(int).tolist()
    return Converter(camera, (rows, columns, channels))


def harsh_frame(camera, seed=0):
    """Noise, with runs of the extreme bytes, which would overflow a sum."""
    rng = np.random.default_rng(seed)
    frame = rng.integers(256, size=(camera.height, camera.row_pitch), dtype=np.uint8)
    frame[camera.height // 2 :, : camera.row_bytes // 2] = 255
    frame[: camera.height // 4, camera.row_bytes // 2 :] = 0
    return frame


def assert_c_agrees(converter, core=None, flags=("-O1",)):
    frame = harsh_frame(converter.camera)
    real, expected = measure(converter, frame, core, flags), converter.convert(frame)
    assert np.array_equal(real.whole, expected) and np.array_equal(real.by_rows, expected)
    assert real.refuses_extra_row
    return real


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("name", FORMATS)
def test_the_c_gives_the_bytes_of_numpy_whole_and_by_rows(name, channels):
    assert_c_agrees(random_converter([*name.encode(), channels], name, channels))


@pytest.mark.emulator
@pytest.mark.parametrize(
    ("core", "camera", "shape"),
    [
        ("cortex-m7", "320x240,rgb565be", (96, 128, 3)),
        ("cortex-m4", "320x240,grey,crop=239x200+41+7,pitch=323", (16, 20, 1)),
        ("cortex-m55", "160x120,yuyv,crop=99x60", (96, 64, 3)),
        ("cortex-m0plus", "320x240,rgb565le", (48, 56, 3)),
        ("cortex-m0plus", "320x240,yuyv-limited", (48, 64, 3)),
    ],
)
def test_the_cost_bounds_what_the_emulator_measures(core, camera, shape):
    converter = Converter(parse_camera(camera), shape)
    real, cost = assert_c_agrees(converter, CORES[core], ["-O2"]), camera_cost(converter, CORES[core])
    assert real.flash_bytes <= cost.flash_bytes and real.stack_bytes <= cost.stack_bytes
    assert cost.instructions == pytest.approx(real.instructions, rel=0.2)


@pytest.mark.parametrize("name", ["grey", "rgb888"])
def test_the_resize_is_pillows_bilinear(name):
    for seed in range(150):
        converter = random_converter(seed, name, FORMATS[name].pixel_bytes)
        camera, frame = converter.camera, harsh_frame(converter.camera, seed)
        x, y, width, height = camera.window
        mode, size = "L" if name == "grey" else "RGB", (camera.width, camera.height)
        picture = Image.frombytes(mode, size, frame.tobytes(), "raw", mode, camera.row_pitch)
        resized = picture.crop((x, y, x + width, y + height)).resize(converter.shape[1::-1], Image.BILINEAR)
        errors = converter.convert(frame) - np.asarray(resized, int).reshape(converter.shape)
        assert np.abs(errors).max() <= 2, converter


def test_fine_stripes_shrink_to_grey():
    stripes = np.indices((480, 640)).sum(axis=0).astype(np.uint8) % 2 * 255
    image = Converter(parse_camera("640x480,grey"), (70, 90, 1)).convert(stripes)
    assert np.abs(image - 127.5).max() < 3


@pytest.mark.parametrize(
    ("name", "red", "blue"),
    [
        ("rgb888", [255, 0, 0] * 2, [0, 0, 255] * 2),
        ("rgb565le", [0x00, 0xF8] * 2, [0x1F, 0x00] * 2),
        ("rgb565be", [0xF8, 0x00] * 2, [0x00, 0x1F] * 2),
        ("yuyv", [76, 85, 76, 255], [29, 255, 29, 107]),
        ("yuyv-limited", [81, 90, 81, 240], [41, 240, 41, 110]),
    ],
)
def test_each_format_has_its_published_bytes(name, red, blue):
    camera, picture = parse_camera(f"2x2,{name}"), np.uint8([[[255, 0, 0]] * 2, [[0, 0, 255]] * 2])
    assert camera.capture(picture).tolist() == [red, blue]
    assert np.abs(Converter(camera, (2, 2, 3)).convert(bytes(red + blue)) - picture.astype(int)).max() <= 1
    assert Converter(camera, (2, 2, 1)).convert(bytes(red + blue)).ravel().tolist() == [76, 76, 29, 29]


@pytest.mark.parametrize("name", FORMATS)
def test_black_and_white_keep_their_values(name):
    camera = parse_camera(f"64x48,{name}")
    for level, channels in ((0, 1), (0, 3), (255, 1), (255, 3)):
        frame = camera.capture(np.full((5, 7, 3), level, np.uint8))
        assert (Converter(camera, (20, 100, channels)).convert(frame) == level).all()


def test_the_flag_reads_back_what_a_camera_prints():
    camera = parse_camera(" 320X240, Gray, pitch=384, crop=240x200")
    assert str(camera) == "320x240,grey,crop=240x200+40+20,pitch=384"
    assert parse_camera(str(camera)).window == camera.window


@pytest.mark.parametrize(
    ("flag", "advice"),
    [
        ("320x240", "as in 320x240,rgb565be"),
        ("320x240,grey,zoom=2", "as in 320x240,rgb565be"),
        ("320x240,rgb565", "needs its byte order"),
        ("320x240,bayer", "not one of grey, rgb888"),
        ("321x240,yuyv", "come in pairs"),
        ("0x240,grey", "the width should be greater"),
        ("320x99999,grey", "8192"),
        ("320x240,rgb565le,pitch=320", "pixels take 640"),
        ("320x240,grey,crop=300x240+40+0", "not within the frame"),
        ("320x240,grey,crop=0x10", "is empty"),
        ("320x240,grey,crop=square", "WIDTHxHEIGHT"),
    ],
)
def test_a_wrong_camera_is_refused_with_the_rule(flag, advice):
    with pytest.raises(TinysegError, match=advice):
        parse_camera(flag)
