import numpy as np
import pytest

from tinyseg.errors import TinysegError
from tinyseg.graph import Quantization, Tensor
from tinyseg.graph.pixels import pixel_table

IMAGE = np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8)


def model_input(scale, zero_point, channels=3):
    return Tensor("image", (1, 16, 16, channels), "int8", Quantization.per_tensor(scale, zero_point))


@pytest.mark.parametrize(
    ("scale", "zero_point"),
    [(1 / 255, -128), (1 / 256, -128), (1, -128), (2 / 255, -1), (2 / 255, 0), (1 / 128, 0)],
)
def test_an_input_that_states_its_range_takes_the_pixel_minus_128(scale, zero_point):
    tensor = pixel_table(model_input(scale, zero_point), None).apply(IMAGE)
    assert tensor.dtype == np.int8
    assert np.array_equal(tensor, IMAGE.astype(int) - 128)


@pytest.mark.parametrize("pixels", ["imagenet", "0.485,0.456,0.406/0.229,0.224,0.225"])
@pytest.mark.parametrize("order", ["", "-bgr"])
def test_a_mean_and_deviation_apply_in_the_models_channel_order(pixels, order):
    tensor = model_input(0.0187, -14)
    image = IMAGE[..., ::-1] if order else IMAGE
    real = (image / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    stored = pixel_table(tensor, pixels + order).apply(IMAGE).astype(int)
    assert np.abs((stored + 14) * tensor.scale - real).max() <= tensor.scale / 2 + 1e-6


def test_the_flag_overrules_the_stated_range():
    assert pixel_table(model_input(2 / 255, 0), "unit").values[0, [0, 255]].tolist() == [0, 127]
    assert pixel_table(model_input(1 / 255, -128), "none") is None


@pytest.mark.parametrize(
    ("pixels", "complaint"),
    [
        (None, "spans -2.13 to 2.64.*--pixels"),
        ("grey", "not known"),
        ("imagenet", "for 3 channels"),
        ("unit-bgr", "for 3 channels"),
        ("127.5/127.5", "divide both by 255"),
        ("0.5/0", "above 0"),
    ],
)
def test_pixels_are_never_assumed(pixels, complaint):
    with pytest.raises(TinysegError, match=complaint):
        pixel_table(model_input(0.0187, -14, channels=1), pixels)
