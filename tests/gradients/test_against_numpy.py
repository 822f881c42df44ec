"""Whole runs against training written out in NumPy."""

import numpy as np
import pytest

from bench import assert_all_close, norm, small_data
from runner.data.order import Order

PATHS = ["dense/kernel", "dense/bias", "head/kernel", "head/bias"]
STEPS, BATCH = 20, 8

CLIPS = {
    "none": (None, lambda grads, t: grads),
    "value": (0.45, lambda grads, t: [np.clip(g, -t, t) for g in grads]),
    "norm": (0.8, lambda grads, t: [g * min(1, t / norm([g])) for g in grads]),
    "global_norm": (1.1, lambda grads, t: [g * min(1, t / norm(grads)) for g in grads]),
}


def sgd(grad, slots, t):
    return 0.05 * grad


def momentum(grad, slots, t):
    slots["v"] = 0.9 * slots.get("v", 0) + 0.01 * grad
    return slots["v"]


def adam(grad, slots, t):
    """In the paper's efficient form, which is where Keras puts ε."""
    slots["m"] = 0.9 * slots.get("m", 0) + 0.1 * grad
    slots["v"] = 0.999 * slots.get("v", 0) + 0.001 * grad**2
    return 0.01 * np.sqrt(1 - 0.999**t) / (1 - 0.9**t) * slots["m"] / (np.sqrt(slots["v"]) + 1e-7)


def backpropagate(weights, x, y):
    w1, b1, w2, b2 = weights
    hidden = np.maximum(x @ w1 + b1, 0)
    exponentials = np.exp(hidden @ w2 + b2)
    probabilities = exponentials / exponentials.sum(1, keepdims=True)
    out = (probabilities - np.eye(3)[y]) / len(x)
    back = out @ w2.T * (hidden > 0)
    loss = -np.log(probabilities[np.arange(len(x)), y]).mean()
    return loss, [x.T @ back, back.sum(0), hidden.T @ out, out.sum(0)]


@pytest.mark.parametrize("clip", CLIPS)
@pytest.mark.parametrize(("optimizer", "rate"), [(sgd, 0.05), (momentum, 0.01), (adam, 0.01)])
@pytest.mark.as_shipped
def test_twenty_steps_match(train, optimizer, rate, clip):
    threshold, rule = CLIPS[clip]
    # The contract tests hold each clip and optimizer under XLA to what it does eagerly.
    mode = {(adam, "global_norm"): "xla", (momentum, "norm"): "graph"}.get(
        (optimizer, clip), "eager"
    )
    run = train(
        *small_data(),
        *f"optimizer={optimizer.__name__} optimizer.learning_rate={rate} clip={clip}".split(),
        *f"model.hidden=[6] train.steps={STEPS} train.batch_size={BATCH} compile={mode}".split(),
        *([f"clip.threshold={threshold}"] if threshold else []),
    )
    data = np.load("small.npz")
    x, y = data["x_train"].astype(np.float64), data["y_train"]
    x = (x - x.mean(0)) / x.std(0)
    first, last = (run.checkpoints.read(step).state for step in (0, STEPS))
    weights = [first[f"model/weights/{path}"].astype(np.float64) for path in PATHS]
    slots, rows = [{} for _ in PATHS], []
    for t, (indices, real) in enumerate(
        zip(*Order(len(x), BATCH).batches(0, 0, STEPS), strict=True), 1
    ):
        loss, grads = backpropagate(weights, x[indices[real]], y[indices[real]])
        after = rule(grads, threshold)
        weights = [w - optimizer(g, s, t) for w, g, s in zip(weights, after, slots, strict=True)]
        rows.append((loss, norm(grads), norm(after), norm(after) < norm(grads)))

    assert_all_close([last[f"model/weights/{path}"] for path in PATHS], weights, rtol=0, atol=1e-5)
    trace = run.trace()[["train/loss", "grad/norm", "grad/norm_clipped", "grad/clipped"]]
    np.testing.assert_allclose(trace, rows, rtol=0, atol=1e-5)
    assert clip == "none" or 0 < trace["grad/clipped"].sum() < STEPS
