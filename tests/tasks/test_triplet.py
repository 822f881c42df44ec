import json

import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA
from sklearn.neighbors import NearestNeighbors

import runner
from bench import assert_all_close
from by_hand import ONE_STEP, TANH, descended, mlp, weights
from support import cli, request

X = np.random.default_rng(0).normal(size=(7, 3)).astype(np.float32)
CLASSES = np.array([0, 0, 0, 1, 1, 1, 2])  # With a class of one, and padding to make 8.
SMALL = ["task=triplet", *ONE_STEP, *TANH, "task.dimensions=3", "data.normalize=false"]


@pytest.mark.parametrize(
    ("mining", "distance"), [("batch_hard", "euclidean"), ("semi_hard", "cosine")]
)
def test_one_step_matches_loops_over_the_triplets(train, mining, distance):
    np.savez("step.npz", x_train=X, y_train=CLASSES)
    settings = f"task.mining={mining}", f"task.distance={distance}", "task.margin=0.5"
    run = train(*SMALL, *settings, "penalties.l2.weight=0.01")

    def loss(params):
        e = mlp(params, X)
        e /= np.linalg.norm(e, axis=1, keepdims=True)
        losses = []
        for a in range(6):
            d = np.linalg.norm(e - e[a], axis=1) if distance == "euclidean" else 1 - e @ e[a]
            positives = [d[p] for p in range(7) if p != a and CLASSES[p] == CLASSES[a]]
            negatives = d[CLASSES[a] != CLASSES]
            gaps = [max(positives) - min(negatives)]
            if mining == "semi_hard":
                gaps = [
                    p - min(negatives[negatives > p], default=max(negatives)) for p in positives
                ]
            losses.append(np.mean([max(0, gap + 0.5) for gap in gaps]))
        return np.mean(losses) + 0.01 * sum(np.sum(param**2) for param in params)

    before = weights(run, 0, "encoder")
    assert run.trace()["train/loss"][0] == pytest.approx(loss(before), abs=1e-5)
    assert_all_close(weights(run, 1, "encoder"), descended(loss, before), atol=1e-4)


def test_gradients_are_finite_at_zero_distance(train):
    np.savez("step.npz", x_train=X[[0, 0, 0, 1, 1, 0, 2]], y_train=CLASSES)
    row = train(*SMALL).trace().iloc[0]
    assert row["grad/skipped"] == 0 and 0 < row["grad/norm"] < 100


def test_a_batch_without_a_triplet_changes_nothing(train):
    np.savez("step.npz", x_train=X, y_train=np.arange(7))
    run = train(*SMALL, "train.steps=200", "compile=graph")
    assert run.summary["status"] == "finished" and not run.trace()["grad/updates"].any()
    assert_all_close(weights(run, 200, "encoder"), weights(run, 0, "encoder"), rtol=0, atol=0)


def test_among_many_classes_each_batch_has_positives_and_each_epoch_every_example(launcher):
    np.savez("step.npz", x_train=np.ones((800, 2)), y_train=np.arange(800) % 200)
    config = request("task=triplet", *ONE_STEP).config
    (_, indices, *_), _ = launcher.cache.assemble(config).loop.collect(0)
    first, second = indices.numpy()[:200].reshape(2, 100, 8)
    assert sorted(first.ravel()) == list(range(800)) and (first != second).any()
    assert {len(set(rows % 200)) for rows in first} == {2}


@pytest.mark.parametrize("source", ["npz", "csv"])
def test_evaluate_scores_classes_that_training_never_saw(train, source):
    def saved(name, classes):
        x = np.random.default_rng(len(classes)).normal(size=(30, 3)).astype(np.float32)
        y = np.resize(classes, 30)
        np.save(f"{name}.npy", x)
        np.savez(f"{name}.npz", x_train=x, y_train=y)
        pd.DataFrame(x, columns=list("abc")).assign(who=y).to_csv(f"{name}.csv", index=False)
        return f"data.path={name}.{source}", y

    data = f"data={source}", saved("old", ["p", "q"])[0], *["data.target=who"] * (source == "csv")
    run = train("task=triplet", *data, "model.hidden=[8]", "train.steps=1", "compile=eager")
    new, y = saved("new", ["q", "r", "s"])
    result = cli("evaluate", run.dir, new, "--json")
    assert result.code == 0, result.err
    inputs = {"npz": "new.npy", "csv": "new.csv"}[source]
    assert cli("predict", run.dir, inputs, "--output", "e.npz").code == 0
    nearest = NearestNeighbors(n_neighbors=1).fit(np.load("e.npz")["prediction"]).kneighbors()[1]
    expected = np.mean(y[nearest[:, 0]] == y)
    assert json.loads(result.out) == {"test/recall_at_1": pytest.approx(expected)}


@pytest.mark.exhaustive
def test_it_beats_pca_on_held_out_digits(train, launcher):
    run = train("task=triplet", "train.steps=500")
    splits = launcher.cache.data(run.config).splits

    def recall(points):
        nearest = NearestNeighbors(n_neighbors=1).fit(points).kneighbors()[1][:, 0]
        return np.mean(splits["val"].y[nearest] == splits["val"].y)

    embeddings = runner.load(run)(splits["val"].x).numpy()
    np.testing.assert_allclose(np.linalg.norm(embeddings, axis=1), 1, 1e-5)
    assert run.summary["best"]["metrics"]["val/recall_at_1"] == pytest.approx(recall(embeddings))
    pca = PCA(16).fit(splits["train"].x.reshape(-1, 64))
    assert recall(embeddings) > max(0.97, recall(pca.transform(splits["val"].x.reshape(-1, 64))))
