"""The updates of PPO, A3C and GA3C against NumPy, in float64 and by finite differences."""

import numpy as np
import pytest
import tensorflow as tf
from scipy.special import log_softmax
from scipy.stats import norm

RATE, GAMMA, LAMBDA, ENTROPY, VALUE_WEIGHT, LIMIT = 0.2, 0.9, 0.8, 0.05, 0.3, 2.0
SETTINGS = [
    *["model.hidden=[3]", "task.time_limit=5", "task.reward_scale=0.3", "compile=eager"],
    *["optimizer=sgd", f"optimizer.learning_rate={RATE}", f"clip.threshold={LIMIT}"],
    *[f"task.gamma={GAMMA}", f"task.gae_lambda={LAMBDA}"],
    *[f"task.entropy={ENTROPY}", f"task.value_weight={VALUE_WEIGHT}"],
]
CASES = [("CartPole-v1", False), ("Pendulum-v1", True)]


@pytest.fixture
def agent(build):
    loops = []

    def make(task, env, shared, *more):
        words = [f"task.env={env}", f"task.shared_torso={shared}", *more]
        loops.append(build(task, *SETTINGS, *words))
        return loops[-1]

    yield make
    for loop in loops:
        loop.task.stop_workers()


def weights_of(loop):
    return {path: np.float64(v.numpy()) for path, v in loop.updaters["model"].params.items()}


def heads(weights, observations, actions):
    """log π(a|s), the entropy and V(s)."""

    def mlp(name):
        w1, b1, w2, b2 = (w for p, w in weights.items() if name in p and "log_std" not in p)
        return np.tanh(observations @ w1 + b1) @ w2 + b2

    if any("actor_critic" in path for path in weights):
        output, value = mlp("actor_critic")[..., :-1], mlp("actor_critic")[..., -1]
    else:
        output, value = mlp("actor"), mlp("critic")[..., 0]
    if actions.dtype.kind == "i":
        logs = log_softmax(output, -1)
        chosen = np.take_along_axis(logs, actions[..., None], -1)[..., 0]
        return chosen, -(np.exp(logs) * logs).sum(-1), value
    pi = norm(output, next(np.exp(w) for path, w in weights.items() if "log_std" in path))
    return pi.logpdf(actions).sum(-1), pi.entropy().sum(-1), value


def valid_steps(weights, rollout):
    """Observations, actions, log-probabilities, values and advantages, a row for each step."""
    r = tf.nest.map_structure(np.asarray, rollout)
    log_probs, _, values = heads(weights, r.observations[:-1], r.actions)
    following = heads(weights, r.observations[1:], r.actions)[2] * (1 - r.terminated)
    advantages, later = np.zeros_like(values), 0
    for t in reversed(range(len(values))):
        error = 0.3 * r.rewards[t] + GAMMA * following[t] - values[t]
        advantages[t] = later = r.valid[t] * (error + GAMMA * LAMBDA * later)
    columns = r.observations[:-1], r.actions, log_probs, values, advantages
    return [column[r.valid > 0] for column in columns]


def change(loss, weights):
    """What clipped gradient descent adds to each weight, and the gradient's norm."""
    grads = {path: np.zeros_like(weight) for path, weight in weights.items()}
    for path, grad in grads.items():
        for index in np.ndindex(grad.shape):
            nudge = np.zeros_like(grad)
            nudge[index] = 1e-6
            up, down = (loss(weights | {path: weights[path] + n}) for n in (nudge, -nudge))
            grad[index] = (up - down) / 2e-6
    length = np.sqrt(sum((grad**2).sum() for grad in grads.values()))
    return {path: -RATE * min(1, LIMIT / length) * grad for path, grad in grads.items()}, length


def assert_weights(loop, expected):
    for path, weight in weights_of(loop).items():
        np.testing.assert_allclose(weight, expected[path], atol=2e-5, err_msg=path)


def actor_critic_loss(weights, rollout, epsilon=0.0):
    observations, actions, _, values, advantages = valid_steps(weights, rollout)

    def loss(at):
        log_probs, entropy, now = heads(at, observations, actions)
        policy = -advantages * np.log(np.exp(log_probs) + epsilon)
        return np.mean(policy - ENTROPY * entropy + VALUE_WEIGHT * (now - values - advantages) ** 2)

    return loss


def check_step(loop, inputs, step, loss, at):
    now, (moved, length) = weights_of(loop), change(loss, at)
    row, _ = loop.run(inputs, step, 1)
    assert [*row["train/loss"], *row["grad/norm"]] == pytest.approx([loss(at), length], 1e-4)
    assert_weights(loop, {path: now[path] + moved[path] for path in now})


