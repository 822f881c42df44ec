"""The sequence task, against a GRU that is written out in NumPy."""

import itertools

import numpy as np
import pytest
import tensorflow as tf
from trials import refusal

import runner
from runner.gradients.batch import Batch
from runner.gradients.random import key_for
from support import cli, request, write

# Unequal lengths, a repeated id, and rows with nothing to predict.
ROWS = np.array(
    [
        [1, 2, 2, 3, 4, 2],
        [3, 1, 0, 0, 0, 0],
        [4, 4, 4, 1, 0, 0],
        [2, 0, 0, 0, 0, 0],
        [1, 3, 2, 0, 0, 0],
        [0, 0, 0, 0, 0, 0],
    ]
)
WEIGHTS = np.array([1, 2, 0.5, 1, 1, 1])
TINY = {
    "gru": "model=gru model.hidden=[3] model.embedding=2",
    "lstm": "model=lstm model.hidden=[3,3] model.embedding=2",
    "transformer": "model=transformer model.embedding=4 model.heads=2 model.blocks=1",
}
ONE_STEP = "optimizer=sgd optimizer.learning_rate=1 train.steps=1 compile=eager"


def on_rows(rows=ROWS, model="gru"):
    np.savez("ids.npz", x_train=rows, w_train=WEIGHTS, x_val=rows, w_val=WEIGHTS)
    return f"task=sequence data=npz data.path=ids.npz train.batch_size=6 {TINY[model]}".split()


def weights_at(run, step):
    state = run.checkpoints.read(step).state
    kept = (name for name in state if name.startswith("model/weights/"))
    return {name.removeprefix("model/weights/"): state[name].astype(float) for name in kept}


def token_losses(w, rows=slice(None)):
    kernel, recurrent, bias = (
        w[f"gru/gru_cell/{n}"] for n in ("kernel", "recurrent_kernel", "bias")
    )
    losses, counts = [], []
    for row, weight in zip(ROWS[rows], WEIGHTS[rows], strict=True):
        ids, state = row[row > 0], np.zeros(3)
        for token, following in itertools.pairwise(ids):
            new = (w["embedding/embeddings"][token] @ kernel + bias[0]).reshape(3, -1)
            old = (state @ recurrent + bias[1]).reshape(3, -1)
            keep, reset = 1 / (1 + np.exp(-new[:2] - old[:2]))
            state = keep * state + (1 - keep) * np.tanh(new[2] + reset * old[2])
            logits = state @ w["head/kernel"] + w["head/bias"]
            losses.append(np.log(np.exp(logits).sum()) - logits[following])
            counts.append(weight)
    return np.array(losses), np.array(counts)


def loss_by_hand(w, rows=slice(None)):
    """The weighted sum over the tokens, divided by their number times the rows' mean weight."""
    losses, weights = token_losses(w, rows)
    return np.mean(losses * weights) / WEIGHTS[rows].mean()


def slopes_by_hand(weights, rows=slice(None)):
    slopes = {name: np.zeros_like(weight) for name, weight in weights.items()}
    for name, slope in slopes.items():
        for index in np.ndindex(slope.shape):
            nudge = np.zeros_like(slope)
            nudge[index] = 1e-6
            nudged = (weights | {name: weights[name] + n} for n in (nudge, -nudge))
            up, down = (loss_by_hand(w, rows) for w in nudged)
            slope[index] = (up - down) / 2e-6
    return slopes


@pytest.mark.slow
@pytest.mark.parametrize(
    "how", ["compile=auto", "train.batch_size=2 train.accumulate=3", "strategy=mirrored"]
)
def test_a_step_follows_the_mean_over_tokens_however_the_batch_is_split(train, how):
    more = ["strategy.replicas=2", "compile=graph"] * ("mirrored" in how)
    given = dict(word.split("=") for word in [*on_rows(), *ONE_STEP.split(), *how.split(), *more])
    run = train(*(f"{key}={value}" for key, value in given.items()))
    before, after, row = weights_at(run, 0), weights_at(run, 1), run.trace().iloc[0]
    slopes = slopes_by_hand(before)
    assert row["train/loss"] == pytest.approx(loss_by_hand(before), rel=1e-5)
    for name, slope in slopes.items():
        np.testing.assert_allclose(before[name] - after[name], slope, atol=1e-6, err_msg=name)
    norm = np.sqrt(sum(np.square(slope).sum() for slope in slopes.values()))
    assert row["grad/norm"] == pytest.approx(norm, rel=1e-5)
    perplexity = run.summary["metrics"]["val/perplexity"]
    losses, weights = token_losses(after)
    assert perplexity == pytest.approx(np.exp(np.average(losses, weights=weights)), rel=1e-5)


