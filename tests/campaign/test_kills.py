"""Whenever a run or a sweep is killed, resuming it gives what it would have given."""

import contextlib
import shutil
import time
from pathlib import Path

import numpy as np
import pytest

from campaign.kinds import KINDS, States, assert_same, go_back_to, outcome, runs_in, succeed
from campaign.tally import SHARE, portions, size
from campaign.victims import Victim
from support import store, tiered

STAGES = ["start-up", "start-up", "training", "saving", "training", "saving", "uploading"]


@pytest.mark.parametrize(
    "kind", tiered(KINDS, exhaustive=KINDS.keys() - {"arrays", "script"}), indirect=True
)
@pytest.mark.usefixtures("quickly")
def test_between_any_two_changes_to_the_folder(kind, chance, tally, tmp_path_factory):
    """Those changes include `runner clean`'s. It also comes before every third resume."""
    settings = "tracking=none", "checkpoint.keep=1", "compile=graph"
    words = kind.start(kind.short, "name=job", *settings)
    with (states := States(tmp_path_factory.mktemp("states"))).recorded():
        succeed(*words)
        whole = outcome()
        succeed("clean", "--yes")
    assert len(states.copies) > 20
    assert len(runs_in("outputs")[0].summary["rescues"]) == kind.rescues
    every = len(states.copies)
    short, full = {"arrays": (every, every), "fit": (2, every), "script": (2, every)}.get(
        kind.name, (2, 15)
    )
    for copy in chance.sample(states.copies, size(short, full)):
        with tally.case(f"state {copy}"):
            go_back_to(copy)
            if int(copy.name) % 3 == 0:
                succeed("clean", "--yes")
            succeed(*words)
            assert_same(outcome(), whole)
            tally.count("resumed")
    tally.close(f"states of the folder, {kind.name}")


def assert_tracked_once(runs):
    client, tracked = store()
    for run in runs:
        (entry,) = (t for t in tracked if t.data.tags["runner.run_id"] == run.summary["run_id"])
        assert entry.info.status == "FINISHED"
        rows = run.table("metrics").read().to_pandas()
        assert len(rows) > 4
        for name, own in rows.groupby("name"):
            history = client.get_metric_history(entry.info.run_id, name)
            points = sorted((point.step, point.value) for point in history)
            own = own[["step", "value"]].drop_duplicates("step").replace([np.inf, -np.inf], np.nan)
            columns = 1 if name.startswith("speed/") else 2  # Steps taken again are timed again.
            np.testing.assert_allclose(
                np.array(points)[:, :columns], own.iloc[:, :columns], 1e-9, err_msg=name
            )


def written_since(*patterns):
    def found():
        return {file for pattern in patterns for file in Path("outputs").glob(pattern)}

    def written():
        with contextlib.suppress(OSError):
            return found() - known

    known = found()
    return written


def have_finished(count):
    with contextlib.suppress(OSError):
        files = [*Path("outputs").glob("job*/summary.json")]
        ended = sum('"status": "finished"' in file.read_text() for file in files)
        return ended + len([*Path("outputs").glob("job/earlier/*")]) == count
    return False


def start_again():
    """The MLflow store stays."""
    for folder in Path("outputs").glob("job*"):
        shutil.rmtree(folder)
    for name in ("report.json", "best.weights.h5"):
        Path(name).unlink(missing_ok=True)


def rounds_until(kills, tally):
    for _ in range(kills + 5):
        yield
        if tally.counts.total() >= kills:
            return
    pytest.fail(f"Too few kills landed: {tally.counts}")


def kill_at(stage, words, chance, start_up, training, runs):
    """Returns where the kill landed, by what it left on disk, or None if it came too late."""
    trained = written_since("job*/checkpoints/step-*")
    victim = Victim(*words, fresh=stage != "start-up" and chance.random() < 0.04)
    if stage == "start-up":
        end = chance.uniform(0, start_up)
        victim.until(lambda: victim.age > end or trained())
    elif stage == "uploading":
        victim.until(lambda: have_finished(runs))
        time.sleep(chance.uniform(0, 0.1))
    else:
        victim.until(trained)
        time.sleep(chance.uniform(0, training / 6))
        if stage == "saving":
            victim.until(written_since("job*/*/.*.partial"), pause=0.0001)
    if not victim.kill(family=stage == "uploading" or chance.random() < 0.5):
        return None
    assert {run.summary["status"] for run in runs_in("outputs")} <= {"interrupted", "finished"}
    if any(Path("outputs").rglob(f".*.{victim.pid}.partial")):
        return "in saving"
    return "in uploading" if have_finished(runs) else "in training" if trained() else "in start-up"


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("kind", "kills"),
    [
        pytest.param(name, *lot.values, id=f"{name}-{lot.id}")
        for name in KINDS
        for lot in portions(1, *((168, 28) if name == "arrays" else (14, 14)))
    ],
    indirect=["kind"],
)
def test_real_runs(kind, kills, chance, tally):
    """Each run is killed at several stages, and continued by `resume` or the same command."""
    mode = f"compile={chance.choice(['auto', 'graph', 'graph'])}"
    words, resume = kind.start(kind.long, "name=job", mode), kind.resume("job", kind.long, mode)
    unbroken = Victim(*words, "tracking=none")
    unbroken.until(written_since("job*/checkpoints/step-*"))
    start_up = unbroken.age
    unbroken.finish()
    training = unbroken.age - start_up
    whole, runs = outcome(), len(runs_in("outputs"))
    assert len(runs_in("outputs")[0].summary["rescues"]) == kind.rescues
    stages = STAGES if SHARE else ["training", "saving", "uploading"]
    for _ in rounds_until(kills, tally):
        start_again()
        with tally.case(f"the run after {tally.counts.total()} kills"):
            for stage in stages:
                line = resume if stage == "saving" else words
                if landed := kill_at(stage, line, chance, start_up, training, runs):
                    tally.count(landed)
            Victim(*words).finish()
            assert_same(outcome(), whole)
            assert_tracked_once(runs_in("outputs"))
    tally.close(f"kills, {kind.name}")


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("kind", "kills"),
    [
        pytest.param(name, *lot.values, id=f"{name}-{lot.id}")
        for name, full in {"arrays": 40, "script": 10}.items()
        for lot in portions(1, full, 10)
    ],
    indirect=["kind"],
)
def test_real_sweeps(kind, kills, chance, tally):
    seeds, turns = (12 if kind.name == "arrays" else 5, 5) if SHARE else (3, 1)
    words = kind.start(400, "-m", f"seed=range({seeds})", "compile=graph", "name=job")
    Victim(*words, "tracking=none", "sweep.workers=1").finish()
    whole = outcome()
    for _ in rounds_until(kills, tally):
        start_again()
        line = [*words, f"sweep.workers={chance.choice([1, 2])}"]
        with tally.case(f"the sweep after {tally.counts.total()} kills"):
            for _ in range(turns):
                victim = Victim(*line)
                victim.until(written_since("job/*/checkpoints/step-*"))
                time.sleep(chance.uniform(0, 0.5))
                if victim.kill(family=chance.random() < 0.5):
                    tally.count("killed")
                line = ["resume", "job"]
            Victim(*line).finish()
            assert_same(outcome(), whole)
            assert_tracked_once(runs_in("outputs"))
    tally.close(f"kills of sweeps, {kind.name}")
