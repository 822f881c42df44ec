import numpy as np
import pytest
import tensorflow as tf
from keras.optimizers import schedules as keras_schedules

from bench import Bench, assert_all_close
from runner.gradients.random import key_for
from support import choices

STEPS = np.arange(0, 131)


def schedule(*overrides):
    return Bench([[0]], "train.steps=100", *overrides).updater.schedule


def factors(*overrides, steps=STEPS):
    curve = schedule(*overrides)
    return np.array([float(curve(tf.constant(step), key_for(0, step))) for step in steps])


def restarts(first, **options):
    return keras_schedules.CosineDecayRestarts(1.0, first, **options)


PEERS = {
    "constant": lambda step: 1.0,
    "cosine schedule.final=0.1": keras_schedules.CosineDecay(1.0, 100, 0.1),
    "exponential": keras_schedules.ExponentialDecay(1.0, 100, 0.1),
    "exponential schedule.steps=30 schedule.staircase=true": keras_schedules.ExponentialDecay(
        1.0, 30, 0.1, True
    ),
    "inverse_time": keras_schedules.InverseTimeDecay(1.0, 100, 9.0),
    "inverse_time schedule.steps=30 schedule.staircase=true": keras_schedules.InverseTimeDecay(
        1.0, 30, 9.0, True
    ),
    "polynomial schedule.power=2 schedule.final=0.2": keras_schedules.PolynomialDecay(
        1.0, 100, 0.2, 2.0
    ),
    "polynomial schedule.steps=32 schedule.cycle=true": keras_schedules.PolynomialDecay(
        1.0, 32, 0.0, cycle=True
    ),
    # Keras changes the value after its boundary's step, and we do at it.
    "piecewise": keras_schedules.PiecewiseConstantDecay([49, 74], [1.0, 0.1, 0.01]),
    "cosine_restarts schedule.shrink=0.5 schedule.final=0.1": restarts(
        100 / 7, m_mul=0.5, alpha=0.1
    ),
    "cosine_restarts schedule.stretch=1 schedule.steps=96": restarts(32, t_mul=1.0),
    "linear_cosine schedule.periods=2 schedule.alpha=0.1": lambda step: (
        tf.compat.v1.train.linear_cosine_decay(1.0, step, 100, 2.0, 0.1)()
    ),
}


@pytest.mark.parametrize("setting", PEERS)
def test_matches_the_schedule_of_keras_or_tensorflow(setting):
    steps = [step for step in STEPS[::2] if step != 100]  # There Keras's rounding picks a cycle.
    expected = [float(PEERS[setting](step)) for step in steps]
    np.testing.assert_allclose(
        factors(*f"schedule={setting}".split(), steps=steps), expected, atol=2e-6
    )


@pytest.mark.parametrize("kind", sorted(set(choices("schedule")) - {"noisy_linear_cosine"}))
def test_warm_up_starts_at_one_over_its_length(kind):
    top = factors(f"schedule={kind}", steps=[0])
    assert_all_close(
        [factors(f"schedule={kind}", "schedule.warmup=4", steps=range(5))],
        [top * [0.25, 0.5, 0.75, 1, 1]],
    )


def test_a_decay_spans_the_steps_after_warm_up():
    assert_all_close(
        factors("schedule=cosine", "schedule.warmup=20", steps=[20, 60, 100]), [1, 0.5, 0]
    )


@pytest.mark.slow
def test_noisy_linear_cosine_has_the_stated_noise_and_is_never_negative():
    steps = np.arange(300)
    span = ["schedule.steps=1000", "schedule.variance=0.01"]
    noisy = factors("schedule=noisy_linear_cosine", *span, steps=steps)
    wave = (1 + np.cos(np.pi * steps / 1000)) / 2
    z = ((noisy - 0.001) / wave - (1 - steps / 1000)) / np.sqrt(0.01 / (1 + steps) ** 0.55)
    assert abs(z.mean()) < 0.2
    assert 0.85 < z.std() < 1.15
    assert factors("schedule=noisy_linear_cosine", "schedule.variance=100").min() == 0


def test_plateau_cuts_the_rate_after_its_patience_down_to_the_floor():
    curve, seen = schedule("schedule=plateau", "schedule.patience=2", "schedule.final=0.2"), []
    for step, score in enumerate([1, 1, 2, 2, np.nan, 1, 1, 1, 1]):
        curve.observe(step, score)
        seen.append(float(curve(tf.constant(step), key_for(0, 0))))
    assert_all_close(seen, [1, 1, 1, 1, 0.5, 0.5, 0.25, 0.25, 0.2])


def test_the_schedule_follows_the_step_even_past_a_skip():
    bench = Bench([[0]], "schedule.warmup=4")
    assert_all_close([bench.push([grad])[0] for grad in (1, np.nan, 1)], [[0.25], [0], [0.75]])
