import shutil
import struct
import unicodedata
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from trials import colour_folders, refusal, resumed, save_image, sha, trained

import runner
from runner.data import images
from runner.data.image_files import read_image
from runner.data.prepare import prepare
from runner.errors import ConfigError
from support import cli, process, write

IMAGES = ("data=images", "data.path=pictures")
AUGMENTED = (*IMAGES, "data.flip=true", "data.crop=1", "data.noise_snr=15")
pytestmark = pytest.mark.filterwarnings("ignore:Corrupt EXIF", "ignore:Image size")

NOISE = np.random.default_rng(0).integers(0, 256, (40, 24, 3), dtype=np.uint8)


def read_back(pixels, name="a.png", channels=3, **options):
    save_image(name, pixels, **options)
    return read_image(name, (40, 24, channels))


def turned(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


@pytest.mark.slow
def test_a_folder_as_people_keep_it_trains_and_names_what_it_left_out():
    root = colour_folders(each=30)
    red = np.full((30, 20, 3), (230, 40, 40), np.uint8)
    save_image(root / "red/LOUD.JPG", red)
    save_image(root / "red/sideways.jpeg", red, exif=turned(6))
    save_image(root / "red/trip (2019)/café.webp", red)
    save_image(root / "red/clear.png", np.dstack([red, np.full((30, 20), 250, np.uint8)]))
    save_image(root / "green/grey.PNG", red[..., 0])
    save_image(root / ".ipynb_checkpoints/copy.png", red)
    for stray in ("red/Thumbs.db", "notes.txt", "red/._LOUD.JPG", ".DS_Store", "__MACOSX/a.png"):
        write(root / stray, "not a picture")

    result = cli("train", *IMAGES, "data.size=8", "tracking=none", "train.steps=100", "name=a")

    assert result.code == 0
    assert "52 train, 13 val; shape (8, 8, 3) to 2 classes" in result.out + result.err
    assert "notes.txt, red/Thumbs.db." in result.err
    logits = runner.load("a")(read_image(root / "red/LOUD.JPG", (8, 8, 3))[None])
    assert np.argmax(logits) == ["green", "red"].index("red")


@pytest.mark.parametrize("suffix", ["png", "tiff", "webp"])
@pytest.mark.parametrize(
    ("orientation", "stored"),
    [(2, NOISE[:, ::-1]), (3, NOISE[::-1, ::-1]), (6, np.rot90(NOISE)), (8, np.rot90(NOISE, -1))],
)
def test_exif_rotation_is_undone(orientation, stored, suffix):
    options = {"exif": turned(orientation), "lossless": True}
    assert (read_back(stored, f"p/x/a.{suffix}", **options) == NOISE).all()
    save_image("p/y/b.png", NOISE)
    assert images.read("p").train.x.shape == (2, 40, 24, 3)


def test_a_large_rotated_jpeg_comes_out_upright():
    upright = np.zeros((800, 480, 3), np.uint8)
    upright[:400] = 255
    pixels = read_back(np.rot90(upright), "a.jpg", exif=turned(6))
    assert pixels[:19].min() > 240
    assert pixels[21:].max() < 15


def test_every_kind_of_pixel_becomes_the_colour_that_it_shows():
    grey = NOISE[..., 0]
    assert (read_back(grey) == grey[..., None]).all()
    assert (read_back(grey.astype(np.uint16) * 257, channels=1)[..., 0] == grey).all()
    assert (read_back(grey / np.float32(255), "a.tif", channels=1)[..., 0] == grey).all()
    assert (read_back(Image.fromarray(NOISE).convert("CMYK"), "a.tif") == NOISE).all()
    assert (read_back(grey > 127, channels=1)[..., 0] == 255 * (grey > 127)).all()
    assert (read_back(NOISE, "really_a_png.jpg", format="PNG") == NOISE).all()
    luma = NOISE @ np.array([0.299, 0.587, 0.114])
    np.testing.assert_allclose(read_back(NOISE, channels=1)[..., 0], luma, atol=0.51)


def test_transparent_pixels_are_white_whatever_colour_they_hide():
    alpha = NOISE[::-1, :, :1]
    expected = NOISE * (alpha / 255) + (255 - alpha)
    np.testing.assert_allclose(read_back(np.dstack([NOISE, alpha])), expected, atol=1)
    assert (read_back(Image.new("P", (24, 40), (9, 0, 0)), transparency=0) == 255).all()


def test_size_and_channels_follow_the_images_unless_given():
    for name in "ab":
        save_image(f"p/{name}/1.png", NOISE[..., 0])
    assert images.read("p").train.x.shape == (2, 40, 24, 1)
    assert images.read("p", size=[10, 6], channels=3).train.x[:].shape == (2, 10, 6, 3)
    save_image("p/a/2.png", NOISE[:9])
    assert images.read("p").train.x.shape == (3, 64, 64, 3)


def test_class_names_stay_text_and_are_spelt_alike_on_every_system():
    for name in ("007", "1e3", unicodedata.normalize("NFD", "crème"), "train"):
        save_image(f"p/{name}/1.png", NOISE)
    spec = prepare(images.read("p"), val_fraction=0).spec
    assert spec.classes == ["007", "1e3", "crème", "train"]
    assert spec.encoding["kind"] == "images"


@pytest.mark.parametrize(
    "names",
    [
        ("Train", "validation", "test"),
        ("training_set", "val_set", "test_set"),
        ("seg_train", "ValidationData", "testset"),
        ("train", "valid_images", "Test 2024"),
    ],
)
def test_folders_named_for_splits_are_those_splits(names):
    for split, each in zip(names, (5, 2, 1), strict=True):
        colour_folders(f"pictures/{split}", each)
    save_image("pictures/single_prediction/1.png", NOISE)
    splits = prepare(images.read("pictures")).splits
    assert {name: len(split) for name, split in splits.items()} == {
        "train": 10,
        "val": 4,
        "test": 2,
    }
    colour_folders(f"pictures/{names[2]}", 1, classes=["blue"])
    assert f"{names[2]} has classes that" in refusal(*IMAGES)


@pytest.mark.parametrize("names", [("a", "b"), ("train_1", "train_2"), ("learn", "test")])
def test_folders_that_could_be_splits_or_classes_are_refused_until_a_key_says(names):
    for name in names:
        colour_folders(f"pictures/{name}", 2)
    assert "data.class_folders=top" in refusal(*IMAGES)
    assert set(images.read("pictures", class_folders="top").train.y) == set(names)


def test_a_class_may_be_named_for_a_train():
    for name in ("airport/2019", "train_station/2019", "train_station/2020", "test_track/2019"):
        save_image(f"p/{name}/1.png", NOISE)
    assert set(images.read("p").train.y) == {"airport", "test_track", "train_station"}


def save_deep_colour(file, pixels):
    """A PNG of 16 bits a channel, which Pillow can't write."""

    def chunk(name, content):
        checksum = struct.pack(">I", zlib.crc32(name + content))
        return struct.pack(">I", len(content)) + name + content + checksum

    header = struct.pack(">IIBBBBB", pixels.shape[1], pixels.shape[0], 16, 2, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels))
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
    Path(file).write_bytes(b"\x89PNG\r\n\x1a\n" + chunks)


