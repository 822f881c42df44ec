"""Promises that every task keeps. Tasks are found in conf/, so none can be missed."""

import functools

import numpy as np
import pandas as pd
import pytest
import yaml

import runner
from runner.config.overrides import parse
from runner.runs.run import Sweep
from small import SMALL
from support import choices, interrupted_at, process, request, tiered, write

COMMON = ["train.steps=8", "eval.every=4", "tracking=none", "seed=1"]
TASKS = choices("task")
MIXED = [kind for kind in choices("precision") if kind != "float32"]


def recipe(task, *more):
    return [f"task={task}", *COMMON, *SMALL[task], *more]


def figures(run):
    return run.trace().filter(regex="^(train/loss|grad/norm($|/)|grad/updates|grad/skipped)")


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    """One real sweep, in which each task's job takes over the program of another seed's."""
    folder = tmp_path_factory.mktemp("sweep")
    for task in TASKS:
        preset = {"defaults": [{"override /task": task}]}
        for override in parse([*COMMON[:2], *SMALL[task]]):
            node = functools.reduce(lambda n, k: n.setdefault(k, {}), override.path[:-1], preset)
            node[override.path[-1]] = override.value
        write(
            folder / f"conf/experiment/small_{task}.yaml",
            f"# @package _global_\n{yaml.dump(preset)}",
        )
    presets = ",".join(f"small_{task}" for task in TASKS)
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


@pytest.mark.parametrize("task", tiered(TASKS, quick=["vae"]), scope="class")
class TestEveryTask:
    def test_resume_is_exact(self, train, launcher, solo, task):
        cut = interrupted_at(launcher, 3, *recipe(task))
        train(*recipe(task, "seed=2"))  # This overwrites any state that a checkpoint would miss.
        launcher.resume(cut)
        np.testing.assert_equal(*(dict(r.checkpoints.select("last").state) for r in (cut, solo)))
        pd.testing.assert_frame_equal(cut.trace(), solo.trace(), check_exact=True)
        assert cut.summary["best"] == solo.summary["best"]

    @pytest.mark.slow
    def test_a_sweeps_job_equals_the_run_alone(self, swept, solo, task):
        other, same = (swept[task, seed].summary["weights_sha256"] for seed in (0, 1))
        assert other != same == solo.summary["weights_sha256"]

    @pytest.mark.parametrize("precision", tiered(MIXED, ["mixed_float16"], ["mixed_bfloat16"]))
    def test_mixed_precision_trains_every_role(self, train, solo, task, precision):
        # One under XLA, and one as a graph, which takes far less time to make.
        how = "precision.loss_scale=16" if precision == "mixed_float16" else "compile=graph"
        run = train(*recipe(task, f"precision={precision}", how))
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
            "accumulated": [half, "train.accumulate=2", "compile=graph"],
            "replicas": ["strategy=mirrored", "strategy.replicas=2"],
        }[how]
        if task == "triplet":  # The one loss that couples a batch's examples.
            with pytest.raises(runner.ConfigError, match="compares the examples of a batch"):
                train(*recipe(task, *split))
        else:
            run = train(*recipe(task, *split))
            np.testing.assert_allclose(figures(run), figures(solo), rtol=1e-3, atol=1e-5)
