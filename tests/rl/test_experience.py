"""Collecting, storing and restoring experience."""

import gymnasium as gym
import keras
import numpy as np
import pytest
import tensorflow as tf

from runner import ConfigError
from runner.nn.graph import as_graph
from runner.own_code import import_file
from runner.rl.collector import Collector, Rollout, evaluation_seeds, play
from runner.rl.environment import EnvFactory
from runner.rl.inference import Inference
from runner.rl.observations import ObservationScaler
from runner.rl.replay import Replay

CLASSIC = ["CartPole-v1", "Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0", "Pendulum-v1"]


def roll(collector, steps, seed):
    rng = np.random.default_rng(seed)
    return collector.rollout(
        lambda raw: collector._factory.actions.random(len(raw), rng), steps, rng
    )


def test_a_rollout_is_what_gymnasiums_vector_environment_gives(monkeypatch):
    seeds, reset = {}, gym.wrappers.TimeLimit.reset

    def noting(env, *, seed):
        seeds.setdefault(env, []).append(seed)
        return reset(env, seed=seed)

    monkeypatch.setattr(gym.wrappers.TimeLimit, "reset", noting)
    collector = Collector(EnvFactory("CartPole-v1", 15), 3)
    ours = roll(collector, 90, 0)
    monkeypatch.undo()

    def seeded_alike(own):
        env = gym.make("CartPole-v1", 15)
        env.reset = lambda **_: reset(env, seed=own.pop(0))
        return lambda: env

    vector = gym.vector.SyncVectorEnv([seeded_alike(own) for own in seeds.values()])
    first = vector.reset()[0]
    steps = [vector.step(actions)[:4] for actions in ours.actions]
    observations, rewards, terminated, truncated = map(np.array, zip(*steps, strict=True))
    assert terminated.any() and (truncated & ~terminated).any()
    np.testing.assert_array_equal(ours.observations, [first, *observations])
    np.testing.assert_array_equal(ours.rewards, rewards)
    np.testing.assert_array_equal(ours.terminated, terminated)
    np.testing.assert_array_equal(ours.valid[1:], ~(terminated | truncated)[:-1])
    assert collector.metrics()["env/steps"] == rewards.sum()


@pytest.mark.parametrize("name", [*CLASSIC, "FrozenLake-v1", "Blackjack-v1"])
@pytest.mark.parametrize("steps", [20, 33], ids=["at an end", "midway"])
def test_a_restored_collector_goes_on_as_the_first_does(name, steps, caplog):
    first, second = (Collector(EnvFactory(name, 20), 2) for _ in range(2))
    roll(first, steps, 0)
    np.savez("state.npz", **first.state())
    with np.load("state.npz", allow_pickle=False) as state:
        second.restore(dict(state))
    np.testing.assert_equal(second.state(), first.state())
    np.testing.assert_equal(roll(second, 30, 1), roll(first, 30, 1))
    assert second.metrics() == first.metrics() and not caplog.text


def test_steps_that_are_not_finite_are_masked(envs, caplog):
    collector = Collector(EnvFactory(f"{envs}glitching"), 1)
    rollouts = [roll(collector, 4, seed) for seed in range(2)]
    assert [list(rollout.weight[:, 0]) for rollout in rollouts] == [[0, 0, 1, 0]] * 2
    assert all(np.isfinite(array).all() for array in rollouts[0])
    assert caplog.text.count("left out of training") == 1


def test_a_missing_weight_is_named(envs):
    with pytest.raises(ConfigError, match="not in a step's info, which has: trust"):
        roll(Collector(EnvFactory(f"{envs}terminating"), 1, "weight"), 1, 0)


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("reset_without_info", r"reset\(\) must return"),
        ("step_with_done", r"step\(\) must return"),
        ("reset_without_seed", r"reset\(\) must take seed"),
        ("step_without_result", r"step\(\) must return"),
        ("two_rewards", r"one number, not \[1, 0\]"),
        ("without_spaces", "observation_space must be"),
        ("narrower_than_declared", r"shape, \(2,\), not \(1,\)"),
    ],
)
def test_an_environment_that_breaks_the_interface_is_refused(envs, name, said):
    with pytest.raises(ConfigError, match=said):
        roll(Collector(EnvFactory(f"{envs}{name}"), 1), 1, 0)


def test_a_call_that_cannot_be_made_is_refused_and_a_bug_keeps_its_traceback(envs, monkeypatch):
    for name in ("of_size", "with_a_bug"):
        spec = gym.envs.registration.EnvSpec(name, getattr(import_file(envs[:-1], ""), name))
        monkeypatch.setitem(gym.registry, name, spec)
    for start in ("", envs):
        with pytest.raises(ConfigError, match=r"required .*argument: 'size'"):
            EnvFactory(f"{start}of_size")()
        with pytest.raises(TypeError, match="size"):
            EnvFactory(f"{start}with_a_bug")()