def test_deep_pixels_keep_every_level():
    levels = 1000 + NOISE.astype(np.uint16)
    save_image("p/a/grey.png", levels[..., 0])
    save_image("p/a/real.tif", levels[..., 0] / np.float32(65535))
    save_image("p/b/plain.png", NOISE)
    save_deep_colour("p/b/colour.png", levels)
    grey = levels[..., :1].repeat(3, axis=2)
    expected = [grey, grey, levels, 257 * NOISE.astype(int)]
    np.testing.assert_allclose(257 * images.read("p").train.x[:], expected, atol=0.05)
    assert (images.read("p", bits=8).train.x[:1] == np.rint(grey / 257)).all()


def test_classes_that_differ_within_one_eight_bit_level_are_learned_and_predicted():
    random = np.random.default_rng(0)
    for name, level in (("dim", 30_000), ("bright", 30_100)):
        for i in range(10):
            save_image(f"deep/{name}/{i}.png", random.integers(level, level + 30, (4, 4), "u2"))
    run = trained("data=images", "data.path=deep", "data.cache=true", "compile=graph", steps=60)
    assert run.summary["metrics"]["val/accuracy"] == 1
    rows = [line.split(",") for line in cli("predict", run.dir, "deep").out.splitlines()[1:]]
    assert [row[1] for row in rows] == ["bright"] * 10 + ["dim"] * 10


def test_a_link_back_up_the_tree_is_not_followed_for_ever():
    root = colour_folders(each=2)
    (root / "red/up").symlink_to(root.absolute())
    assert len(images.list_images(root)) == 4


