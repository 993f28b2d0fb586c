import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageDraw, ImageFilter

from tinyseg.data import Reading, Recorded, open_dataset, open_samples
from tinyseg.data.images import PALETTE, load_image, save_mask
from tinyseg.data.phantoms import phantom
from tinyseg.errors import TinysegError

GREY = np.random.default_rng(0).integers(0, 256, (32, 48), dtype=np.uint8)
MASK = np.pad(np.ones((10, 20), np.uint8), ((4, 18), (6, 22)))
THIRDS = np.tile(np.arange(48, dtype=np.uint8) // 16, (32, 1))


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)


def scene(seed):
    return np.random.default_rng(seed).integers(0, 256, (32, 48), dtype=np.uint8)


def write_set(folder, count=8, mask=MASK, first=0):
    for number in range(first, first + count):
        save(folder / f"images/{number}.png", scene(number))
        save(folder / f"masks/{number}.png", mask)
    return folder


def read(folder, recorded=None, **keys):
    return open_dataset(folder, Reading(**keys), recorded)


def first_mask(dataset):
    return dataset.pairs("all")[0].read_mask()


def names(dataset, split):
    return {pair.image.stem for pair in dataset.splits[split]}


def places(dataset):
    return {pair.name: split for split, pairs in dataset.splits.items() for pair in pairs}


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
        with_palette(1 - MASK, [255, 0, 0, 0, 0, 0]),
        MASK * 128,
        MASK.astype(np.uint16) * 65535,
        PALETTE[MASK],
        np.dstack([MASK * 0] * 3 + [MASK * 255]),
        np.dstack([MASK * 0 + 255] * 3 + [MASK * 255]),
        np.asarray(Image.fromarray(MASK * 255).filter(ImageFilter.GaussianBlur(0.5))),
    ],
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
        (MASK * 38, "grey levels"),
        (THIRDS * 127, "relabel = {0 = 0, 127 = 1, 254 = 2}"),
        (THIRDS + 1, 'trimaps.*relabel = {1 = 1, 2 = 0, 3 = "ignore"}'),
        (MASK + 1, "no 0 for the background"),
        (PALETTE[THIRDS], "colour pictures.*class_table"),
        (np.dstack([GREY, GREY.T.reshape(32, 48), GREY]), "a photograph"),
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
        (lambda folder: shutil.rmtree(folder / "masks"), "Found no labels"),
        (lambda folder: (folder / "masks/3.png").unlink(), r"3\.png has no label.*without_label"),
        (lambda folder: (folder / "images/3.png").unlink(), r"3\.png has no image"),
        (lambda folder: (folder / "images/3.png").write_bytes(b""), r"3\.png: it is damaged"),
        (lambda folder: shutil.copy(folder / "images/3.png", folder / "images/3.bmp"), "only in extension"),
        (
            lambda folder: shutil.copytree(folder / "masks", folder / "gt"),
            'labels = "gt"` or `labels = "masks',
        ),
        (lambda folder: shutil.copy(folder / "masks/3.png", folder / "masks/3_mask.png"), "has two labels"),
        (lambda folder: save(folder / "images/3.png", GREY.astype(np.uint16) * 4), "reach only 1020"),
        (lambda folder: Image.fromarray(MASK * 255).save(folder / "masks/3.png"), r"3\.png holds only 0 and"),
        (lambda folder: [path.unlink() for path in folder.glob("*/[2-7].png")], "too few images"),
    ],
)
def test_broken_data_sets_name_the_cause(tmp_path, damage, message):
    damage(write_set(tmp_path / "set"))
    with pytest.raises(TinysegError, match=message):
        read(tmp_path / "set", classes=2).pairs("val")


def test_stray_files_case_and_accents_do_not_matter(tmp_path):
    write_set(tmp_path)
    for stray in (".DS_Store", "._0.png", "Thumbs.db"):
        (tmp_path / "images" / stray).write_bytes(b"junk")
    (tmp_path / "labels.csv").write_text("0.png,1,2,300,400")
    (tmp_path / "config.yaml").write_text("{")
    (tmp_path / "images/0.png").rename(tmp_path / "images/caf\u00e9 1.PNG")
    (tmp_path / "masks/0.png").rename(tmp_path / "masks/cafe\u0301 1.png")
    (tmp_path / "images").rename(tmp_path / "Images")
    assert len(open_dataset(tmp_path).pairs("all")) == 8


