"""`diverged` with finite numbers, and `rescue=auto`."""

import json
import random
import subprocess
import time
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import runner
from fits import Interrupt, assert_close, fit, interrupted, line, same_weights
from runner.analysis.diagnose.examine import examine
from runner.gradients.chain import Chained
from runner.gradients.limits import Limits
from runner.runs.run import Run
from runner.store import table
from runner.training.divergence import find_divergence
from support import RUNNER, cli, interrupted_at, process, store, wait_for, write

SOUND = "model.hidden=[16] optimizer=sgd optimizer.learning_rate=0.125 train.steps=400"
SOUND = (*SOUND.split(), "compile=graph", "log.layers=false", "schedule=piecewise")
JUMP = (*SOUND, "schedule.boundaries=[200]", "schedule.factors=[1,512]")
RESCUED = (*JUMP, "rescue=auto")

_random = np.random.default_rng(0)
X = _random.normal(size=(400, 4)).astype("float32")
Y = (X[:, :1] - 2 * X[:, 1:2] + 0.1 * _random.normal(size=(400, 1))).astype("float32")
CORRUPT = np.where(np.arange(400)[:, None] == 300, np.float32(1e6), Y)


def weights(run):
    return run.summary["weights_sha256"]


def kinds(run):
    return [finding.kind for finding in examine(run).warnings]


def test_limits_are_a_skip_a_global_clip_and_a_cap_on_the_rate():
    limits, no = Limits(), tf.constant(False)
    limits.set({"skip": 20, "clip": 2.5, "rate": 0.1})
    chained = Chained({"a": tf.constant([3.0]), "b": tf.constant([4.0])}, ~no, no, [])
    kept, skipped = (limits.on_gradients(chained, tf.constant(n, tf.float64)) for n in (20, 21))
    assert [float(grad[0]) for grad in kept.grads.values()] == [1.5, 2]
    assert (bool(kept.keep), bool(kept.clipped), bool(skipped.keep)) == (True, True, False)
    factors = [float(limits.on_factor(tf.constant(f), tf.constant(0.4))) for f in (0.125, 1.0)]
    assert factors == [0.125, 0.25]


@pytest.mark.slow
@pytest.mark.usefixtures("uploads_in_process")
def test_a_run_that_blows_up_is_diverged_or_is_rescued_and_says_so_everywhere(train):
    assert cli("train", *JUMP, "name=wild", "tracking=none").code == 3
    wild = Run("outputs/wild").summary
    assert (wild["step"], wild["reason"][:29]) == (400, "training blew up at step 202 ")
    assert cli("evaluate", "wild").code == 0

    result = cli("train", *RESCUED, "name=saved")
    assert (result.code, "1 rescue" in result.err) == (0, True)
    (rescue,) = Run("outputs/saved").summary["rescues"]
    assert rescue["from_step"] <= 200 < rescue["onset"] < rescue["step"]
    assert rescue["change"] == "capped the learning rate at 0.12"
    # The failed steps were taken again, so it is the run whose rate went to the cap instead.
    capped = train(
        *JUMP[:-2], f"schedule.boundaries=[{rescue['from_step']}]", "schedule.factors=[1,0.96]"
    )
    assert_close(*(runner.load(run, "last").get_weights() for run in (capped, "saved")))

    assert "Try: optimizer.learning_rate=0.00023" in result.out + result.err
    assert "finished, rescued" in cli("runs").out
    assert json.loads(cli("compare", "saved", "--json").out)[0]["note"] == "1 rescued"
    assert "warning: rescued" in cli("diagnose", "saved", "--html", "page.html").out
    (tracked,) = store()[1]
    assert tracked.data.metrics["rescues"] == 1
    assert rescue["change"] in tracked.data.tags["runner.rescue.1"]