@pytest.mark.parametrize(("env", "shared"), CASES)
def test_ppo_makes_numpys_updates(agent, monkeypatch, env, shared):
    value_clip = 0.1 if shared else None
    more = ["task.clip_range=0.02", f"task.value_clip={value_clip or 'null'}"]
    loop = agent("ppo", env, shared, *more)
    updater, seen = loop.updaters["model"], []

    def update(loss, batch, *rest, original=updater.update):
        seen.append(batch.data.observations.numpy()[batch.weight.numpy() > 0])
        original(loss, batch, *rest)

    monkeypatch.setattr(updater, "update", update)
    inputs, weights = loop.collect(0)[0], weights_of(loop)
    steps = valid_steps(weights, inputs[0])
    row, _ = loop.run(inputs, 0, 1)

    place = {observation.tobytes(): i for i, observation in enumerate(steps[0])}
    minibatches = [[place[observation.tobytes()] for observation in batch] for batch in seen]
    first, second = minibatches[0] + minibatches[1], minibatches[2] + minibatches[3]
    assert first != second and sorted(first) == sorted(second) == list(range(28))

    def loss(at):
        observations, actions, old_log_probs, old_values, advantages = (s[rows] for s in steps)
        log_probs, entropy, values = heads(at, observations, actions)
        ratio, returns = np.exp(log_probs - old_log_probs), old_values + advantages
        standard = (advantages - advantages.mean()) / advantages.std()
        surrogate = np.minimum(ratio * standard, ratio.clip(0.98, 1.02) * standard)
        near = old_values + (values - old_values).clip(-0.1, 0.1) if value_clip else values
        error = np.maximum((values - returns) ** 2, (near - returns) ** 2)
        return np.mean(-surrogate + VALUE_WEIGHT * error - ENTROPY * entropy)

    losses = []
    for rows in minibatches:  # noqa: B007
        losses.append(loss(weights))
        moved, _ = change(loss, weights)
        weights = {path: weight + moved[path] for path, weight in weights.items()}
    assert_weights(loop, weights)
    assert row["train/loss"][0] == pytest.approx(np.mean(losses), 1e-4)
    assert 0 < row["train/clip_fraction"][0] < 1
    explained = 1 - steps[4].var() / (steps[3] + steps[4]).var()
    assert row["policy/explained_variance"][0] == pytest.approx(explained, abs=1e-4)


@pytest.mark.parametrize(("env", "shared"), CASES)
def test_a3c_takes_each_gradient_at_the_weights_that_played(agent, env, shared):
    loop, history, stale = agent("a3c", env, shared), [], []
    loop.compile("graph")
    while len(stale) < 4 or not any(stale):
        history.append(weights_of(loop))
        inputs, _ = loop.collect(step := len(stale))
        stale.append(int(inputs[1]["policy/staleness"]))
        then = history[step - stale[-1]]
        check_step(loop, inputs, step, actor_critic_loss(then, inputs[0]), then)


@pytest.mark.parametrize(("env", "shared"), CASES)
def test_ga3c_takes_each_gradient_at_the_present_weights(agent, env, shared):
    loop = agent("ga3c", env, shared, "train.batch_size=16")
    for step in range(3):
        inputs, _ = loop.collect(step)
        assert inputs[0].valid.shape == (4, 4) and 0 <= inputs[1]["policy/staleness"] <= step
        if step == 2 and not shared:  # Since it played, one action has become all but impossible.
            loop.task.policy.network.weights[-1].assign([7, -7])
        now = weights_of(loop)
        loss = actor_critic_loss(now, inputs[0], epsilon=0 if shared else 1e-6)
        check_step(loop, inputs, step, loss, now)


@pytest.mark.parametrize(
    "more",
    [
        "compile=graph task.normalize_observations=true model.dropout=0.2",
        pytest.param("compile=xla task.shared_optimizer=false", marks=pytest.mark.exhaustive),
    ],
)
@pytest.mark.slow
def test_a3c_with_one_worker_is_a2c(train, small, more):
    alike = ["train.batch_size=8", "task.gae_lambda=1", "task.entropy=0.01", "clip=global_norm"]
    alike += ["task.shared_optimizer=true", "eval.every=4", *more.split()]
    a3c = train(*small("a3c", "task.workers=1", *alike))
    a2c = train(*small("a2c", "task.envs=1", *alike))
    assert a3c.summary["weights_sha256"] == a2c.summary["weights_sha256"]
    assert not a3c.trace()["policy/staleness"].any()
