"""Whenever a run or a sweep is killed, resuming it gives what it would have given."""

import contextlib
import os
import shutil
import signal
import subprocess
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest

from runner import Run
from runner.runs.run import Sweep
from support import RUNNER, cli, process, store, wait_for

STATEFUL = ["model.dropout=0.2", "model.batch_norm=true", "schedule=cosine", "clip=percentile"]


def assert_same(run, whole):
    keys = ("status", "step", "best", "weights_sha256")
    assert [run.summary[key] for key in keys] == [whole.summary[key] for key in keys]
    pd.testing.assert_frame_equal(run.trace(), whole.trace(), check_exact=True)


def assert_tracked_once(runs):
    client, tracked = store()
    for run in runs:
        (entry,) = (t for t in tracked if t.data.tags["runner.run_id"] == run.summary["run_id"])
        assert entry.info.status == "FINISHED"
        rows = run.table("metrics").read().to_pandas()
        for name in ("train/loss", "grad/norm", "val/accuracy", "layer/head/kernel/update_ratio"):
            history = client.get_metric_history(entry.info.run_id, name)
            points = sorted((point.step, point.value) for point in history)
            np.testing.assert_allclose(points, rows[rows["name"] == name][["step", "value"]], 1e-9)


@pytest.mark.slow
def test_between_any_two_changes_to_the_folder(train, launcher, monkeypatch, count):
    """A copy made just before a file is renamed or removed is what a kill there would leave."""
    folder, copies = Path("outputs/job"), []

    def copying(change):
        def copy_first(*arguments, **keywords):
            if folder.exists() and "outputs" in str(arguments[0]) and Path(arguments[0]).exists():
                copies.append(shutil.copytree(folder, f"copies/{len(copies)}"))
            return change(*arguments, **keywords)

        return copy_first

    with monkeypatch.context() as patch:
        for name in ("replace", "unlink"):
            patch.setattr(os, name, copying(getattr(os, name)))
        often = ["train.steps=60", "eval.every=8", "log.every=6", "checkpoint.every=10"]
        whole = train(*STATEFUL, *often, "checkpoint.keep=1", "compile=graph", "name=job")
    assert len(copies) > 20
    for copy in copies:
        assert_same(launcher.resume(Run(copy)), whole)
    count(f"{len(copies)} states that a kill can leave in a run's folder, each resumed")


class Victim:
    """A real command, with the processes that it has started."""

    def __init__(self, *words):
        self.child = subprocess.Popen(
            [*RUNNER, *words], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        )
        self._family = set()

    def until(self, condition, pause=0.01):
        while self.child.poll() is None and not condition():
            time.sleep(pause)

    def kill(self, *, family):
        """With `family`, as when the machine goes down. Returns whether it was still running."""
        self.child.send_signal(signal.SIGSTOP)  # At once, since finding its family takes a while.
        with contextlib.suppress(psutil.Error):
            self._family |= set(psutil.Process(self.child.pid).children(recursive=True))
        self.child.kill()
        for member in self._family if family else ():
            with contextlib.suppress(psutil.Error):
                member.kill()
        wait_for(lambda: not any(map(lives, self._family)))
        errors = self.child.communicate()[1]
        assert self.child.returncode in (0, -signal.SIGKILL), errors
        return self.child.returncode != 0


def lives(member):
    with contextlib.suppress(psutil.Error):
        return member.is_running() and member.status() != psutil.STATUS_ZOMBIE
    return False


def written_since(folder, pattern):
    known = set(folder.glob(pattern))

    def written():
        with contextlib.suppress(OSError):
            return set(folder.glob(pattern)) - known

    return written


def stage_hit(run, victim, trained):
    """Where a kill landed, by what it left on disk."""
    if any(run.dir.glob(f"**/.*.{victim.child.pid}.partial")):
        return "saving"
    if not trained():
        return "start-up"
    return "uploading" if run.summary["status"] == "finished" else "training"


@pytest.mark.exhaustive
def test_real_runs(train, size, chance, count):
    """Each run is killed at several stages, and continued by `resume` or the same command."""
    recipe = [*STATEFUL, "schedule.warmup=50", "train.steps=12000", "checkpoint.every=300"]
    whole, runs, kills = train(*recipe, "output_dir=alone"), [], Counter()
    stages = size(
        ["training", "saving", "uploading"],
        ["start-up", "start-up", "training", "saving", "training", "saving", "uploading"],
    )
    while kills.total() < size(1, 160):
        run = Run(f"outputs/run{len(runs)}")
        words = ["train", *recipe, f"name={run.dir.name}"]
        for stage in stages:
            victim = Victim(*(["resume", run.dir.name] if stage == "saving" else words))
            trained = written_since(run.dir, "checkpoints/step-*")
            if stage == "start-up":
                end = time.monotonic() + chance.uniform(0, 8)
                victim.until(lambda end=end, trained=trained: time.monotonic() > end or trained())
            elif stage == "uploading":
                summary = run.dir / "summary.json"
                victim.until(lambda f=summary: f.exists() and '"finished"' in f.read_text())
                time.sleep(chance.uniform(0, 0.3))
            else:
                victim.until(trained)
                time.sleep(chance.uniform(0, 0.3))
                if stage == "saving":
                    victim.until(written_since(run.dir, "*/.*.partial"), pause=0.0001)
            if victim.kill(family=stage == "uploading" or chance.random() < 0.5):
                kills[stage_hit(run, victim, trained)] += 1
            assert stage not in ("training", "saving") or run.summary["status"] == "interrupted"
        assert (result := cli(*words)).code == 0, result.err
        assert_same(run, whole)
        runs.append(run)
    assert_tracked_once(runs)
    count(f"{kills.total()} kills of {len(runs)} runs: {dict(kills)}")


@pytest.mark.exhaustive
def test_real_sweeps(train, size, chance, count):
    recipe = ["clip=global_norm", "train.steps=1500", "checkpoint.every=300"]
    seeds, turns = size((3, 1), (12, 5))
    alone = [train(*recipe, f"seed={seed}", "output_dir=alone") for seed in range(seeds)]
    kills, sweeps = 0, []
    while kills < size(1, 40):
        sweep = Sweep(f"outputs/sweep{len(sweeps)}")
        workers = f"sweep.workers={chance.choice(size([1], [1, 2]))}"
        words = ["train", "-m", *recipe, f"seed=range({seeds})", workers, f"name={sweep.dir.name}"]
        for _ in range(turns):
            victim = Victim(*words)
            victim.until(written_since(sweep.dir, "*/checkpoints/step-*"))
            time.sleep(chance.uniform(0, 0.5))
            kills += victim.kill(family=chance.random() < 0.5)
            words = ["resume", sweep.dir.name]
        assert (result := process(*words)).code == 0, result.err
        for run, whole in zip(sweep.runs(), alone, strict=True):
            assert_same(run, whole)
        sweeps.append(sweep)
        assert_tracked_once(sweep.runs())
    count(f"{kills} kills of {len(sweeps)} sweeps")