def test_flat_split_depends_on_the_names_alone(tmp_path):
    first = open_dataset(write_set(tmp_path / "a", 20))
    second = open_dataset(write_set(tmp_path / "b", 20, mask=1 - MASK))
    splits = [names(first, split) for split in ("train", "val", "test")]
    assert [len(split) for split in splits] == [14, 3, 3]
    assert len(set().union(*splits)) == 20
    assert splits == [names(second, split) for split in ("train", "val", "test")]


def test_missing_validation_split_comes_from_train(tmp_path):
    write_set(tmp_path / "train", 20)
    write_set(tmp_path / "test", 2)
    dataset = open_dataset(tmp_path)
    assert [len(dataset.pairs(split)) for split in ("train", "val", "test")] == [17, 3, 2]
    sample = open_samples(tmp_path).test_image(32, 48, 1)
    assert np.array_equal(sample, load_image(dataset.pairs("val")[0].image, 32, 48, 1))


def test_samples_from_a_plain_folder_of_images(tmp_path):
    samples = open_samples(write_set(tmp_path) / "images")
    assert samples.dataset is None
    assert np.array_equal(samples.images(32, 48, 1, most=2)[..., 0], [scene(0), scene(7)])


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{n}.jpg", "{n}_mask.PNG"),
        ("training_set/{n}_HC.png", "training_set/{n}_HC_Annotation.png"),
        ("seg_{n}.png", "seg_{n}_mask.png"),
        ("images/caf\udce9 {n}.png", "masks/caf\udce9 {n}.png"),
        ("seg data/img_{n}.png", "seg data/mask_{n}.png"),
        ("images/{n}_training.tif", "1st_manual/{n}_manual1.gif"),
        ("StillsRaw/{n}.png", "LabeledApproved/{n}_L.png"),
        ("images/{n}.jpg", "annotations/trimaps/{n}.png"),
        ("images/{n}.jpg", "masks/{n}.jpg.png"),
        ("images/Scan {n}.bmp", "GroundTruth/scan {n}_lesion.png"),
        ("train_images/{n}.png", "train_masks/{n}.png"),
        ("train/{n}.png", "trainannot/{n}.png"),
        ("images/clip{n}/0.png", "masks/clip{n}/0.png"),
        ("patient{n}/image.png", "patient{n}/mask.png"),
        ("patient{n}/images/0.png", "patient{n}/masks/0.png"),
        ("JPEGImages/{n}.jpg", "SegmentationClass/{n}.png"),
    ],
)
def test_layouts_pair_each_image_with_its_own_mask(tmp_path, image, mask):
    for number in range(4):
        save(tmp_path / image.format(n=number), scene(number))
        save(tmp_path / mask.format(n=number), MASK * 255)
    found = {(pair.image, pair.mask) for pair in read(tmp_path).pairs("all")}
    assert found == {(tmp_path / image.format(n=n), tmp_path / mask.format(n=n)) for n in range(4)}


def test_folders_that_only_the_recipe_can_name(tmp_path):
    write_set(tmp_path)
    (tmp_path / "images").rename(tmp_path / "Bilder")
    (tmp_path / "masks").rename(tmp_path / "Masken")
    assert np.array_equal(first_mask(read(tmp_path, labels="Masken")), MASK)
    shutil.copytree(tmp_path / "Bilder", tmp_path / "Vorschau")
    with pytest.raises(TinysegError, match='images = "Bilder"'):
        read(tmp_path, labels="Masken")
    assert len(read(tmp_path, labels="Masken", images="Bilder").pairs("all")) == 8


def test_jpeg_masks_are_cut_at_half(tmp_path):
    for number in range(3):
        save(tmp_path / f"images/{number}.jpg", scene(number))
        save(tmp_path / f"masks/{number}.jpg", np.dstack([MASK * 255] * 3), quality=70)
    assert np.array_equal(first_mask(read(tmp_path)), MASK)
    save(tmp_path / "masks/1.jpg", THIRDS * 127)
    with pytest.raises(TinysegError, match="JPEG with greys"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("mask", "relabel", "expected"),
    [
        (THIRDS + 1, {"1": 1, "2": 0, "3": "ignore"}, [1, 0, 255]),
        (THIRDS * 127, {"0": 0, "127": 2, "254": 1}, [0, 2, 1]),
        (THIRDS, {"0": 0, "*": "thing"}, [0, 1, 1]),
        (np.uint8([[0, 0, 0], [255, 0, 0], [0, 0, 255]])[THIRDS], {"#FF0000": 1, "*": 0}, [0, 1, 0]),
    ],
)
def test_relabel_settles_the_reading(tmp_path, mask, relabel, expected):
    assert first_mask(read(write_set(tmp_path, mask=mask), relabel=relabel))[0, ::16].tolist() == expected


