"""Stateful random operations, made a function of a key."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

from runner.gradients.keyed import keyed
from runner.gradients.random import key_for

N = 2000
GENERATOR = keras.random.SeedGenerator()
SEEDED = tf.random.Generator.from_seed(3)


@tf.function
def traced_noise():
    return tf.random.normal([N])


# Each way to draw, and the distribution that its documentation gives.
DRAWS = {
    "normal": (lambda: tf.random.normal([N], 1, 2), stats.norm(1, 2)),
    "uniform": (lambda: tf.random.uniform([N], 1, 3), stats.uniform(1, 2)),
    "integers": (lambda: tf.random.uniform([N], 2, 9, tf.int64), stats.randint(2, 9)),
    "truncated": (lambda: tf.random.truncated_normal([N]), stats.truncnorm(-2, 2)),
    "categorical": (lambda: tf.random.categorical([[0.0, 0.0]], N)[0], stats.bernoulli(0.5)),
    "shuffle": (lambda: tf.random.shuffle(tf.range(N)), stats.randint(0, N)),
    "dropout": (lambda: tf.nn.dropout(tf.fill([N], 0.75), 0.25), stats.bernoulli(0.75)),
    "keras": (lambda: keras.random.normal([N]), stats.norm()),
    "seed generator": (lambda: keras.random.uniform([N], seed=GENERATOR), stats.uniform()),
    "tf generator": (lambda: SEEDED.normal([N]), stats.norm()),
    "global generator": (lambda: tf.random.get_global_generator().normal([N]), stats.norm()),
    "tf.function": (traced_noise, stats.norm()),
    "gamma": (lambda: tf.random.gamma([N], [3.0, 1.0], 2.0)[:, 0], stats.gamma(3, scale=0.5)),
    "poisson": (lambda: tf.random.poisson([N], [4.0, 1.0])[:, 0], stats.poisson(4)),
}


def compiled(function, mode="graph"):
    def run(seed, step):
        with keyed(key_for(seed, step)):
            return function()

    if mode != "eager":
        run = tf.function(run, autograph=False, jit_compile=mode == "xla")
    return lambda *key: tf.nest.map_structure(np.asarray, run(*map(tf.constant, key)))


@pytest.mark.parametrize("mode", ["eager", "graph", pytest.param("xla", marks=pytest.mark.slow)])
def test_every_draw_is_new_follows_its_distribution_and_repeats_for_a_key(mode):
    # XLA has no Poisson kernel, and takes long to compile the gamma's.
    names = [name for name in DRAWS if mode != "xla" or name not in ("gamma", "poisson")]
    draw = compiled(lambda: {name: [DRAWS[name][0]() for _ in range(2)] for name in names}, mode)
    first, next_step, other_seed, again = draw(0, 0), draw(0, 1), draw(1, 0), draw(0, 0)
    np.testing.assert_equal(again, first)
    draws = [d for each in (first, next_step, other_seed) for pair in each.values() for d in pair]
    assert np.abs(np.corrcoef(draws) - np.eye(len(draws))).max() < 0.11
    for name in names:
        values, distribution = first[name][0], DRAWS[name][1]
        assert abs(values.mean() - distribution.mean()) < 0.1 * distribution.std(), name
        assert values.std() == pytest.approx(distribution.std(), rel=0.1), name
    assert sorted(first["shuffle"][0]) == list(range(N))


def test_draws_that_were_given_one_seed_are_alike_and_new_at_each_step():
    generators = [keras.random.SeedGenerator(seed) for seed in (7, 7, 8)]
    own = [tf.random.Generator.from_seed(seed) for seed in (7, 7, 8)]
    draw = compiled(
        lambda: [
            [tf.random.normal([4], seed=seed) for seed in (7, 7, 8)],
            [keras.random.normal([4], seed=generator) for generator in generators],
            [generator.normal([4]) for generator in own],
        ]
    )
    for (one, twin, other), (later, *_) in zip(draw(0, 0), draw(0, 1), strict=True):
        assert (one == twin).all() and (one != other).all() and (one != later).all()


def test_each_iteration_of_a_loop_draws_anew():
    def both(_):
        return tf.stack([tf.random.normal([]), keras.random.normal([], seed=GENERATOR)])

    draws = compiled(lambda: tf.map_fn(lambda row: tf.map_fn(both, row), tf.zeros((3, 3))))(0, 0)
    assert len(set(draws.ravel())) == 18


def test_outside_the_block_the_operations_are_stateful_again():
    before = keras.random.SeedGenerator.next
    with pytest.raises(ZeroDivisionError), keyed(key_for(0, 0)):
        traced_noise() + 1 / 0
    assert keras.random.SeedGenerator.next is before
    assert (traced_noise() != traced_noise()).numpy().all()
