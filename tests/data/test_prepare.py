import json
from dataclasses import asdict, replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.preprocessing import StandardScaler

from runner.data import digits, lazy
from runner.data.dataset import Augmentation, Source, Spec, Split
from runner.data.measures import standardizing
from runner.data.order import Order
from runner.data.prepare import hold_out, prepare
from runner.errors import ConfigError

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(5, 3, (60, 3)).astype(np.float32)


def prepared(x=X, y=None, predicts=None, **options):
    y = np.arange(len(X)) % 3 if y is None else y
    return prepare(Source(Split.of(x, y)), predicts, **options)


def test_no_example_crosses_into_validation_as_epochs_are_reshuffled():
    train, val = prepared().splits.values()
    for seed in range(3):
        seen = set(train.row[Order(len(train), 7).batches(seed, 0, 50)[0]].ravel())
        assert seen == set(range(60)) - set(val.row)
    assert (val.x == X[val.row]).all()


@given(st.lists(st.integers(1, 40), min_size=1, max_size=8), st.floats(0.1, 0.9))
def test_each_class_is_split_in_proportion_and_keeps_a_training_example(counts, fraction):
    strata = np.repeat(np.arange(len(counts) + 1), [*counts, 30])
    held = hold_out(strata, fraction, 0)
    for label, count in enumerate(counts):
        assert abs(held[strata == label].sum() - fraction * count) <= 1
        assert not held[strata == label].all()


def test_the_split_follows_its_own_seed():
    rows = [prepared(split_seed=seed).splits["val"].row.tolist() for seed in (0, 0, 1)]
    assert rows[0] == rows[1] != rows[2]


