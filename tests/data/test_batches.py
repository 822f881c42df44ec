from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from runner import Batches, ConfigError, RunnerError
from runner.data.dataset import Augmentation, Split
from runner.data.lazy import LazyArray
from runner.data.order import Order
from runner.feeds.augment import augmented

PICTURES = np.random.default_rng(0).integers(1, 256, (400, 6, 5, 3), dtype=np.uint8)
KEY = tf.constant([1, 2], tf.int64)


def on_disk(read=PICTURES.__getitem__):
    x = LazyArray(read, np.arange(400), PICTURES.shape[1:], PICTURES.dtype)
    return Split.of(x, np.arange(400))


def batch_at(batches, step, seed=0):
    inputs, until = batches.collect(step, seed)
    assert until > step
    return batches.at(inputs, tf.constant(step, tf.int64))


@given(st.integers(1, 50), st.integers(1, 20), st.integers(0, 3))
def test_each_epoch_has_every_example_exactly_once(examples, size, epoch):
    order = Order(examples, size)
    indices, real = order.batches(7, epoch * order.steps_per_epoch, order.steps_per_epoch)
    assert sorted(indices[real]) == list(range(examples))


@given(st.integers(0, 29))
def test_starting_mid_epoch_skips_and_repeats_nothing(start):
    whole, rest = Order(23, 4).batches(1, 0, 30), Order(23, 4).batches(1, start, 30 - start)
    assert (whole[0][start:] == rest[0]).all()
    assert (whole[1][start:] == rest[1]).all()


def test_order_changes_with_the_epoch_and_the_seed():
    orders = [Order(50, 50).batches(seed, epoch, 1)[0] for seed in (0, 1) for epoch in (0, 1)]
    assert len({order.tobytes() for order in orders}) == 4


def test_a_split_too_large_for_the_device_goes_there_in_parts_with_the_same_batches(monkeypatch):
    split = Split.of(PICTURES, np.arange(400))
    held = Batches(split, 30)
    monkeypatch.setattr("runner.feeds.batches.DEVICE_BYTES", PICTURES.nbytes)
    monkeypatch.setattr("runner.feeds.batches._STREAMED_BYTES", PICTURES.nbytes // 4)
    parted = Batches(split, 30)
    for step in range(16):
        assert len(parted.collect(step, 0)[0][0].weight) <= 100
        tf.nest.map_structure(
            np.testing.assert_array_equal, batch_at(parted, step), batch_at(held, step)
        )


def test_a_streamed_split_gives_the_batches_of_one_in_memory_in_any_order_of_asking():
    streamed, held = Batches(on_disk(), 150), Batches(Split.of(PICTURES, np.arange(400)), 150)
    for seed, step in [*((0, s) for s in range(10)), (0, 1), (0, 500), (3, 501), (3, 504)]:
        ours, theirs = batch_at(streamed, step, seed), batch_at(held, step, seed)
        tf.nest.map_structure(np.testing.assert_array_equal, ours, theirs)
        assert (ours.data[0].numpy() == PICTURES[ours.row]).all()


def test_a_stream_reads_only_a_little_ahead():
    reads = []
    batches = Batches(on_disk(lambda rows: reads.append(rows) or PICTURES[rows]), 512)
    for step in range(3):
        batch_at(batches, step)
    assert 3 <= len(reads) <= 5


def test_a_picture_that_goes_missing_mid_run_is_named():
    gone = []

    def read(rows):
        if gone:
            raise ConfigError("Can't read the picture 7.png.")
        return PICTURES[rows]

    batches = Batches(on_disk(read), 512)
    batch_at(batches, 0)
    gone.append(True)
    with pytest.raises(RunnerError, match=r"changed while .* 7\.png") as caught:
        for step in range(1, 6):
            batch_at(batches, step)
    assert caught.value.exit_code == 1


def test_flip_mirrors_about_half_left_to_right():
    result = augmented(PICTURES, Augmentation(flip=True), KEY).numpy()
    same, mirrored = ((result == p).all(axis=(1, 2, 3)) for p in (PICTURES, PICTURES[:, :, ::-1]))
    assert (same ^ mirrored).all()
    assert 0.4 < mirrored.mean() < 0.6


def test_crop_cuts_every_window_of_the_padded_picture():
    result = augmented(PICTURES, Augmentation(crop=1), KEY).numpy()
    padded = np.pad(PICTURES, [(0, 0), (1, 1), (1, 1), (0, 0)], "edge")
    windows = [padded[:, top : top + 6, left : left + 5] for top in range(3) for left in range(3)]
    matches = np.array([(result == window).all(axis=(1, 2, 3)) for window in windows])
    assert (matches.sum(axis=0) == 1).all()
    assert matches.sum(axis=1).min() > 25


@pytest.mark.parametrize("decibels", [0, 20])
def test_noise_has_the_given_ratio_for_dark_and_bright_pictures_alike(decibels):
    for pictures in (PICTURES / 1, PICTURES / 10):
        noise = augmented(pictures, Augmentation(noise_snr=decibels), KEY).numpy() - pictures
        ratio = 10 * np.log10(np.mean(pictures**2) / np.mean(noise**2))
        assert ratio == pytest.approx(decibels, abs=0.15)


def test_augmentation_is_new_at_each_step_and_repeats_for_the_same_one():
    split = replace(Split.of(PICTURES[:1], np.zeros(1)), augmentation=Augmentation(noise_snr=0))
    draws = [batch_at(Batches(split, 1), *at).data[0] for at in [(0, 0), (1, 0), (0, 1), (1, 0)]]
    assert len({draw.numpy().tobytes() for draw in draws}) == 3
    np.testing.assert_array_equal(draws[1], draws[3])
