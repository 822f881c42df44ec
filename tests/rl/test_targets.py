"""Returns, advantages and TD targets against values worked out by hand.

An episode observes 0, 1, 2, 3 and pays 1, 2, 3. Every critic is set to V(s) = 4s, and γ is ½.
"""

import numpy as np
import pytest
import tensorflow as tf
from scipy.special import expit

from runner import Batch
from runner.gradients.random import key_for
from runner.rl.agents.ddpg import dqda_loss

LINEAR = ["model.hidden=[]", "task.gamma=0.5", "compile=eager"]


class Recorder:
    def update(self, loss, batch, step, key):
        self.batch, terms = batch, loss(batch, key)
        self.terms = terms[0] if isinstance(terms, tuple) else terms


def first_updates(program):
    recorders = {role: Recorder() for role in program.updaters}
    inputs, _ = program.collect(0)
    program.task.step(inputs, tf.constant(0, tf.int64), key_for(0, 0), recorders)
    return recorders


def set_line(network, kernel, bias):
    network.set_weights([np.float32(kernel), np.float32(bias)])


@pytest.mark.parametrize(
    ("env", "baseline", "returns"),
    [
        ("terminating", True, [2.75, 3.5, 3]),
        ("truncated", True, [4.25, 6.5, 9]),  # The last is 3 + ½ · V(3).
        ("truncated", False, [2.75, 3.5, 3]),
    ],
)
def test_discounted_returns(build, envs, env, baseline, returns):
    sizes = ["train.batch_size=1", "task.time_limit=5", f"task.baseline={baseline}"]
    program = build("reinforce", *LINEAR, f"task.env={envs}{env}", *sizes)
    if baseline:
        set_line(program.task.critic, [[4]], [0])
    set_line(program.task.policy.network, [[0, 0]], [0, 0])
    seen = first_updates(program)
    assert list(seen) == ["actor", "critic"][: 1 + baseline]
    batch, advantages = seen["actor"].batch, np.array(returns) - baseline * np.array([0, 4, 8])
    assert list(batch.weight) == [1, 1, 1, 0, 0]
    np.testing.assert_allclose(batch.data.targets[:3], returns)
    np.testing.assert_allclose(seen["actor"].terms["policy"][:3], advantages * np.log(2), 1e-6)


@pytest.mark.parametrize(
    ("env", "first"),
    [
        ("terminating", [3.1875, 0.75, -5]),  # TD errors 3, 2 and 3 − 8, with γλ = ¼.
        ("truncated", [3.5625, 2.25, 1]),  # The last error is 3 + 6 − 8.
    ],
)
def test_gae_across_a_reset(build, envs, env, first):
    sizes = ["task.envs=1", "train.batch_size=6", "task.gae_lambda=0.5", "task.entropy=0.1"]
    program = build("a2c", *LINEAR, f"task.env={envs}{env}", *sizes)
    set_line(program.task.critic, [[4]], [0])
    set_line(program.task.policy.network, [[0, 0]], [0, 0])
    seen = first_updates(program)
    batch, valid = seen["critic"].batch, [0, 1, 2, 4, 5]
    # The fourth step is the reset, and the second episode is cut where the batch ends.
    advantages = np.array([*first, 3.5, 2])
    assert list(batch.weight) == [1, 1, 1, 0, 1, 1]
    np.testing.assert_allclose(batch.data.advantages.numpy()[valid], advantages)
    np.testing.assert_allclose(seen["critic"].terms["value"].numpy()[valid], advantages**2 / 2)
    np.testing.assert_allclose(seen["actor"].terms["entropy_bonus"], -0.1 * np.log(2), 1e-6)


def test_rewards_are_scaled_clipped_and_shaped_and_steps_weighted(build, envs):
    program = build(
        *["a2c", *LINEAR, f"task.env={envs}terminating", "task.envs=1", "train.batch_size=4"],
        *["task.reward_scale=2", "task.reward_clip=5", f"task.potential={envs}tenfold"],
        *["task.gae_lambda=0", "task.weight_key=trust"],
    )
    set_line(program.task.critic, [[0]], [0])
    batch = first_updates(program)["actor"].batch
    # 2, 4 and 5, plus ½ · 10 − 0, ½ · 20 − 10 and, at termination, 0 − 20.
    np.testing.assert_allclose(batch.data.advantages[:3], [7, 4, -15])
    assert list(batch.weight) == [0.5, 0, 2, 0] and list(batch.divisor) == [1.25, 0, 1.25, 0]
    assert program.evaluate("val") == {"val/return": 6, "val/return_std": 0, "val/length": 3}


