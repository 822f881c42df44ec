import gzip
import unicodedata
from pathlib import Path

import numpy as np
import pytest

from runner.errors import ConfigError
from runner.experiment.data import load
from support import request, write

LINES = [f"Café{'!' * count}: l'été, «chaud»" for count in range(1, 11)]


def loaded(*overrides, task="sequence"):
    return load(request(f"task={task}", "data=text", *overrides).config)


def spelled(data, split):
    tokens = data.spec.encoding["vocabulary"]
    return [[tokens[int(i)] for i in row if i] for row in data.splits[split].x]


def test_every_token_of_a_long_line_is_predicted_once():
    write("a.txt", "abcdefg\n\nab  \n")
    data = loaded("data.path=a.txt", "data.length=3", "data.val_fraction=0")
    assert list(map("".join, spelled(data, "train"))) == ["\nabc", "cdef", "fg\n", "\nab\n"]
    assert data.splits["train"].row.tolist() == [0, 0, 0, 2]


def test_no_line_is_in_both_splits():
    write("a.txt", "\n".join([*LINES, *LINES, *(f"  {line}" for line in LINES)]))
    for data in (loaded("data.path=a.txt", "data.length=200"), loaded("data.length=500")):
        train, val = ({"".join(row).strip() for row in spelled(data, s)} for s in ("train", "val"))
        assert not train & val
        assert len(val) / len(train) == pytest.approx(0.25, abs=0.01)


def test_the_vocabulary_holds_the_commonest_words_of_the_training_lines():
    write("a.txt", "the cat, the dog\nthe cat isn't, isn't once")
    write("b.txt", "the bird bird bird isn't")
    words = ("data.path=a.txt", "data.val_path=b.txt", "data.tokens=words")
    assert loaded(*words).spec.encoding["vocabulary"][3:] == ["the", ",", "cat", "isn't"]
    few = loaded(*words, "data.vocabulary=1")
    assert spelled(few, "val") == [["\n", "the", *["\ufffd"] * 4, "\n"]]


@pytest.mark.parametrize(
    ("content", "keys"),
    [
        ("\r\n".join(LINES).encode("utf-8-sig"), []),
        (unicodedata.normalize("NFD", " \r".join(LINES)).encode(), []),
        ("\n".join(LINES).encode("cp1252"), ["data.encoding=cp1252"]),
        ("\n".join(LINES).encode("utf-16"), ["data.encoding=utf-16"]),
        ("\n".join(LINES).encode("cp1252"), []),
        ("\n".join(LINES).encode("utf-16"), []),
    ],
)
def test_how_a_file_was_saved_changes_nothing(content, keys):
    Path("a.txt").write_bytes("\n".join(LINES).encode() + b"\n")
    Path("b.txt").write_bytes(content)
    plain, other = loaded("data.path=a.txt"), loaded("data.path=b.txt", *keys)
    assert (other.fingerprint, other.spec) == (plain.fingerprint, plain.spec)


def test_files_and_folders_name_the_classes(caplog):
    write("names/Irish.txt", "Byrne\nKelly\nO'Callaghan")
    write("names/Polish/1.txt", "Nowak")
    write("names/Polish/2.txt", "Wójcik")
    data = loaded("data.path=names", "data.val_fraction=0", "data.length=7", task="supervised")
    assert data.spec.classes == ["Irish", "Polish"]
    np.testing.assert_array_equal(data.splits["train"].y, [0, 0, 0, 1, 1])
    assert "".join(spelled(data, "train")[2]) == "\nO'Call"
    assert "1 of 5 lines are longer" in caplog.text


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (b"", "has no text"),
        (b" \n\n", "has no text"),
        (b"same\nsame", "only one distinct line"),
        ("Привет, как дела\nДо свидания".encode("cp1251"), "data.encoding"),
        (gzip.compress(b"one\ntwo\nthree", mtime=0), "text. (Unpack|Save) it"),
        ("a\nb".encode("utf-16-le"), "data.encoding"),
        (None, "no file or folder"),
    ],
)
def test_a_file_that_cannot_be_used_is_refused(content, says):
    if content is not None:
        Path("a.txt").write_bytes(content)
    with pytest.raises(ConfigError, match=says):
        loaded("data.path=a.txt")


def test_a_classifier_reads_long_lines_to_their_end():
    for name in "ab":
        write(f"long/{name}.txt", "\n".join("x" * (200 + i) + name for i in range(60)))
    data = loaded("data.path=long", task="supervised")
    for name, split in data.splits.items():
        assert [row[-1] for row in spelled(data, name)] == ["ab"[y] for y in split.y]
    assert loaded("data.path=long").spec.encoding["length"] == 80

    write("long/c.txt", "x" * 50_000)
    assert loaded("data.path=long", task="supervised").spec.input_shape == (4 * 261,)


def test_folders_named_for_splits_are_not_taken_for_classes():
    for split in ("train", "test_set"):
        write(f"reviews/{split}/good/1.txt", f"fine\nnice {split}")
    with pytest.raises(ConfigError, match=r"data\.val_path"):
        loaded("data.path=reviews", task="supervised")
    data = loaded(
        "data.path=reviews", "data.class_folders=top", "data.val_fraction=0", task="supervised"
    )
    assert data.spec.classes == ["test_set", "train"]