@pytest.mark.slow
def test_a_rescued_run_resumes_replays_and_forks_on_either_side(launcher, train):
    whole = train(*RESCUED, "name=whole")
    at = whole.summary["rescues"][0]["step"]
    for step in (at - 20, at + 20):
        assert weights(launcher.resume(interrupted_at(launcher, step, *RESCUED))) == weights(whole)
        assert cli("fork", "whole", "--step", step - 5, f"name=fork{step}").code == 0
        fork = Run(f"outputs/fork{step}").summary
        assert fork["fork"]["replay"]["reproduced"]
        assert (fork["weights_sha256"], fork["rescues"]) == (
            weights(whole),
            whole.summary["rescues"],
        )

    own = ("optimizer.learning_rate=1e-3", "rescue=none", "name=own")
    assert "rescues' limits" in cli("fork", "whole", "--step", at + 20, *own).err
    assert Run("outputs/own").trace()["lr"].iloc[-1] == pytest.approx(0.512)
    # The program that it shares with later runs keeps no limit.
    assert train(*JUMP).summary["status"] == "diverged"


def test_a_healthy_run_is_left_alone(train):
    plain, watched = train(*SOUND), train(*SOUND, "rescue=auto")
    assert (weights(watched), watched.summary["rescues"]) == (weights(plain), [])


@pytest.mark.slow
@pytest.mark.parametrize("stream", [False, True])
def test_a_fit_passes_over_a_corrupt_row_and_resumes_exactly(stream, caplog):
    def program(name):
        model, data = line(), (X, CORRUPT)
        if stream:
            data = (tf.data.Dataset.from_tensor_slices(data).batch(4),)
        options = {"batch_size": None if stream else 4, "callbacks": [Interrupt()]}
        history = fit(
            model, *data, epochs=3, shuffle=False, name=name, overrides=["rescue=auto"], **options
        )
        return model, history.run

    model, run = program("whole")
    (rescue,) = run.summary["rescues"]
    assert (rescue["cause"], rescue["onset"], rescue["retrained"]) == (
        "a bad batch",
        76,
        not stream,
    )
    assert "transforms.spikes=skip_above" in caplog.text
    without, kept = line(), np.arange(400) // 4 != 75
    without.fit(X[kept], Y[kept], batch_size=4, epochs=3, shuffle=False, verbose=0)
    assert_close(model.get_weights(), without.get_weights())

    resumed, _ = interrupted(lambda: program("cut"), ("batch", 78), ("batch", 130))
    assert same_weights(resumed, model)


def test_a_fit_is_diverged_by_its_own_steps_and_not_by_harder_data():
    model = line()
    fit(model, X, Y, batch_size=4, shuffle=False)
    noisy = 30 * _random.normal(size=Y.shape)
    run = fit(model, X, noisy, batch_size=4).run
    assert (run.summary["status"], kinds(run)[0]) == ("finished", "setback")
    run = fit(line(keras.optimizers.SGD(1.05)), X, Y, batch_size=400, epochs=70).run
    assert (run.summary["status"], examine(run).warnings[0].kind) == ("diverged", "divergence")
    assert np.isfinite(run.trace()["train/loss"]).all()


def test_a_curriculum_within_one_fit_is_no_divergence():
    late = np.arange(400)[:, None] >= 250
    noise = late * np.random.default_rng(1).normal(size=Y.shape)
    options = {"batch_size": 2, "shuffle": False}
    # The norm only moves to a new level, or the validation loss vouches for the weights.
    for size, held_out in ((3, None), (100, (X, Y))):
        rate = keras.optimizers.schedules.PiecewiseConstantDecay([120], [0.05, 1e-5])
        model = line(keras.optimizers.SGD(rate))
        run = fit(model, X, Y + size * noise, validation_data=held_out, **options).run
        assert run.trace()["train/loss"][-40:].median() > run.trace()["train/loss"][0] / 2
        assert (run.summary["status"], kinds(run)[0]) == ("finished", "setback")