@pytest.mark.parametrize("form", [lambda x: x, lambda x: {"a": x[:, 0], "b": x[:, 1:]}])
def test_copies_stay_on_one_side(form):
    x, y = form(X.repeat(3, 0)), (np.arange(60) % 2).repeat(3)
    data = prepared(x, y)
    train, val = data.splits.values()
    assert not {*train.row // 3} & {*val.row // 3} and data.overlap == {}
    assert np.bincount(val.y).tolist() == [18, 18]
    data = prepared(x, y, group_duplicates=False)
    train, val = data.splits.values()
    assert val.row.tolist() == np.flatnonzero(hold_out(y, 0.2, 0)).tolist()
    assert data.overlap == {"val": np.isin(val.row // 3, train.row // 3).mean()}


@pytest.mark.parametrize(
    "x", [RANDOM.integers(0, 10, (900, 2)), np.eye(4)[RANDOM.integers(0, 4, 900)]]
)
def test_copies_that_chance_explains_are_split_at_random(x):
    y = np.arange(900) % 2
    assert prepared(x, y).splits["val"].row.tolist() == np.flatnonzero(hold_out(y, 0.2, 0)).tolist()


def test_one_much_copied_example_does_not_swamp_validation():
    x = np.concatenate([X, np.zeros((60, 3))])
    for seed in range(5):
        assert 11 <= len(prepared(x, x[:, 0], split_seed=seed).splits["val"]) <= 13


def test_the_share_of_given_splits_that_training_has_too_is_measured():
    y = np.arange(60) % 3
    train, val, test = (Split.of(X[rows], y[rows]) for rows in np.s_[:40, 35:55, 40:])
    assert prepare(Source(train, val, test)).overlap == {"val": 5 / 20}


def test_a_feature_that_varies_only_by_rounding_is_constant():
    values = np.where(np.arange(60) % 7, np.float32(0.3), np.nextafter(np.float32(0.3), 1))
    assert standardizing(values[:, None]).scale == [1]


def test_a_split_that_leaves_nothing_to_validate_on_is_refused():
    with pytest.raises(ConfigError, match=r"data\.val_fraction=0 to train without"):
        prepared(val_fraction=0.001)
    assert list(prepared(val_fraction=0).splits) == ["train"]
    with pytest.raises(ConfigError, match="weighs 0"):
        prepare(Source(Split.of(X, X[:, 0], np.eye(60)[0])))


def test_features_and_targets_are_standardised_on_the_training_split_alone():
    data = prepared(y=X[:, 0] * 1000)
    train = data.splits["train"]
    for scaling, values in (
        (data.spec.input_scaling, train.x),
        (data.spec.target_scaling, train.y),
    ):
        expected = StandardScaler().fit(values.astype(np.float64))
        np.testing.assert_allclose([scaling.mean, scaling.scale], [expected.mean_, expected.scale_])
    raw = prepared(y=X[:, 0], normalize=False).spec
    assert raw.input_scaling is raw.target_scaling is None


def test_standardising_in_pieces_is_exact_far_from_zero_and_leaves_a_constant_alone(monkeypatch):
    monkeypatch.setattr(lazy, "_PIECE_VALUES", 14)
    values = np.stack([1e9 + X[:, 0].astype(np.float64), np.full(60, 0.1)], axis=1)
    scaling = standardizing(values)
    assert scaling.scale == [pytest.approx(values[:, 0].std(), rel=1e-6), 1]
    assert scaling.mean == [pytest.approx(values[:, 0].mean(), abs=1e-5), 0.1]


@pytest.mark.parametrize(
    "images",
    [
        np.linspace(0, 255, 60 * 12).astype(np.uint8).reshape(60, 3, 4),
        np.linspace(0, 255, 60 * 12).reshape(60, 2, 2, 3) % 15 // 1,
        np.arange(60 * 12).reshape(60, 3, 4, 1).astype(np.uint8) % 2,
    ],
)
def test_images_are_scaled_to_the_unit_range(images):
    scaling = prepared(images).spec.input_scaling
    scaled = (images - scaling.mean) / scaling.scale
    assert (scaled.min(), scaled.max()) == (0, 1)


def test_digits_are_ten_classes_of_images_whose_white_is_16():
    data = prepare(digits.read())
    assert (data.spec.input_shape, data.spec.classes) == ((8, 8, 1), list(range(10)))
    assert data.spec.input_scaling.scale == [data.splits["train"].x.max()]
    assert sum(map(len, data.splits.values())) == 1797
    at_random = prepare(digits.read(), group_duplicates=False)
    assert data.splits["val"].row.tolist() == at_random.splits["val"].row.tolist()


@pytest.mark.parametrize(
    ("y", "classes"),
    [
        (np.arange(60) % 20, list(range(20))),
        (np.arange(60) % 21, None),
        (np.arange(60) % 2 * 10.0 - 3, [-3, 7]),
        (np.arange(60) % 2 + 0.5, None),
        ((np.arange(60) % 2)[:, None], [0, 1]),
        (np.arange(60) % 2 == 0, [False, True]),
        (np.array(["b", "é"] * 30), ["b", "é"]),
        (np.array([b"10", b"9"] * 30), ["10", "9"]),
        (np.eye(3)[np.arange(60) % 3], [0, 1, 2]),
        (X, None),
    ],
)
def test_text_one_hot_rows_and_a_few_whole_numbers_are_classes(y, classes):
    spec = prepared(y=y).spec
    assert (spec.classes, spec.predicts) == (classes, "classes" if classes else "numbers")


def test_labels_become_positions_among_the_sorted_classes():
    y = np.array(["pear", "apple", "fig"] * 20)
    data = prepared(y=y)
    for split in data.splits.values():
        assert (np.array(data.spec.classes)[split.y] == y[split.row]).all()
    assert data.spec.class_counts == [16, 16, 16]


def test_each_of_several_targets_is_described_alone_and_the_description_survives_json():
    x, y = {"a": X, "b": X[:, 0]}, {"size": X[:, :2], "kind": np.array(["p", "q", "q"] * 20)}
    data = prepared(x, y)
    assert {k: v.shape for k, v in data.spec.inputs.items()} == {"a": (3,), "b": (1,)}
    heads = {name: (head.predicts, head.outputs) for name, head in data.spec.heads.items()}
    assert heads == {"size": ("numbers", 2), "kind": ("classes", 2)}
    assert np.bincount(data.splits["val"].y["kind"]).tolist() == [4, 8]
    assert Spec.from_json(json.loads(json.dumps(asdict(data.spec)))) == data.spec


@pytest.mark.parametrize("key", ["classes", "encoding", "vocabulary", "inputs", "heads"])
def test_a_stored_description_that_has_lost_a_key_does_not_get_its_default(key):
    saved = asdict(prepared().spec)
    del saved[key]
    with pytest.raises(KeyError, match=key):
        Spec.from_json(saved)


def test_validation_images_are_never_augmented():
    split = replace(Split.of(X, X[:, 0]), augmentation=Augmentation(flip=True))
    train, val = prepare(Source(split)).splits.values()
    assert (train.augmentation, val.augmentation) == (split.augmentation, None)


def test_ids_too_large_for_float32_are_not_rounded():
    ids = 2**40 + np.arange(60)
    assert (prepared(ids, val_fraction=0).splits["train"].x[:, 0] == ids).all()


def test_the_fingerprint_changes_only_for_the_array_that_did():
    other = X.copy()
    other[59, 2] += 1e-3
    before, after = prepared().fingerprint, prepared(other).fingerprint
    assert [part for part in before if before[part] != after[part]] == ["x_train"]
    assert prepared(np.asfortranarray(X, ">f8")).fingerprint == before
