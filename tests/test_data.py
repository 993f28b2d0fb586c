import shutil

import numpy as np
import pytest
from PIL import ExifTags, Image

from tinyseg.data import open_dataset, sample_image
from tinyseg.data.images import PALETTE, load_image, load_mask, save_mask
from tinyseg.data.phantoms import phantom
from tinyseg.data.shape import suggest_shape
from tinyseg.errors import TinysegError

GREY = np.random.default_rng(0).integers(0, 256, (32, 48), dtype=np.uint8)
MASK = np.pad(np.ones((10, 20), np.uint8), ((4, 18), (6, 22)))


def write_set(folder, count=8, mask=MASK, image=GREY):
    for kind, pixels in (("images", image), ("masks", mask)):
        (folder / kind).mkdir(parents=True)
        for number in range(count):
            picture = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
            picture.save(folder / kind / f"{number}.png")
    return folder


def names(dataset, split):
    return {pair.image.stem for pair in dataset.pairs(split)}


def with_palette(indices, colours):
    image = Image.fromarray(indices)
    image.putpalette(colours)
    return image


@pytest.mark.parametrize(
    "image",
    [
        Image.fromarray(GREY),
        Image.fromarray(GREY.astype(np.uint16) * 257),
        *(Image.fromarray(GREY).convert(mode) for mode in ("RGB", "RGBA", "LA", "P")),
    ],
    ids=lambda image: image.mode,
)
@pytest.mark.parametrize("channels", [1, 3])
def test_every_image_mode_gives_the_same_pixels(tmp_path, image, channels):
    image.save(tmp_path / "a.png")
    assert np.array_equal(load_image(tmp_path / "a.png", 32, 48, channels), np.dstack([GREY] * channels))


def test_exif_rotation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(GREY)).save(tmp_path / "a.png", exif=exif)
    assert np.array_equal(load_image(tmp_path / "a.png", 32, 48, 1)[..., 0], GREY)


def test_float_image_is_refused(tmp_path):
    Image.fromarray(GREY / np.float32(255)).save(tmp_path / "a.tif")
    with pytest.raises(TinysegError, match="8 or 16 bits"):
        load_image(tmp_path / "a.tif", 32, 48, 1)


@pytest.mark.parametrize(
    "mask",
    [
        MASK,
        MASK * 255,
        MASK.astype(bool),
        MASK.astype(np.uint16),
        np.dstack([MASK * 255] * 3),
        with_palette(MASK, [0, 0, 0, 128, 0, 0]),
        with_palette(1 - MASK, [255, 255, 255, 0, 0, 0]),
    ],
    ids=["ids", "0 and 255", "1 bit", "16 bits", "RGB", "colour palette", "white first in the palette"],
)
def test_every_form_of_a_binary_mask_gives_the_same_ids(tmp_path, mask):
    dataset = open_dataset(write_set(tmp_path, mask=mask))
    assert dataset.classes == 2
    assert np.array_equal(dataset.load("val", 32, 48, 1).masks[0], MASK)


def test_255_beside_class_ids_stays_ignored(tmp_path):
    mask = np.where(GREY > 240, 255, MASK * 2).astype(np.uint8)
    dataset = open_dataset(write_set(tmp_path, mask=mask))
    assert dataset.classes == 3
    assert np.array_equal(dataset.load("val", 32, 48, 1).masks[0], mask)


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (MASK * 128, "grey level"),
        (MASK * 38, "grey levels"),
        (MASK.astype(np.uint16) * 65535, "65535"),
        (PALETTE[MASK], "colour picture"),
        (MASK * 0, "fewer than two classes"),
        (MASK.T.copy(), "32x48, but its image is 48x32"),
    ],
)
def test_masks_that_would_be_misread_are_refused(tmp_path, mask, message):
    with pytest.raises(TinysegError, match=message):
        open_dataset(write_set(tmp_path, mask=mask))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (shutil.rmtree, "no data folder"),
        (lambda folder: shutil.rmtree(folder / "masks"), "no masks/ folder"),
        (lambda folder: (folder / "masks/3.png").unlink(), r"3\.png has no mask"),
        (lambda folder: (folder / "images/3.png").unlink(), r"3\.png has no image"),
        (lambda folder: (folder / "images/3.png").write_bytes(b""), r"3\.png: it is damaged"),
        (lambda folder: shutil.copy(folder / "images/3.png", folder / "images/3.bmp"), "only in extension"),
        (lambda folder: (folder / "masks/3.png").rename(folder / "masks/3.jpg"), "JPEG"),
        (lambda folder: Image.fromarray(MASK * 255).save(folder / "masks/3.png"), r"3\.png holds only 0 and"),
        (lambda folder: [path.unlink() for path in folder.glob("*/[2-7].png")], "too few images"),
    ],
)
def test_broken_data_sets_name_the_cause(tmp_path, damage, message):
    damage(write_set(tmp_path / "set"))
    with pytest.raises(TinysegError, match=message):
        open_dataset(tmp_path / "set")


def test_stray_files_case_and_accents_do_not_matter(tmp_path):
    write_set(tmp_path)
    for stray in (".DS_Store", "._0.png", "Thumbs.db"):
        (tmp_path / "images" / stray).write_bytes(b"junk")
    (tmp_path / "images/0.png").rename(tmp_path / "images/caf\u00e9 1.PNG")
    (tmp_path / "masks/0.png").rename(tmp_path / "masks/cafe\u0301 1.png")
    (tmp_path / "images").rename(tmp_path / "Images")
    assert len(open_dataset(tmp_path).pairs("all")) == 8


def test_flat_split_depends_on_the_names_alone(tmp_path):
    first = open_dataset(write_set(tmp_path / "a", 20))
    second = open_dataset(write_set(tmp_path / "b", 20, image=255 - GREY))
    splits = [names(first, split) for split in ("train", "val", "test")]
    assert [len(split) for split in splits] == [14, 3, 3]
    assert len(set().union(*splits)) == 20
    assert splits == [names(second, split) for split in ("train", "val", "test")]


def test_missing_validation_split_comes_from_train(tmp_path):
    write_set(tmp_path / "train", 20)
    write_set(tmp_path / "test", 2)
    dataset = open_dataset(tmp_path)
    assert [len(dataset.pairs(split)) for split in ("train", "val", "test")] == [17, 3, 2]
    assert sample_image(tmp_path) == dataset.pairs("val")[0].image
    assert sample_image(tmp_path / "test/images") == tmp_path / "test/images/0.png"


def test_shape_follows_the_images_and_never_enlarges_them(tmp_path):
    assert suggest_shape(open_dataset(write_set(tmp_path / "grey", image=np.dstack([GREY] * 3)))) == (
        32,
        48,
        1,
    )
    assert suggest_shape(open_dataset(write_set(tmp_path / "colour", image=PALETTE[GREY]))) == (32, 48, 3)


def test_saved_mask_reads_back(tmp_path):
    save_mask(tmp_path / "mask.png", GREY)
    assert np.array_equal(load_mask(tmp_path / "mask.png"), GREY)


def test_phantoms_repeat_and_hold_a_head():
    image, mask = phantom(np.random.default_rng(1))
    assert np.array_equal(image, phantom(np.random.default_rng(1))[0])
    assert 0.05 < mask.mean() < 0.3
