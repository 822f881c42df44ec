import numpy as np
import pytest
from PIL import Image
from trials import save_image, trained

import runner
from support import cli, write

SIDE, PATCH = 24, 8
OWN = """
import keras

class Net(keras.Model):
    def __init__(self, outputs):
        super().__init__()
        inner = keras.Sequential([keras.layers.Conv2D(3, 3, activation="relu", name="deep")])
        self.body = keras.Sequential([inner], name="body")
        self.head = keras.layers.Dense(outputs, name="head")

    def call(self, x):
        return self.head(keras.ops.mean(self.body(x), axis=(1, 2)))

def build(input_shape, outputs):
    return Net(outputs)
"""


def planted(count, seed):
    """Noise, with a patch anywhere in it whose stripes run across or down. That is the class."""
    random = np.random.default_rng(seed)
    x = random.integers(64, 192, (count, SIDE, SIDE, 1), np.uint8)
    y, inside = np.arange(count) % 2, np.zeros((count, SIDE, SIDE), bool)
    stripes = np.tile([0, 255], (PATCH, PATCH // 2))
    for i, (top, left) in enumerate(random.integers(0, SIDE - PATCH + 1, (count, 2))):
        inside[i, top : top + PATCH, left : left + PATCH] = True
        x[i, inside[i], 0] = (stripes if y[i] else stripes.T).ravel()
    return x, np.array(["across", "down"])[y], inside


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted")
    x, y, _ = planted(400, 0)
    np.savez(folder / "a.npz", x_train=x, y_train=y)
    return ("data=npz", f"data.path={folder}/a.npz", f"output_dir={folder}")


@pytest.fixture(scope="module")
def run(data):
    return trained(*data, "model=resnet", "model.filters=[8]", "train.batch_size=16", steps=100)


def maps(*words):
    result = cli("gradcam", *words, "--output", "maps.npz")
    assert result.code == 0, result.err
    with np.load("maps.npz") as arrays:
        return dict(arrays)


@pytest.mark.slow
def test_most_of_the_weight_is_on_the_patch_that_decides_the_class(run):
    x, y, inside = planted(20, 1)
    np.save("new.npy", x)
    found = maps(run.dir, "new.npy", "--count", 20)
    assert found["classes"].tolist() == y.tolist()
    shares = (found["maps"] * inside).sum(axis=(1, 2)) / found["maps"].sum(axis=(1, 2))
    assert shares.mean() > 0.5  # The patch is a ninth of the picture.


@pytest.mark.parametrize("loss", ["cross_entropy", "binary_cross_entropy"])
def test_a_layer_deep_in_a_frozen_subclassed_model_gives_the_closed_form(data, loss):
    """Under mean pooling and one dense layer, a channel's weight is that layer's (Zhou 2016)."""
    write("net.py", OWN)
    own = ("model=file", "model.path=net.py", "groups.a.match=deep", "groups.a.frozen=true")
    run = trained(*data, *own, f"loss={loss}", "compile=eager", steps=1)
    x = planted(3, 1)[0]
    np.save("new.npy", x)
    kernel, bias, head, _ = runner.load(run).get_weights()
    windows = np.lib.stride_tricks.sliding_window_view(x[..., 0] / 255, (3, 3), axis=(1, 2))
    features = np.maximum(np.einsum("nyxij,ijc->nyxc", windows, kernel[:, :, 0]) + bias, 0)
    weights = head.T if loss == "cross_entropy" else [-head[:, 0], head[:, 0]]
    seen = 0
    for name, own in zip(("across", "down"), weights, strict=True):
        coarse = np.maximum(features @ own, 0).astype(np.float32)
        resized = [Image.fromarray(c).resize((SIDE, SIDE), Image.BILINEAR) for c in coarse]
        expected = [np.asarray(heat) / (np.max(heat) or 1) for heat in resized]
        for layer in ([], ["--layer", "deep"]):
            found = maps(run.dir, "new.npy", "--class", name, *layer)["maps"]
            np.testing.assert_allclose(found, expected, atol=1e-3)
        seen += np.any(expected)
    assert seen


@pytest.mark.slow
def test_by_default_it_draws_held_out_images_of_each_class(run):
    assert maps(run.dir, "--count", 4)["classes"].tolist() == ["across", "down"] * 2
    result = cli("gradcam", run.dir, "--output", "sheets/cam.png")
    assert "16 maps" in result.err
    assert np.asarray(Image.open("sheets/cam.png")).std() > 10


def test_image_files_are_read_as_in_training():
    for i, (pixels, label) in enumerate(zip(*planted(6, 0)[:2], strict=True)):
        save_image(f"pictures/{label}/$_{i}$^.png", pixels[..., 0])
    folder = ("data=images", "data.path=pictures", "data.size=8", "data.val_fraction=0")
    run = trained(*folder, "model=cnn", "precision=mixed_bfloat16", "compile=eager", steps=1)
    found = maps(run.dir, "pictures/down")
    assert found["names"].tolist() == ["$_1$^.png", "$_3$^.png", "$_5$^.png"]
    assert found["maps"].shape == (3, 8, 8)
    assert cli("gradcam", run.dir, "pictures", "--output", "cam.svg").code == 0


@pytest.mark.parametrize(
    ("words", "says"),
    [
        ("--layer stm", "Did you mean stem?"),
        ("--layer head", "returns no feature map"),
        ("--class dwn", "Did you mean down?"),
        ("--count 0", "--count must be"),
        ("absent.npy", "There is no absent.npy"),
        ("--output cam.txt", "--output must be"),
    ],
)
def test_bad_choices_are_refused(run, words, says):
    result = cli("gradcam", run.dir, "--output", "cam.png", *words.split())
    assert (result.code, says in result.err) == (2, True), result.err


@pytest.mark.parametrize(("how", "says"), [("model=mlp", "has none"), ("loss=mse", "a classifier")])
def test_only_a_convolutional_classifier_is_explained(how, says):
    result = cli("gradcam", trained(how, "compile=eager", steps=0).dir, "--output", "cam.png")
    assert (result.code, says in result.err) == (2, True), result.err
