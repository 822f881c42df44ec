import shutil
from pathlib import Path

import numpy as np
import pytest

import runner
from runner.runs.run import Sweep
from runner.store.checkpoints import Checkpoint, Checkpoints, DamagedCheckpoint
from runner.store.run_folder import RunFolder
from runner.tracking import artifacts
from support import cli, interrupted_at

FROZEN = ["model.hidden=[512,4]", "groups.body.match=^dense/", "groups.body.frozen=true"]
SHORT = [*FROZEN, "compile=graph", "train.steps=40", "checkpoint.every=10", "eval.every=10"]
# It overshoots, so the best checkpoint is not the last.
WORSENING = [*SHORT, "schedule=piecewise", "schedule.factors=[1,3000]", "schedule.boundaries=[30]"]


def saved(folder, step, body):
    state = {"body": np.full(1000, body, np.float32), "head": np.array([step])}
    Checkpoints(Path(folder)).save(Checkpoint(state, {"step": step, "best": None}, ["body"]))
    return Checkpoints(Path(folder))


def files(run):
    return {file: file.read_bytes() for file in run.dir.rglob("*") if file.is_file()}


def test_a_frozen_array_is_stored_again_only_if_it_has_changed():
    for step, body in enumerate([1, 1, 2, 1]):
        checkpoints = saved("run/checkpoints", step, body)
    assert [checkpoints.read(step).state["body"][0] for step in range(4)] == [1, 1, 2, 1]
    large = [checkpoints.file(step).stat().st_size > 4000 for step in range(4)]
    assert large == [False, False, True, False]


def test_frozen_weights_that_are_lost_or_foreign_are_never_used():
    ours, theirs = saved("a/checkpoints", 0, 1), saved("b/checkpoints", 0, 2)
    shutil.copy(theirs.frozen_file, ours.frozen_file)
    with pytest.raises(DamagedCheckpoint, match="from another run"):
        ours.read(0)
    ours.frozen_file.write_bytes(b"PK")
    with pytest.raises(DamagedCheckpoint, match=r"frozen\.npz is missing or damaged"):
        ours.select("best")
    assert saved("a/checkpoints", 1, 1).read(1).state["body"][0] == 1


@pytest.mark.slow
def test_a_run_with_a_frozen_body_resumes_forks_and_uploads(train, launcher):
    whole = train(*WORSENING, "name=whole")
    body = whole.checkpoints.frozen_file.stat().st_size
    assert all(f.stat().st_size < body / 3 for f in whole.dir.glob("checkpoints/*"))
    resumed = launcher.resume(interrupted_at(launcher, 10, *WORSENING))
    assert resumed.summary["weights_sha256"] == whole.summary["weights_sha256"]

    artifacts.stage(artifacts.results(whole, "all"), Path("downloaded"))
    shutil.copy("downloaded/checkpoints/last.npz", "downloaded/checkpoints/step-000000040.npz")
    downloaded = RunFolder("downloaded").checkpoint("last").state
    np.testing.assert_equal(downloaded, whole.checkpoint("last").state)

    assert cli("fork", "whole", "--step", 35, "name=fork").code == 0
    expected = whole.summary["weights_sha256"]
    shutil.rmtree(whole.dir)
    fork = runner.Run("outputs/fork")
    assert fork.summary["weights_sha256"] == expected
    assert fork.checkpoints.file(35).stat().st_size < body / 3
    assert runner.load(fork.dir)


class TestClean:
    @pytest.fixture
    def run(self, train):
        run = train(*WORSENING, "name=run")
        assert run.summary["best"]["step"] < 40
        return run

    def test_it_deletes_only_when_told_and_what_it_keeps_loads(self, run):
        before, best = files(run), run.checkpoint("best")
        report = cli("clean").out
        assert files(run) == before
        assert cli("clean", "--yes").code == 0
        assert run.checkpoints.steps() == [best.step, 40]
        freed = sum(map(len, before.values())) - sum(map(len, files(run).values()))
        assert f"Would free {freed / 1000:.1f} kB" in report

        assert cli("clean", "run", "--keep", "best", "--yes").code == 0
        assert run.checkpoints.steps() == [best.step]
        np.testing.assert_equal(run.checkpoint("best").state, best.state)
        assert runner.load(run.dir)
        assert "checkpoints/last.npz" not in artifacts.results(run, "all")
        again = cli("clean", "--yes")
        assert ("nothing to free" in again.out, again.err) == (True, "")

    def test_an_unfinished_run_keeps_its_last_and_any_run_its_pinned_steps(self, run):
        last = run.checkpoint("last")
        run.checkpoints.save(Checkpoint(last.state, last.progress | {"pinned": [0]}))
        run.update(status="interrupted")
        cli("clean", "--keep", "best", "--yes")
        assert run.checkpoints.steps() == [0, last.best_step, 40]

    @pytest.mark.parametrize("folder", ["run", "sweep"])
    def test_a_running_run_and_the_jobs_of_a_running_sweep_are_left_alone(self, run, folder):
        steps, busy = run.checkpoints.steps(), run
        if folder == "sweep":
            busy = Sweep.create(Path("outputs/sweep"), {}, {})
            run = runner.Run(run.dir.rename(busy.dir / "0000"))
        with busy.owned():
            busy.update(status="running")
            assert "is running" in cli("clean", "--yes").err
        assert run.checkpoints.steps() == steps

    def test_a_run_whose_best_is_damaged_is_left_alone(self, run):
        run.checkpoints.file(run.summary["best"]["step"]).write_text("")
        before = files(run)
        assert "damaged" in cli("clean", "--keep", "best", "--yes").err
        assert files(run) == before