@pytest.mark.parametrize("suffix", ["jpg", "png", "gif", "bmp", "webp", "tif"])
@pytest.mark.parametrize("kept", [0, 0.01, 0.7])
def test_a_corrupt_image_is_named_before_training(suffix, kept):
    file = colour_folders(each=2) / f"red/broken.{suffix}"
    save_image(file, NOISE)
    file.write_bytes(file.read_bytes()[: int(kept * file.stat().st_size)])
    with pytest.raises(ConfigError, match=rf"red/broken\.{suffix}: .* remove it"):
        images.read("pictures")


def test_all_bad_images_are_named_at_once():
    root = colour_folders(each=2)
    write(root / "green/page.jpg", "<html>404</html>")
    (root / "red/link.png").symlink_to("nowhere")
    message = refusal(*IMAGES)
    assert "green/page.jpg" in message
    assert "red/link.png" in message


@pytest.mark.parametrize("side", [11_000, 100_000])
def test_an_image_past_the_pixel_limit_is_refused_from_its_header(side):
    file = colour_folders(each=2) / "red/00.png"
    content = file.read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    file.write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    assert "00.png: it has more than 120,000,000 pixels" in refusal(*IMAGES)


@pytest.mark.parametrize(
    ("override", "says"),
    [
        ("data.path=absent", "There is no folder"),
        ("data.path=pictures/red", "has no folders of images"),
        ("data.path=.", "only the class pictures"),
        ("data.crop=8", "out of view"),
        ("data.size=[8,8,3]", "[height,width]"),
        ("data.channels=4", "1 or 3"),
        ("loss=mse", "loss=cross_entropy"),
    ],
)
def test_settings_that_cannot_work_are_refused(override, says):
    colour_folders(each=3)
    assert says in refusal(*IMAGES, override)


@pytest.mark.exhaustive
def test_an_augmented_run_is_the_same_resumed_or_held_in_memory():
    colour_folders()
    quick = ("model.hidden=[]", "optimizer=sgd", "compile=graph", "train.batch_size=128")
    whole = trained(*AUGMENTED, *quick, steps=11)  # Three blocks of four steps.
    assert sha(resumed(trained(*AUGMENTED, *quick, steps=5), "train.steps=11")) == sha(whole)
    assert sha(trained(*AUGMENTED, *quick, "data.cache=true", steps=11)) == sha(whole)
    assert sha(trained(*IMAGES, *quick, steps=11)) != sha(whole)


def test_resuming_says_which_folder_changed_and_follows_one_that_moved():
    root = colour_folders()
    run = trained(*IMAGES, "compile=eager", steps=2)
    shutil.copytree(root, "moved")

    def complaint():
        result = cli("resume", run.dir, "train.steps=4")
        assert result.code == 2
        return result.err

    save_image(root / "red/00.png", NOISE[:8, :8])
    assert "the folder red was 20 pictures" in complaint()
    (root / "green/00.png").unlink()
    assert "is now 19 pictures" in complaint()
    colour_folders(classes=["blue"])
    assert "classes was green, red and is now blue, green, red" in complaint()
    write("moved/notes.txt", "This changes nothing.")
    assert resumed(run, "train.steps=4", "data.path=moved").summary["step"] == 4


@pytest.mark.exhaustive
def test_a_process_that_is_still_reading_ahead_ends_cleanly():
    colour_folders(each=300)
    result = process("train", *AUGMENTED, "tracking=none", "train.steps=40")
    assert result.code == 0
    assert not [word for word in ("Traceback", "terminate", "WARNING") if word in result.err]


def test_large_files_which_are_read_on_several_threads_come_back_in_order():
    pixels = np.random.default_rng(0).integers(0, 256, (9, 64, 64, 3), dtype=np.uint8)
    for number, picture in enumerate(pixels):
        save_image(f"p/{number // 5}/{number}.png", picture)
    places = np.array([8, 0, 3, 3, 5])
    assert (images.read("p").train.x[places] == pixels[places]).all()


def test_list_images_takes_a_file_or_a_folder():
    root = colour_folders(each=1)
    write(root / "notes.txt", "")
    assert images.list_images(root) == [root / "green/00.png", root / "red/00.png"]
    assert images.list_images(root / "red/00.png") == [root / "red/00.png"]
    Path("empty").mkdir()
    with pytest.raises(ConfigError, match="no images in empty"):
        images.list_images("empty")