def test_instance_ids_are_not_taken_for_classes(tmp_path):
    write_set(tmp_path, 9)
    for number in range(9):
        save(
            tmp_path / f"masks/{number}.png",
            np.tile(np.arange(48, dtype=np.uint8) % (2 + number % 3), (32, 1)),
        )
    with pytest.raises(TinysegError, match=r"instance ids.*classes = 4"):
        read(tmp_path)
    assert (read(tmp_path, relabel={"0": 0, "*": 1}).classes, read(tmp_path, classes=4).classes) == (2, 4)


def test_palettes_in_different_orders_are_read_by_colour(tmp_path):
    write_set(tmp_path, mask=with_palette(THIRDS, [0, 0, 0, 255, 0, 0, 0, 0, 255]))
    save(tmp_path / "masks/0.png", with_palette(np.uint8([0, 2, 1])[THIRDS], [0, 0, 0, 0, 0, 255, 255, 0, 0]))
    dataset = read(tmp_path, relabel={"#000000": 0, "#ff0000": 1, "#0000ff": 2})
    assert all(np.array_equal(pair.read_mask(), THIRDS) for pair in dataset.pairs("all"))


@pytest.mark.parametrize("box", [(20, 10, 170, 110), (60, -30, 230, 110)], ids=["closed", "cut by the edge"])
def test_outlines_are_noticed_and_filled(tmp_path, box):
    def ellipse(box, **style):
        ImageDraw.Draw(picture := Image.new("L", (192, 128))).ellipse(box, **style)
        return np.asarray(picture)

    write_set(tmp_path, mask=ellipse((30, 20, 160, 100), outline=255, width=2))
    save(tmp_path / "masks/0.png", ellipse(box, outline=255, width=2))
    with pytest.raises(TinysegError, match="fill_outlines = true"):
        read(tmp_path)
    for fill, expected in ((True, ellipse(box, fill=1)), (False, ellipse(box, outline=1, width=2))):
        pair = next(
            pair for pair in read(tmp_path, fill_outlines=fill).pairs("all") if pair.image.stem == "0"
        )
        assert np.mean(pair.read_mask() == expected) > 0.98


def test_a_net_of_thin_lines_is_no_outline(tmp_path):
    net = np.zeros((128, 192), np.uint8)
    net[::20], net[:, ::20] = 1, 1
    assert np.array_equal(first_mask(read(write_set(tmp_path, mask=net))), net)


def test_pixels_outside_the_field_of_view_are_ignored(tmp_path):
    for number in range(8):
        save(write_set(tmp_path, 1, first=number) / f"mask/{number}_mask.gif", np.uint8(THIRDS < 2) * 255)
    assert np.array_equal(first_mask(read(tmp_path, field_of_view="mask")), np.where(THIRDS < 2, MASK, 255))


def test_masks_drawn_on_the_stored_pixels_turn_with_their_images(tmp_path):
    for number, (orientation, turns) in enumerate([(6, 1), (3, 2), (1, 0)]):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        save(tmp_path / f"images/{number}.jpg", np.rot90(scene(number), turns), exif=exif)
        save(tmp_path / f"masks/{number}.png", np.rot90(MASK, turns))
    assert all(np.array_equal(pair.read_mask(), MASK) for pair in read(tmp_path).pairs("all"))


def test_images_without_a_label(tmp_path):
    (write_set(tmp_path / "set") / "masks/3.png").unlink()
    pairs = read(tmp_path / "set", without_label="background").pairs("all")
    assert [pair.read_mask().any() for pair in pairs if pair.image.stem == "3"] == [False]
    dataset = read(tmp_path / "set", without_label="unlabelled")
    assert len(dataset.pairs("all")) == 7
    assert np.array_equal(dataset.load_unlabelled(32, 48, 1)[..., 0], [scene(3)])


