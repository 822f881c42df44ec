"""Promises that every task keeps. Tasks are found in conf/, so none can be missed."""

import functools

import numpy as np
import pandas as pd
import pytest
import yaml
from small_agents import ASYNCHRONOUS

import runner
from runner.config.overrides import parse
from runner.runs.run import Sweep
from small import SMALL
from support import choices, interrupted_at, process, request, tiered, write

COMMON = ["train.steps=8", "eval.every=4", "compile=graph", "tracking=none", "seed=1"]
TASKS = [task for task in choices("task") if task not in ASYNCHRONOUS]
# Variants of agents that CI runs.
ALIKE = ["reinforce", "ddpg", "trpo", "gail", "ppo"]
MIXED = [kind for kind in choices("precision") if kind != "float32"]
# XLA takes long to compile, so the tests of resuming and of float16 share one such program.
UNDER_XLA = {
    "float32": ["compile=xla"],
    "mixed_float16": ["compile=xla", "precision=mixed_float16", "precision.loss_scale=16"],
}


def recipe(task, *more):
    return [f"task={task}", *COMMON, *SMALL[task], *more]


def losses_and_norms(run):
    return run.trace().filter(regex="^(train/loss|grad/norm($|/)|grad/updates|grad/skipped)")


@pytest.fixture(scope="module")
def swept(tmp_path_factory, request):
    """One real sweep, in which each task's job takes over the program of another seed's."""
    folder = tmp_path_factory.mktemp("sweep")
    chosen = (item for item in request.session.items if "swept" in item.fixturenames)
    tasks = sorted({item.callspec.params["task"] for item in chosen})
    for task in tasks:
        preset = {"defaults": [{"override /task": task}]}
        for override in parse([*COMMON[:3], *SMALL[task]]):
            node = functools.reduce(lambda n, k: n.setdefault(k, {}), override.path[:-1], preset)
            node[override.path[-1]] = override.value
        write(
            folder / f"conf/experiment/small_{task}.yaml",
            f"# @package _global_\n{yaml.dump(preset)}",
        )
    presets = ",".join(f"small_{task}" for task in tasks)
    words = f"experiment={presets}", "seed=0,1", "tracking=none", "sweep.workers=1", "name=all"
    result = process("train", "-m", *words, cwd=folder)
    assert result.code == 0, result.err
    runs = Sweep(folder / "outputs/all").runs()
    return {(run.config["task"]["kind"], run.config["seed"]): run for run in runs}


@pytest.fixture(scope="class")
def solo(launcher, tmp_path_factory, task):
    run = launcher.train(request(*recipe(task), f"output_dir={tmp_path_factory.mktemp(task)}"))
    assert (run.trace().filter(like="grad/updates").sum() > 0).all(), "a role never updated"
    return run


@pytest.mark.parametrize("task", tiered(TASKS, ["vae"], ALIKE), scope="class")
@pytest.mark.as_shipped
class TestEveryTask:
    @pytest.mark.parametrize("precision", tiered(UNDER_XLA, ["mixed_float16"], ["float32"]))
    def test_resume_is_exact(self, train, launcher, task, precision):
        words = recipe(task, *UNDER_XLA[precision])
        whole, cut = train(*words), interrupted_at(launcher, 3, *words)
        train(*words, "seed=2")  # This overwrites any state that a checkpoint would miss.
        launcher.resume(cut)
        np.testing.assert_equal(*(dict(r.checkpoints.select("last").state) for r in (cut, whole)))
        pd.testing.assert_frame_equal(cut.trace(), whole.trace(), check_exact=True)
        assert cut.summary["best"] == whole.summary["best"]

    @pytest.mark.exhaustive
    def test_a_sweeps_job_equals_the_run_alone(self, swept, solo, task):
        other, same = (swept[task, seed].summary["weights_sha256"] for seed in (0, 1))
        assert other != same == solo.summary["weights_sha256"]

    @pytest.mark.parametrize("precision", tiered(MIXED, ["mixed_float16"], ["mixed_bfloat16"]))
    def test_mixed_precision_trains_every_role(self, train, solo, task, precision):
        run = train(*recipe(task, *UNDER_XLA.get(precision, [f"precision={precision}"])))
        assert run.summary["status"] == "finished"
        assert not run.trace().filter(like="grad/skipped").any(axis=None)
        ours, exact = (
            r.trace().filter(regex="^grad/norm($|/)").bfill().iloc[0] for r in (run, solo)
        )
        np.testing.assert_allclose(ours, exact, rtol=0.2)
        assert run.summary["weights_sha256"] != solo.summary["weights_sha256"]

    @pytest.mark.parametrize(
        "how", ["accumulated", pytest.param("replicas", marks=pytest.mark.exhaustive)]
    )
    def test_a_split_batch_gives_the_same_updates(self, train, solo, task, how):
        half = f"train.batch_size={solo.config['train']['batch_size'] // 2}"
        split = {
            "accumulated": [half, "train.accumulate=2"],
            "replicas": ["strategy=mirrored", "strategy.replicas=2"],
        }[how]
        if task == "triplet":  # The one loss that couples a batch's examples.
            with pytest.raises(runner.ConfigError, match="compares the examples of a batch"):
                train(*recipe(task, *split))
        else:
            run = train(*recipe(task, *split))
            np.testing.assert_allclose(
                losses_and_norms(run), losses_and_norms(solo), rtol=1e-3, atol=1e-5
            )