def test_a_sound_fit_reads_none_of_the_earlier_fits_whole_files(monkeypatch):
    monkeypatch.setattr(table, "SEGMENT_ROWS", 4)
    model, read, original = line(), [], table.ParquetLog._read
    for _ in range(4):
        fit(model, X, Y, batch_size=50)

    def noted(self, segment, *columns):
        read.extend([segment] * (self._folder.name == "trace"))
        return original(self, segment, *columns)

    monkeypatch.setattr(table.ParquetLog, "_read", noted)
    fit(model, X, Y, batch_size=50)
    assert sorted(read) == [6, 7, 8, 9]  # Those of the fit before, to resume it, and its own.


@pytest.mark.parametrize("restores", [False, True])
def test_a_fit_that_goes_back_to_its_best_weights_has_come_back(restores):
    callbacks = [
        keras.callbacks.LearningRateScheduler(lambda epoch: 0.05 if epoch < 2 else 1.5),
        keras.callbacks.EarlyStopping(patience=1, restore_best_weights=restores),
    ]
    model, options = line(), {"batch_size": 20, "epochs": 5, "validation_data": (X, Y)}
    run = fit(model, X, Y, callbacks=callbacks, **options).run
    assert (np.mean((model(X) - Y) ** 2) < 0.1) == restores
    assert run.summary["status"] == ("finished" if restores else "diverged")
    assert ("divergence" in kinds(run)) != restores


def test_a_run_that_no_rescue_can_help_is_diverged():
    run = fit(line(), X, Y * np.nan, batch_size=2, overrides=["rescue=auto"]).run
    assert (run.summary["status"], len(run.summary["rescues"])) == ("diverged", 1)


def test_no_override_is_offered_for_a_rate_that_a_callback_sets():
    jump = keras.callbacks.LearningRateScheduler(lambda epoch: 2.0 if epoch else 0.05)
    options = {"batch_size": 4, "epochs": 2, "overrides": ["rescue=auto"]}
    model = line()
    for callbacks in ([jump], []):
        (found,) = examine(fit(model, X, Y, callbacks=callbacks, **options).run).warnings
        assert not found.advice and found.message.endswith("keep it at 0.05 or less.")


@pytest.mark.parametrize("scaled", [False, True])
def test_first_updates_that_were_not_finite_hide_no_divergence(scaled):
    loss, norm = np.r_[np.ones(100), np.full(50, 1e6)], np.r_[np.ones(100), np.full(50, 1e6)]
    loss[:3], norm[:3] = 1 if scaled else np.nan, np.inf
    assert find_divergence(loss, norm, minimises=True, scaled=scaled, stopped=False).onset == 100


@pytest.mark.exhaustive
@pytest.mark.parametrize("of_script", [False, True])
def test_killed_at_random_moments_around_a_rescue_it_ends_as_the_unbroken_run(of_script):
    words = "optimizer=sgd optimizer.learning_rate=3 schedule.warmup=2000"
    if of_script:
        script = Path(__file__).parents[2] / "benchmarks/rescue_script.py"
        write("train.py", script.read_text())
        words = "script=train.py args.fault=jump"
    words = [*words.split(), "rescue=auto", "tracking=none", "threads=1", "checkpoint.every=50"]
    assert process("train", *words, "name=whole").code == 0
    (rescue,) = Run("outputs/whole").summary["rescues"]
    draw, run, reached = random.Random(0), Run("outputs/cut"), []
    targets = sorted(draw.randrange(rescue["step"] - 50) for _ in range(3))
    targets += [rescue["step"] - 50] * 4 + [rescue["step"] + 150 * i for i in range(3)]
    for target in targets:
        with subprocess.Popen([*RUNNER, "train", *words, "name=cut"]) as child:
            wait_for(lambda: Run.holds(run.dir) and run.summary["status"] == "running")
            wait_for(lambda target=target: max(run.checkpoints.steps(), default=-1) >= target)
            time.sleep(draw.uniform(0.05, 0.5) if target == rescue["step"] - 50 else 0)
            child.kill()
        reached.append(max(run.checkpoints.steps()))
    assert reached[0] < rescue["step"] - 50 and rescue["step"] - 50 in reached
    assert process("train", *words, "name=cut").code == 0
    assert (weights(run), run.summary["rescues"]) == (weights(Run("outputs/whole")), [rescue])