@pytest.mark.slow
def test_each_lines_gradient_can_be_clipped_on_its_own(train):
    run = train(*on_rows(), *ONE_STEP.split()[:-1], "clip=per_example", "clip.threshold=0.05")
    before, after = weights_at(run, 0), weights_at(run, 1)
    tokens = np.count_nonzero(ROWS[:, 1:], axis=1)
    shares = WEIGHTS * tokens / (WEIGHTS.mean() * tokens.sum())
    expected = dict(before)
    for row in shares.nonzero()[0]:
        slopes = slopes_by_hand(before, [row])
        norm = np.sqrt(sum(np.square(slope).sum() for slope in slopes.values()))
        factor = shares[row] * min(1, 0.05 / norm)
        expected = {name: value - factor * slopes[name] for name, value in expected.items()}
    for name, value in expected.items():
        np.testing.assert_allclose(after[name], value, atol=1e-6, err_msg=name)


@pytest.mark.slow
@pytest.mark.parametrize("model", TINY)
def test_padding_changes_neither_loss_nor_gradient(launcher, model):
    results = []
    for edges in ((0, 0), (0, 5), (3, 0)):
        words = on_rows(np.pad(ROWS, [(0, 0), edges]), model)
        launcher.cache._data.clear()
        job = launcher.cache.assemble(request(*words, "compile=eager").config)
        x = job.data.splits["train"].x
        batch = Batch((tf.constant(x), {}), tf.constant(WEIGHTS, tf.float32), tf.range(6))
        found = job.loop.updaters["model"].gradients(job.loop.task.loss, batch, key_for(0, 0))
        results.append(found.terms | found.grads)
    assert all(np.any(value) for value in results[0].values())
    for padded in results[1:]:
        for name, value in results[0].items():
            np.testing.assert_allclose(padded[name], value, atol=1e-6, err_msg=name)


def test_a_frozen_embedding_stays_while_the_rest_learns(train):
    frozen = "groups.table.match=embedding", "groups.table.frozen=true"
    run = train(*on_rows(), *ONE_STEP.split(), *frozen)
    before, after = weights_at(run, 0), weights_at(run, 1)
    assert [k for k in before if np.array_equal(before[k], after[k])] == ["embedding/embeddings"]


OWN = """
import keras

def build(input_shape, outputs, peeks=False, each=True, ending=None):
    layer = keras.layers.SimpleRNN(3, return_sequences=each)
    return keras.Sequential([
        keras.Input(input_shape),
        keras.layers.Embedding(outputs, 2),
        keras.layers.Bidirectional(layer) if peeks else layer,
        keras.layers.Dense(outputs, ending),
    ])
"""


def own_model(*options):
    write("net.py", OWN)
    return [*on_rows()[:4], "model=file", "model.path=net.py", *options]


def test_a_users_model_trains_alike_with_or_without_a_softmax(train):
    plain, soft = (
        train(*own_model(*o), *ONE_STEP.split()) for o in ([], ["+model.ending=softmax"])
    )
    assert plain.summary["weights_sha256"] == soft.summary["weights_sha256"]
    assert runner.load(soft)(ROWS[:, 1:]).shape == (6, 5, 5)
    np.save("longer.npy", np.tile(ROWS[:1], 3))
    assert len(cli("predict", soft.dir, "longer.npy").out.splitlines()) == 2


@pytest.mark.parametrize(
    ("option", "says"),
    [
        ("+model.peeks=true", "depends on later tokens"),
        ("+model.each=false", "return_sequences=True"),
        ("+model.ending=relu", "ends in relu"),
    ],
)
def test_a_model_that_could_not_learn_the_next_token_is_refused(option, says):
    assert says in refusal(*own_model(option))


@pytest.mark.parametrize(
    ("overrides", "says"),
    [
        ("task=sequence model=mlp", "Choose model=gru"),
        ("task=sequence data=digits", "a row of ids"),
        ("task=sequence model=transformer model.heads=5", "multiple of model.heads"),
        ("task=sequence model.hidden=[]", "needs a recurrent layer"),
        ("task=sequence loss=mse", "no use for loss"),
        ("task=point_fit data=text", "can't learn from text"),
        ("data=text", "use task=sequence"),
    ],
)
def test_what_cannot_work_is_refused(overrides, says):
    assert says in refusal(*overrides.split())


def test_a_zero_between_ids_is_refused():
    assert "Number the tokens from 1" in refusal(*on_rows(np.roll(ROWS, -1, axis=1)))