def test_unlabelled_folder_counts_for_training_but_never_leaks(tmp_path):
    plain = read(write_set(tmp_path))
    save(tmp_path / "more/new.png", scene(100))
    shutil.copy(plain.pairs("test")[0].image, tmp_path / "more/copy.png")
    dataset = read(tmp_path, unlabelled=tmp_path / "more")
    assert dataset.unlabelled == (tmp_path / "more/new.png",)
    assert dataset.digest("train") != plain.digest("train") and dataset.digest("val") == plain.digest("val")


def test_a_test_folder_without_labels_is_passed_over(tmp_path):
    write_set(tmp_path / "train")
    save(tmp_path / "test/images/9.png", scene(9))
    dataset = read(tmp_path)
    assert len(dataset.pairs("all")) == 8 and names(dataset, "test") and "Passed over 1" in dataset.notes[0]


def clips_by_split(dataset):
    return [{name.split("-")[0] for name in names(dataset, split)} for split in ("train", "val", "test")]


def test_frames_of_a_panning_camera_stay_in_one_split(tmp_path):
    for clip in range(10):
        view = np.asarray(Image.fromarray(scene(clip)[:8, :12]).resize((240, 128), Image.Resampling.BICUBIC))
        for frame in range(6):
            save(tmp_path / f"images/{clip}-{frame}.jpg", view[:, 3 * frame : 3 * frame + 192])
            save(tmp_path / f"masks/{clip}-{frame}.png", MASK)
    together = clips_by_split(read(tmp_path))
    assert all(together) and sum(map(len, together)) == 10
    assert sum(map(len, clips_by_split(read(tmp_path, group_near_duplicates=False)))) > 10


def test_a_fixed_camera_still_gives_three_splits(tmp_path):
    for number in range(20):
        image = GREY.copy()
        image[number : number + 4, 2 * number : 2 * number + 4] = 255
        save(write_set(tmp_path, 1, first=number) / f"images/{number}.png", image)
    assert all(clips_by_split(read(tmp_path)))


def test_a_pattern_keeps_a_patient_in_one_split(tmp_path):
    for number in range(40):
        save(tmp_path / f"images/p{number // 4}-{number}.png", scene(number))
        save(tmp_path / f"masks/p{number // 4}-{number}.png", MASK)
    assert sum(map(len, clips_by_split(read(tmp_path, group=r"^p\d+")))) == 10
    with pytest.raises(TinysegError, match="finds nothing"):
        read(tmp_path, group="^q")
    before = read(tmp_path)
    after = read(tmp_path, Recorded((), places(before)), group=r"^(p\d+)-")
    assert names(after, "test") == names(before, "test") and names(after, "unused")
    assert sum(map(len, clips_by_split(after))) == 10


def test_more_data_leaves_recorded_splits_alone(tmp_path):
    before = read(write_set(tmp_path, 20))
    write_set(tmp_path, 21, first=20)
    shutil.copy(before.pairs("test")[0].image, tmp_path / "images/40.png")
    after = read(tmp_path, Recorded((), places(before)))
    assert places(before).items() <= places(after).items()
    assert after.digest("test") == before.digest("test")
    assert (len(names(after, "val")), names(after, "unused")) == (6, {"40"})


def test_only_changed_files_are_read_again(tmp_path, monkeypatch):
    (cache := tmp_path / "cache").mkdir()
    folder = write_set(tmp_path / "set")
    before = open_dataset(folder, Reading(fill_outlines=False), cache=cache)
    save(changed := before.pairs("val")[0].mask, 1 - MASK)
    opened, real = [], Image.open
    monkeypatch.setattr(Image, "open", lambda path: opened.append(Path(path)) or real(path))
    after = open_dataset(folder, Reading(fill_outlines=False), cache=cache)
    assert opened == [changed]
    assert after.digest("val") != before.digest("val") and after.digest("train") == before.digest("train")


def test_saved_mask_reads_back(tmp_path):
    save_mask(tmp_path / "mask.png", GREY)
    assert np.array_equal(Image.open(tmp_path / "mask.png"), GREY)


def test_phantoms_repeat_and_hold_a_head():
    image, mask = phantom(np.random.default_rng(1))
    assert np.array_equal(image, phantom(np.random.default_rng(1))[0])
    assert 0.05 < mask.mean() < 0.3
