"""The readers of `.npz` and IDX files."""

import contextlib
import gzip
import io
import struct
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from trials import refusal, trained

from runner.data import fashion_mnist, npz
from runner.data.prepare import prepare
from runner.errors import ConfigError
from support import cli, write

NPZ = ("data=npz", "data.path=a.npz")
X = np.random.default_rng(0).normal(size=(30, 4))
Y = np.arange(30) % 3
PIXELS = np.arange(6 * 4 * 5, dtype=np.uint8).reshape(6, 4, 5)


def with_value(array, value):
    changed = array.astype(np.float64)
    changed[17] = value
    return changed


def write_idx(name="{}-{}-idx{}-ubyte.gz", pack=gzip.compress):
    for split in ("train", "t10k"):
        for part, array in (("images", PIXELS), ("labels", Y[:6].astype(np.uint8))):
            header = struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape)
            Path(name.format(split, part, array.ndim)).write_bytes(pack(header + array.tobytes()))


@pytest.mark.parametrize(
    ("arrays", "says"),
    [
        ({"y_train": Y[:29]}, "x_train has 30 examples but y_train has 29"),
        ({"w_train": np.ones(3)}, "w_train has 3"),
        ({"x_train": with_value(X, np.nan)}, "x_train has NaN in row 17"),
        ({"y_train": with_value(Y, np.nan)}, "y_train has NaN in row 17"),
        ({"x_val": with_value(X, -np.inf), "y_val": Y}, "x_val has an infinite value"),
        ({"x_train": with_value(X, 1e39)}, "too large for float32"),
        ({"w_train": -np.ones(30)}, "one weight of 0 or more"),
        ({"x_train": X.astype(str)}, "x_train holds text"),
        ({"x_train": X.astype(complex)}, "complex128"),
        ({"y_train": Y.astype(object)}, "need pickle"),
        ({"x_train": X[:0], "y_train": Y[:0]}, "x_train is empty"),
        ({"x_train": X[:, :0]}, "nothing to learn from"),
        ({"x_train": np.float32(1)}, "single value"),
        ({"y_train": np.float32(1)}, "y_train has 1"),
        ({"x_test": X}, "lacks y_test"),
        ({"x_val": X[:, :3], "y_val": Y}, "Each row of x_val has shape (3,)"),
        ({"x_val": X, "y_val": Y + 1}, "y_val has classes that y_train lacks: 3"),
        ({"x_val": X, "y_val": Y.astype(str)}, "y_val has classes that y_train lacks: '0'"),
        ({"y_train": Y * 0}, "two classes or more"),
    ],
)
def test_bad_arrays_are_refused_with_their_name(arrays, says):
    np.savez("a.npz", **{"x_train": X, "y_train": Y} | arrays)
    assert says in refusal(*NPZ)


@pytest.mark.parametrize(
    ("y", "loss", "says"),
    [
        (Y.astype(str), "mse", "Use loss=cross_entropy"),
        (X[:, 0], "cross_entropy", "use loss=mse"),
        (Y, "binary_cross_entropy", "there are 3"),
        (X, "binary_cross_entropy", "from 0 to 1"),
        (X[:, 0], "cosine", "compares vectors"),
        (Y, "[mse,cross_entropy]", "different kinds of target"),
    ],
)
def test_targets_that_do_not_suit_the_loss_are_refused(y, loss, says):
    np.savez("a.npz", x_train=X, y_train=y)
    assert says in refusal(*NPZ, f"loss={loss}")


def test_a_file_that_is_missing_or_is_something_else_is_refused():
    assert "There is no file" in refusal(*NPZ)
    write("a.npz", "x,y\n1,2\n")
    assert "not an .npz archive" in refusal(*NPZ)
    np.savez("a.npz", X, Y)
    assert "no x_train, only: arr_0, arr_1" in refusal(*NPZ)
    assert "Add data.path=" in refusal("data=npz")


def test_an_archive_larger_than_memory_is_refused_unread(monkeypatch):
    np.savez_compressed("a.npz", x_train=np.zeros((10**5, 4)), y_train=np.zeros(10**5))
    monkeypatch.setattr("runner.machine.memory", lambda: 10**6)
    assert "more memory than is free" in refusal(*NPZ)


def test_a_header_that_claims_a_vast_array_is_refused():
    header = io.BytesIO()
    claim = {"descr": "<f8", "fortran_order": False, "shape": (10**15,)}
    np.lib.format.write_array_header_1_0(header, claim)
    with zipfile.ZipFile("a.npz", "w") as archive:
        archive.writestr("x_train.npy", header.getvalue())
    assert "Can't read" in refusal(*NPZ)


@settings(max_examples=200, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.floats(0, 1, exclude_max=True), st.integers(1, 255), st.booleans())
def test_a_damaged_archive_is_refused_or_read_rightly(where, bits, compressed):
    (np.savez_compressed if compressed else np.savez)("a.npz", x_train=X[:3], y_train=Y[:3])
    content = bytearray(Path("a.npz").read_bytes())
    content[int(where * len(content))] ^= bits
    Path("a.npz").write_bytes(content)
    with contextlib.suppress(ConfigError):
        assert (npz.read("a.npz").train.x == X[:3]).all()


def test_given_splits_are_kept_and_a_misspelt_array_is_named(caplog):
    np.savez("a.npz", x_train=X, y_train=Y, x_val=X[:4], y_val=Y[:4], x_tset=X)
    splits = prepare(npz.read("a.npz")).splits
    assert {name: len(split) for name, split in splits.items()} == {"train": 30, "val": 4}
    assert "x_tset" in caplog.text


def test_resuming_names_the_array_that_changed():
    np.savez("a.npz", x_train=X, y_train=Y)
    run = trained(*NPZ, "compile=eager", steps=0)
    np.savez("a.npz", x_train=X, y_train=Y[::-1])
    result = cli("resume", run.dir, "train.steps=4")
    assert result.code == 2
    assert "y_train was 30 examples" in result.err


@pytest.mark.parametrize(
    ("name", "pack"),
    [
        ("{}-{}-idx{}-ubyte.gz", gzip.compress),
        ("{}-{}-idx{}-ubyte.gz", bytes),
        ("{}-{}.idx{}-ubyte", bytes),
    ],
)
def test_idx_files_are_read_zipped_or_not(name, pack):
    write_idx(name, pack)
    source = fashion_mnist.read(".")
    assert (source.train.x[..., 0] == PIXELS).all()
    assert (source.test.y == Y[:6]).all()


@pytest.mark.parametrize(
    "pack",
    [
        lambda content: gzip.compress(content)[:-9],
        lambda content: content[:-1],
        lambda content: content + b"\0",
        lambda content: content[:4] + b"\xff" * 4 + content[8:],
        lambda content: b"<html>Not found</html>",
        lambda content: b"",
    ],
)
def test_a_damaged_idx_file_is_named(pack):
    write_idx(pack=pack)
    message = refusal("data=fashion_mnist", "data.path=.")
    assert "train-images-idx3-ubyte.gz is not a whole IDX file" in message


def test_a_folder_without_idx_files_is_refused():
    assert "There is no" in refusal("data=fashion_mnist", "data.path=.")


def test_debians_fashion_mnist_has_the_published_counts():
    if not fashion_mnist.DEBIAN.is_dir():
        pytest.skip("needs Debian's dataset-fashion-mnist")
    source = fashion_mnist.read()
    assert source.train.x.shape == (60_000, 28, 28, 1)
    assert np.bincount(source.test.y).tolist() == [1000] * 10
