import json

import keras
import numpy as np
import pandas as pd
import pytest

import runner
from bench import small_data
from runner.config.overrides import parse
from runner.store import HISTOGRAM_EDGES
from runner.training import trainer
from support import interrupted_at, request, write

GRAPH = "compile=graph"
NOISY = [
    GRAPH,
    "model.dropout=0.2",
    "model.batch_norm=true",
    "schedule=cosine",
    "schedule.steps=200",
    "train.steps=200",
]
# Validation loss is lowest early on, then rises as the network learns the noise by heart.
OVERFIT = [
    GRAPH,
    "data=npz",
    "data.path=noise.npz",
    "optimizer.learning_rate=0.01",
    "eval.every=10",
    "checkpoint.metric=val/loss",
]


def noise_data(file="noise.npz", **extra):
    random = np.random.default_rng(0)
    np.savez(file, x_train=random.normal(size=(100, 8)), y_train=np.arange(100) % 2, **extra)


def logged(run, name):
    frame = run.table("metrics").read().to_pandas()
    return frame[frame["name"] == name].set_index("step")["value"]


@pytest.mark.as_shipped
def test_the_defaults_learn_digits(train):
    run = train("optimizer=adam", "clip=global_norm")
    assert run.summary["metrics"]["val/accuracy"] >= 0.95
    assert list(run.trace()["step"]) == list(range(1, 2001))


@pytest.mark.exhaustive
def test_clipping_rescues_the_demo(train):
    for seed in range(3):
        final = {
            clip: train("experiment=clip_demo", f"clip={clip}", f"seed={seed}").summary["metrics"][
                "val/accuracy"
            ]
            for clip in ("none", "global_norm")
        }
        assert final["none"] < 0.5
        assert final["global_norm"] >= 0.9


@pytest.mark.slow
def test_what_is_logged_and_where_chunks_end_changes_no_bit(train, monkeypatch):
    noisy = [*NOISY, "compile=xla", "model.hidden=[8]"]
    plain = train(*noisy)
    others = [
        train(*noisy, "log.every=7", "eval.every=13", "checkpoint.every=17", "log.histograms=true")
    ]
    monkeypatch.setattr(trainer, "MAX_CHUNK", 1)
    others.append(train(*noisy, "log.layers=false"))
    for other in others:
        assert other.summary["weights_sha256"] == plain.summary["weights_sha256"]
        pd.testing.assert_frame_equal(other.trace(), plain.trace(), check_exact=True)
    assert train(*noisy, "seed=1").summary["weights_sha256"] != plain.summary["weights_sha256"]


@pytest.mark.slow
def test_a_longer_run_equals_a_finished_one_that_was_extended(train, launcher):
    settings = [*NOISY, "eval.every=20", "schedule=plateau", "schedule.patience=1"]
    settings.append("schedule.min_delta=0.1")
    settings.remove("schedule.steps=200")
    short = train(*settings, "train.steps=93")
    launcher.resume(short, parse(["train.steps=200"]))
    whole = train(*settings)
    assert whole.trace()["lr"].nunique() > 1
    pd.testing.assert_frame_equal(short.trace(), whole.trace(), check_exact=True)