def test_an_endless_episode_is_cut_and_says_so(envs, caplog):
    returns, _ = play(EnvFactory(f"{envs}endless"), lambda raw: [0], [0])
    assert list(returns) == [10_000] and "Set task.time_limit" in caplog.text


def test_each_evaluation_episode_is_played_once_from_its_own_seed():
    def alone(seed):
        env, steps = gym.make("CartPole-v1"), 1
        env.reset(seed=seed)
        while not env.step(0)[2]:
            steps += 1
        return steps

    val, test = (evaluation_seeds(split, 45, 0) for split in ("val", "test"))
    returns, lengths = play(EnvFactory("CartPole-v1"), lambda raw: [0] * len(raw), val)
    assert list(returns) == list(lengths) == list(map(alone, val))
    assert len({*val, *test, *evaluation_seeds("test", 45, 1)}) == 135


def test_replay_keeps_the_latest_steps_also_in_a_buffer_of_another_size():
    def add(replay, start, count):
        numbers = np.arange(start, start + count + 1.0)[:, None]
        replay.add(Rollout(numbers, *[numbers[:-1]] * 5, weight=numbers[:-1] % 4))

    def held(replay):
        sample = replay.sample((200,), np.random.default_rng(0))
        np.testing.assert_array_equal(sample.next_observations, sample.observations + 1)
        return set(sample.observations)

    replay, smaller, larger = Replay(5), Replay(2), Replay(9)
    add(replay, 0, 9)
    add(replay, 9, 2)
    assert held(replay) == {5, 6, 7, 9, 10}
    for other in (smaller, larger):
        other.restore(replay.state())
        add(other, 11, 1)
    assert (held(smaller), held(larger)) == ({10, 11}, {5, 6, 7, 9, 10, 11})


def test_running_statistics_are_those_of_all_valid_observations():
    rng, observations = np.random.default_rng(0), ObservationScaler((3,), False, True)
    raw = np.float32(rng.normal([0, 50, -3], [1, 10, 0.01], (30, 2, 3)))
    valid = rng.random((30, 2)) < 0.8
    for part in (slice(0, 1), slice(1, 22), slice(22, 30)):
        observations.observe(raw[part], valid[part])
    observations.adopt()
    seen, x = np.float64(raw[valid]), np.float32([*raw[:, 0], [99, 0, 0]])
    expected = ((x - seen.mean(0)) / seen.std(0)).clip(-10, 10)
    for found in (observations.on_host()(x), observations(keras.ops.convert_to_tensor(x))):
        np.testing.assert_allclose(found, expected, atol=1e-3)


def twice(layer):
    return lambda x: layer(layer(x))


@pytest.mark.parametrize(
    ("middle", "in_numpy"),
    [
        (lambda: keras.layers.Dense(4, "tanh", use_bias=False), True),
        (lambda: keras.layers.Dropout(0.5), True),
        (lambda: keras.layers.Activation("relu"), True),
        (lambda: keras.layers.Dense(4, "gelu"), False),
        (lambda: keras.layers.LayerNormalization(), False),
        (lambda: lambda x: 2 * x, False),
        (lambda: lambda x: keras.layers.Add()([x, keras.layers.Dense(4)(x)]), False),
        (lambda: twice(keras.layers.Dense(4)), False),
    ],
)
def test_acting_agrees_with_keras_and_follows_the_weights(middle, in_numpy):
    inputs, outer = keras.Input((4,)), keras.Input((4,))
    core = keras.Model(inputs, keras.layers.Dense(2)(middle()(keras.layers.Flatten()(inputs))))
    network = keras.Model(outer, keras.layers.Reshape((2,))(core(outer)))
    inference, rng = Inference(network, lambda function: function), np.random.default_rng(0)
    network.set_weights([rng.normal(size=weight.shape) for weight in network.weights])
    x = np.float32(rng.normal(size=(5, 4)))
    assert inference.in_numpy == in_numpy
    np.testing.assert_allclose(inference.now(rng)(x), expected := network(x), atol=1e-5)
    copy = inference.now(rng, copy=True)
    for weight in network.weights:
        weight.value.assign_add(tf.ones(weight.shape))
    np.testing.assert_allclose(copy(x), expected, atol=1e-5)


def test_a_noisy_network_acts_anew_at_each_call_and_repeats_for_a_seed():
    noise = keras.layers.Lambda(lambda x: x + tf.random.normal(tf.shape(x)), output_shape=(1,))
    inputs = keras.Input((1,))
    inference = Inference(keras.Model(inputs, noise(inputs)), as_graph)
    acts = [inference.now(np.random.default_rng(seed)) for seed in (0, 0, 1)]
    one, same, other = ([act(np.float32([[0]])).item() for _ in range(2)] for act in acts)
    assert one == same and len({*one, *other}) == 4
