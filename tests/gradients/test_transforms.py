import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

from bench import Bench, assert_all_close, clipped
from runner.gradients import random


def test_transforms_run_in_the_order_listed_and_then_the_clip():
    factor = "transforms.multiply.factor=10"
    assert_all_close(clipped([[0.5, 3]], "transforms=[value,multiply]", factor), [[5, 10]])
    assert_all_close(clipped([[0.5, 3]], "transforms=[multiply,value]", factor), [[1, 1]])
    assert_all_close(
        clipped([[3], [4]], "transforms=[multiply]", factor, "clip=global_norm"), [[0.6], [0.8]]
    )


def test_one_kind_can_appear_twice_with_different_patterns():
    first = ["transforms.first=norm", "transforms.first.match=a", "transforms.first.threshold=2"]
    second = ["transforms.second=norm", "transforms.second.match=b"]
    assert_all_close(clipped([[9], [9], [9]], *first, *second), [[2], [1], [9]])


def test_only_clips_count_towards_the_clip_rate():
    for kind, count in (("multiply", 0), ("value", 1)):
        bench = Bench([[0]], f"transforms=[{kind}]", *["transforms.multiply.factor=0.5"][count:])
        bench.push([2])
        assert (
            bench.row["grad/clipped"],
            bench.row["grad/norm"],
            bench.row["grad/norm_clipped"],
        ) == (count, 2, 1)


@pytest.mark.parametrize(
    ("kind", "moved", "skipped"), [("skip_above", 0, 1), ("zero_above", 0.9, 0)]
)
def test_momentum_still_moves_after_zero_above_but_not_after_skip_above(kind, moved, skipped):
    bench = Bench(
        [[0]], "optimizer.momentum=0.9", f"transforms=[{kind}]", f"transforms.{kind}.threshold=5"
    )
    assert_all_close(bench.push([1]), [[1]])
    assert_all_close(bench.push([6]), [[moved]])
    assert bench.row["grad/skipped"] == skipped


def test_noise_is_normal_anneals_and_differs_by_step_and_variable():
    zeros = [np.zeros(5000), np.zeros(5000)]
    bench = Bench(
        zeros, "transforms=[noise]", "transforms.noise.stddev=0.5", "transforms.noise.anneal=2"
    )
    draws = [draw * (1 + step) for step in range(2) for draw in bench.push(*zeros)]
    assert all(stats.kstest(draw, stats.norm(0, 0.5).cdf).pvalue > 0.001 for draw in draws)
    assert np.abs(np.corrcoef(draws) - np.eye(4)).max() < 0.06


def test_keys_differ_for_every_seed_step_and_label():
    keys = [
        tuple(random.layer_seed(random.fold(random.key_for(seed, step), role, call), layer).numpy())
        for seed in range(3)
        for step in tf.range(5, dtype=tf.int64)
        for role in ("actor", "critic")
        for call in range(3)
        for layer in range(2)
    ]
    assert len(set(keys)) == len(keys)