@pytest.mark.slow
def test_windows_are_means_of_the_trace_and_survive_a_stop(launcher):
    run = interrupted_at(launcher, 30, *NOISY, "log.every=50", "eval.every=30")
    launcher.resume(run)
    windows = run.trace().groupby(lambda row: (row // 50 + 1) * 50)
    np.testing.assert_allclose(logged(run, "grad/norm"), windows["grad/norm"].mean(), rtol=1e-6)
    np.testing.assert_array_equal(logged(run, "grad/norm_max"), windows["grad/norm"].max())
    assert list(logged(run, "train/loss").index) == [50, 100, 150, 200]


@pytest.mark.slow
def test_layer_metrics_and_histograms_describe_the_last_step_of_a_window(train):
    settings = "optimizer=sgd train.steps=10 log.every=5 log.histograms=true "
    settings += "checkpoint.every=1 checkpoint.keep=20"
    run = train(*small_data(), *settings.split(), GRAPH)
    before, after = (
        run.checkpoints.read(step).state["model/weights/head/kernel"] for step in (9, 10)
    )
    grad = (before - after) / 0.01
    size = np.linalg.norm
    for name, expected in {
        "grad_norm": size(grad),
        "weight_norm": size(after),
        "update_ratio": size(before - after) / size(after),
    }.items():
        assert logged(run, f"layer/head/kernel/{name}")[10] == pytest.approx(expected, rel=1e-3)
    table = run.table("histograms").read().to_pandas().set_index(["step", "path"])
    counts = table["counts"][10, "head/kernel"]
    assert counts.sum() == grad.size
    np.testing.assert_allclose(
        counts[18:], np.histogram(np.abs(grad), HISTOGRAM_EDGES)[0][18:], atol=1
    )
    assert (run.dir / "artifacts/gradient_histograms.png").read_bytes().startswith(b"\x89PNG")


def test_early_stopping_and_the_best_checkpoint_survive_a_resume(train, launcher):
    noise_data()
    settings = [*OVERFIT, "early_stopping.patience=5"]
    whole = train(*settings)
    losses = logged(whole, "val/loss")
    assert whole.summary["best"]["step"] == losses.idxmin() == whole.summary["step"] - 50
    assert whole.summary["status"] == "finished"
    cut = interrupted_at(launcher, losses.idxmin() + 20, *settings)
    launcher.resume(cut)
    assert [cut.summary[key] for key in ("step", "best", "reason")] == [
        whole.summary[key] for key in ("step", "best", "reason")
    ]


@pytest.mark.slow
def test_the_last_and_the_best_checkpoint_are_each_tested_and_test_data_picks_neither(train):
    x, y = np.random.default_rng(1).normal(size=(40, 8)), np.arange(40) % 2
    picked = []
    for file, labels in (("one.npz", y), ("other.npz", 1 - y)):
        noise_data(file, x_test=x, y_test=labels)
        run = train(*OVERFIT, "train.steps=100", f"data.path={file}")
        best = run.summary["best"]
        for which, name, scores in (
            ("last", "test/loss", run.summary["metrics"]),
            ("best", "best/test/loss", best["metrics"]),
        ):
            logits = runner.load(run.dir, which)(x)
            loss = keras.losses.sparse_categorical_crossentropy(labels, logits, from_logits=True)
            assert scores["test/loss"] == pytest.approx(np.mean(loss), rel=1e-5)
            assert logged(run, name).to_dict() == {100: scores["test/loss"]}
        picked.append((best["step"], best["metrics"]["val/loss"]))
    assert picked[0] == picked[1] and picked[0][0] < 100


def test_of_checkpoints_that_tie_the_one_with_the_lowest_loss_is_best(train):
    y = np.arange(60) % 2
    x = np.random.default_rng(0).normal(size=(60, 2)) + 20 * y[:, None]
    np.savez("easy.npz", x_train=x, y_train=y)
    run = train("data=npz", "data.path=easy.npz", "train.steps=100", "eval.every=20", GRAPH)
    assert set(logged(run, "val/accuracy")) == {1}
    assert run.summary["best"]["step"] == logged(run, "val/loss").idxmin() == 100


def test_early_stopping_waits_for_the_warm_up(train):
    noise_data()
    settings = [*OVERFIT, "early_stopping.patience=3", "early_stopping.min_delta=100"]
    # No gain is enough: the first validation that counts sets the mark, and three more end the run.
    assert train(*settings).summary["step"] == 10 + 30
    assert train(*settings, "schedule.warmup=200").summary["step"] == 200 + 30

    schedule = (
        "keras.optimizers.schedules.CosineDecay(0.0, 900, warmup_target=0.01, warmup_steps=100)"
    )
    write("own.py", f"import keras\ndef sgd(): return keras.optimizers.SGD({schedule})")
    write("conf/optimizer/own.yaml", "_target_: own.sgd")
    own = [word for word in settings if not word.startswith("optimizer")]
    assert train(*own, "optimizer=own").summary["step"] == 100 + 30


@pytest.mark.slow
def test_the_last_few_the_best_and_a_spread_of_checkpoints_are_kept(train):
    noise_data()
    run = train(*OVERFIT, "train.steps=500", "checkpoint.every=10", "checkpoint.keep=2")
    assert run.checkpoints.steps() == sorted(
        {0, 100, 200, 300, 400, 490, 500, run.summary["best"]["step"]}
    )


@pytest.mark.slow
def test_a_checkpoint_is_also_made_when_enough_time_has_passed(train):
    settings = [
        GRAPH,
        "train.steps=40",
        "log.every=1",
        "checkpoint.keep=99",
        "checkpoint.every=99",
        "eval.every=99",
    ]
    assert train(*settings).checkpoints.steps() == [0, 40]
    assert train(*settings, "checkpoint.minutes=1e-9").checkpoints.steps() == list(range(41))


@pytest.mark.as_shipped
def test_a_run_that_diverges_stops_at_that_step_and_keeps_only_finite_checkpoints(train):
    run = train(
        "optimizer=sgd", "optimizer.learning_rate=1e9", "nonfinite.patience=7", "checkpoint.every=1"
    )
    summary, trace = run.summary, run.trace()
    assert (summary["status"], summary["reason"]) == ("diverged", "train/loss was not finite")
    assert list(trace["grad/skipped"][-8:]) == [0] + [1] * 7
    assert summary["step"] == len(trace)
    assert (
        json.loads((run.dir / "summary.json").read_text(), parse_constant=pytest.fail)["metrics"][
            "val/loss"
        ]
        is None
    )


def test_weights_ruined_by_finite_gradients_never_push_out_a_good_checkpoint(train):
    np.savez("huge.npz", x_train=np.full((9, 1), 1e9), y_train=np.linspace(0.5, 1, 9))
    settings = "data.normalize=false model.hidden=[] optimizer=sgd optimizer.learning_rate=1e30 "
    settings += "checkpoint.every=1 checkpoint.keep=1"
    run = train("data=npz", "data.path=huge.npz", *settings.split(), GRAPH)
    assert (run.summary["status"], run.summary["step"]) == ("diverged", 1)
    assert "head/kernel" in run.summary["reason"]
    assert run.checkpoints.steps() == [0]


def test_gradients_that_overflow_at_every_scale_end_the_run(train):
    np.savez("huge.npz", x_train=np.full((9, 1), 5e3), y_train=np.linspace(1e4, 2e4, 9) + 0.5)
    run = train(
        "data=npz",
        "data.path=huge.npz",
        "data.normalize=false",
        "model.hidden=[]",
        "precision=mixed_float16",
    )
    assert (run.summary["status"], run.summary["step"]) == ("diverged", 15 + 100)


@pytest.mark.parametrize("precision", ["mixed_float16", "mixed_bfloat16"])
@pytest.mark.slow
def test_mixed_precision_tracks_float32_and_leaks_into_nothing(train, precision):
    settings = [GRAPH, "train.steps=5", "clip=global_norm"]
    mixed, full = train(*settings, f"precision={precision}"), train(*settings)
    np.testing.assert_allclose(mixed.trace()["grad/norm"], full.trace()["grad/norm"], rtol=0.05)
    assert mixed.summary["weights_sha256"] != full.summary["weights_sha256"]
    assert keras.config.dtype_policy().name == "float32"


def test_zero_steps_saves_and_scores_the_initial_model(train):
    run = train("train.steps=0", GRAPH)
    assert (run.summary["status"], len(run.trace()), run.summary["best"]["step"]) == (
        "finished",
        0,
        0,
    )
    assert runner.load(run.dir)(np.zeros((2, 8, 8, 1))).shape == (2, 10)


@pytest.mark.slow
def test_epochs_set_the_steps_and_see_each_example_once(train):
    run = train("train.epochs=2", "train.accumulate=3", GRAPH)
    assert run.config["train"]["steps"] == 2 * 15
    assert run.trace()["train/weight"].sum() == 2 * 1438


@pytest.mark.as_shipped
def test_the_one_compiled_chunk_runs_any_number_of_steps(launcher):
    loop = launcher.cache.prepare(request().config).loop
    inputs, _ = loop.collect(0)
    assert [len(loop.run(inputs, 0, count)[0]["step"]) for count in (1, 7, 100)] == [1, 7, 100]


def test_endless_vetoes_end_the_run_and_are_named(train):
    run = train("transforms=[skip_above]", "transforms.skip_above.threshold=1e-9", "compile=graph")
    assert (run.summary["status"], run.summary["step"]) == ("diverged", 100)
    assert "vetoing" in run.summary["reason"]