@pytest.mark.parametrize(
    ("env", "double", "targets"),
    [
        ("terminating", False, [3, 6, 3]),
        ("truncated", False, [3, 6, 9]),
        ("truncated", True, [1.5, 3, 4.5]),  # The online network prefers the action worth s.
    ],
)
def test_q_learning_targets_and_huber_loss(build, envs, env, double, targets):
    sizes = ["train.batch_size=32", f"task.double={double}"]
    program = build("dqn", *LINEAR, f"task.env={envs}{env}", *sizes)
    set_line(program.task.target, [[4, 1]], [0, 0])
    set_line(program.task.q, [[0, 0]], [2, 2.5])
    seen = first_updates(program)["model"]
    observations, actions, found = (np.asarray(part) for part in seen.batch.data)
    assert set(observations[:, 0]) == {0, 1, 2}  # Nothing leads from a last state to a first.
    np.testing.assert_allclose(found, np.take(targets, observations[:, 0].astype(int)))
    error = np.abs(2 + actions / 2 - found)
    np.testing.assert_allclose(seen.terms["huber"], np.where(error < 1, error**2 / 2, error - 0.5))


@pytest.mark.parametrize(("env", "last"), [("terminating_box", 3), ("truncated_box", 9.5)])
def test_ddpg_targets_and_soft_updates(build, envs, env, last):
    program = build(
        "ddpg", *LINEAR, f"task.env={envs}{env}", "train.batch_size=32", "task.tau=0.25"
    )
    task = program.task
    set_line(task.target_actor, [[0, 0]], [np.arctanh(0.5), 0])
    set_line(task.target_critic, [[4], [2], [0]], [0])  # So Q′ = 4s + 1.
    set_line(task.critic, [[0], [3], [-4]], [8])
    seen = first_updates(program)
    observations, _, found = (np.asarray(part) for part in seen["critic"].batch.data)
    np.testing.assert_allclose(
        found, np.take([3.5, 6.5, last], observations[:, 0].astype(int)), 1e-6
    )
    np.testing.assert_allclose(seen["actor"].terms["dqda"], 12.5)
    kernel, bias = task.target_critic.get_weights()
    assert [*kernel.ravel(), *bias] == [3, 2.25, -1, 2]


@pytest.mark.parametrize(
    ("value", "norm", "clipped"),
    [
        (None, None, [[3, -4], [0.3, 1e-9]]),
        (1.0, None, [[1, -1], [0.3, 1e-9]]),
        (None, 1.0, [[0.6, -0.8], [0.3, 1e-9]]),
    ],
)
def test_the_dqda_loss_pulls_each_action_along_its_clipped_slope(value, norm, clipped):
    actions = tf.Variable([[0.5, -0.5], [0.1, 0.9]])
    with tf.GradientTape() as tape:
        loss = dqda_loss(actions, tf.constant([[3, -4], [0.3, 1e-9]]), value, norm)
    np.testing.assert_allclose(loss, np.square(clipped).sum(1) / 2, 1e-6)
    np.testing.assert_allclose(-tape.gradient(loss, actions), clipped, 1e-6)


def test_a_clipped_dqda_is_what_reaches_the_actors_weights(build, envs):
    sgd = ["optimizer=sgd", "optimizer.learning_rate=1", "roles.critic.optimizer.learning_rate=0"]
    program = build("ddpg", *LINEAR, f"task.env={envs}truncated_box", *sgd, "task.dqda_clip_norm=1")
    set_line(program.task.actor, [[0, 0]], [0, 0])
    set_line(program.task.critic, [[0], [3], [-4]], [0])
    program.run(program.collect(0)[0], 0, 1)
    np.testing.assert_allclose(program.task.actor.get_weights()[1], [0.6, -0.8], 1e-6)


def test_replayed_steps_are_weighed_against_the_mean_weight_of_all_steps(build, envs):
    words = f"task.env={envs}terminating", "task.weight_key=trust", "train.batch_size=1"
    batch = first_updates(build("dqn", *LINEAR, *words))["model"].batch
    assert list(batch.weight) in ([0.5], [2]) and list(batch.divisor) == [1.25]


def test_the_target_network_is_copied_on_schedule(build):
    program = build("dqn", "compile=eager", "task.target_every=2")
    inputs, task, same = program.collect(0)[0], program.task, []
    for step in range(3):
        program.run(inputs, step, 1)
        same.append(all(map(np.array_equal, task.q.get_weights(), task.target.get_weights())))
    assert same == [False, True, False]
    np.testing.assert_allclose([task.epsilon(n) for n in (0, 15, 30, 99)], [1, 0.52, 0.04, 0.04])


def test_the_discriminators_loss_and_penalty(build):
    program = build("gail", *LINEAR, "task.gradient_penalty=10")
    slope = np.array([3, 0, 0, 0, 4, 0])
    set_line(program.task.discriminator, slope[:, None], [0])
    ours, theirs = np.random.default_rng(0).normal(size=(2, 5, 6)).astype(np.float32)
    data = tuple(map(tf.constant, (ours, theirs, np.full((5, 1), 0.3, np.float32))))
    terms, _ = program.task.discriminator_loss(Batch(data, tf.ones(5), tf.zeros(5)), None)
    expected = -np.log(1 - expit(ours @ slope)) - np.log(expit(theirs @ slope))
    np.testing.assert_allclose(terms["cross_entropy"], expected, 1e-5)
    np.testing.assert_allclose(terms["gradient_penalty"], 10 * (5 - 1) ** 2, 1e-5)
