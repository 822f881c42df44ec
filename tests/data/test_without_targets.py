"""Every source serves a task that predicts nothing."""

import json

import numpy as np
import pytest
from trials import colour_folders, save_image, trained

from runner.experiment.data import load
from support import cli, request, write

PICTURES = np.random.default_rng(0).integers(0, 256, (10, 4, 4, 3), np.uint8)
TABLE = "size,colour,kind\n" + "".join(
    f"{i * 1.5},{'red' if i % 3 else 'blue'},{'ab'[i % 2] if i else ''}\n" for i in range(10)
)
FUNCTION = """
import numpy as np, tensorflow as tf
X = np.arange(60, dtype="float32").reshape(10, 3, 2)
slices = tf.data.Dataset.from_tensor_slices
def read():
    return {}
"""


def loaded(*overrides):
    return load(request("task=vae", *overrides).config)


def save_images(folder, pictures=PICTURES):
    for i, pixels in enumerate(pictures):
        save_image(f"{folder}/{i}.png", pixels)


def scored(*overrides, on):
    run = trained("task=vae", "model.hidden=[]", "compile=eager", *overrides, steps=1)
    result = cli("evaluate", run.dir, f"data.path={on}", "--json")
    assert result.code == 0, result.err
    return json.loads(result.out)


def test_a_flat_folder_of_images():
    save_images("all")
    data = loaded("data=images", "data.path=all")
    for split in data.splits.values():
        np.testing.assert_array_equal(split.x[:], PICTURES[split.row])
    assert {name: len(split) for name, split in data.splits.items()} == {"train": 8, "val": 2}

    save_images("parts/train", PICTURES[:7])
    save_images("parts/val", PICTURES[7:])
    np.testing.assert_array_equal(
        loaded("data=images", "data.path=parts").splits["val"].x[:], PICTURES[7:]
    )
    save_images("new", PICTURES[7:])
    scores = [scored("data=images", "data.path=parts", on=on) for on in ("parts", "new")]
    assert scores[1]["test/loss"] == pytest.approx(scores[0]["val/loss"])


def test_images_in_classes_are_split_as_for_a_classifier():
    words = ("data=images", f"data.path={colour_folders(each=5)}")
    ours, theirs = (d.splits["val"] for d in (loaded(*words), load(request(*words).config)))
    assert (ours.row.tolist(), ours.y) == (theirs.row.tolist(), {})


@pytest.mark.parametrize(
    ("keys", "columns"),
    [([], ["colour", "kind", "size"]), (["data.target=kind"], ["colour", "size"])],
)
def test_a_table_keeps_every_row_and_leaves_out_a_given_target(keys, columns):
    write("a.csv", TABLE)
    data = loaded("data=csv", "data.path=a.csv", *keys)
    assert [column["name"] for column in data.spec.encoding["columns"]] == columns
    assert sum(map(len, data.splits.values())) == 10


def test_another_table_is_scored_as_a_test_file_is():
    write("a.csv", TABLE)
    write("b.csv", "colour,size\nred,100\nblue,2\n")
    words = ("data=csv", "data.path=a.csv", "data.target=kind", "data.test_path=b.csv")
    assert scored(*words, on="b.csv").items() <= scored(*words, on="a.csv").items()


def test_other_arrays_are_scored_with_or_without_targets():
    np.savez("a.npz", x_train=PICTURES[:7], x_val=PICTURES[7:])
    np.savez("b.npz", x_train=PICTURES[7:], y_train=[1, 2, 3])
    scores = [scored("data=npz", "data.path=a.npz", on=on) for on in ("a.npz", "b.npz")]
    assert scores[1]["test/loss"] == pytest.approx(scores[0]["val/loss"])


@pytest.mark.parametrize(
    "result",
    ["X", "tf.constant(X)", "{'train': X}", "(X, None)", "slices(X)", "slices(X).batch(4)"],
)
def test_a_function_may_return_the_inputs_alone(result):
    write("mine.py", FUNCTION.format(result))
    write("conf/data/mine.yaml", "_target_: mine.read\n")
    run = trained("task=vae", "data=mine", "data.val_fraction=0", "compile=eager", steps=0)
    x = load(run.config).splits["train"].x
    np.testing.assert_array_equal(x, np.arange(60).reshape(10, 3, 2))
