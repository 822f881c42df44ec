"""Sweeps on Ray, and through Hydra's own launchers."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from runner.runs.run import Run, Sweep
from support import cli, loopback_only, process, program_on_path, store, write

SCENARIOS = Path(__file__).with_name("cluster_scenarios.py")
SPARSE = ["log.every=5000", "eval.every=5000", "checkpoint.every=5000"]


def scenario(prefix, *words, code=0):
    command = [*prefix, sys.executable, SCENARIOS, *words]
    done = subprocess.run(command, capture_output=True, text=True, timeout=1500)
    logs = "".join(f"\n{log}:\n{log.read_text()[-3000:]}" for log in Path().glob("*.log"))
    assert done.returncode == 0, done.stderr + logs
    seen = json.loads(done.stdout)
    assert seen["code"] == code, logs
    return seen


def assert_it_went_on_from_its_checkpoint(seen, train):
    run = Run(Path("outputs/s", seen["job"]))
    assert 0 < seen["saved"] < run.summary["step"]
    rows = run.table("metrics").read().to_pylist()
    early = [row["time"] for row in rows if row["step"] <= seen["saved"]]
    assert max(early) < seen["time"] < rows[-1]["time"]
    unbroken = train(*run.summary["overrides"], "output_dir=alone")
    assert run.summary["weights_sha256"] == unbroken.summary["weights_sha256"]


def assert_finished_and_tracked(jobs):
    assert [run.summary["status"] for run in Sweep("outputs/s").runs()] == ["finished"] * jobs
    assert [run.info.status for run in store()[1]] == ["FINISHED"] * (jobs + 1)


@pytest.mark.exhaustive
def test_a_two_node_ray_sweep_checks_what_is_shared_and_outlives_a_node(train):
    pytest.importorskip("ray", reason="needs the ray extra")
    # Enough work that the second node's worker is ready before the first has done it all.
    seen = scenario(loopback_only(), "ray", "seed=range(4)", "train.steps=30000", *SPARSE)
    assert seen["unshared"] == 2
    assert "doesn't share" in Path("unshared.log").read_text()
    assert not list(Path("private").iterdir())
    assert_finished_and_tracked(4)
    assert_it_went_on_from_its_checkpoint(seen, train)


@pytest.mark.exhaustive
def test_a_local_ray_is_private_and_ctrl_c_saves_its_job_and_leaves_no_process():
    pytest.importorskip("ray", reason="needs the ray extra")
    words = "seed=0,1", "train.steps=1000000", "sweep.workers=1", "tracking=none", *SPARSE
    seen = scenario(loopback_only(), "local_ray", *words, code=130)
    assert (seen["left"], seen["hosts"], seen["has_token"]) == ([], ["127.0.0.1"], True)
    (run,) = Sweep("outputs/s").runs()
    assert run.summary["reason"] == "the sweep was stopped"
    assert run.summary["step"] == run.checkpoints.steps()[-1]


def test_a_ray_address_where_nothing_listens_is_refused_at_once():
    pytest.importorskip("ray", reason="needs the ray extra")
    with socket.create_server(("127.0.0.1", 0)) as ours:
        ours.shutdown(socket.SHUT_RDWR)
        address = f"sweep.address=127.0.0.1:{ours.getsockname()[1]}"
        result = cli("train", "-m", "seed=0,1", "sweep.engine=ray", address)
    assert result.code == 2
    assert "No Ray cluster answers" in result.err


@pytest.mark.exhaustive
def test_a_requeued_slurm_job_saves_and_continues(train):
    pytest.importorskip("submitit", reason="needs the slurm extra")
    program_on_path("slurmctld")
    if os.geteuid():
        pytest.skip("Slurm's daemons need root")
    # They set their groups, which a user namespace forbids. So this is a network namespace only.
    prefix = ["-n" if word == "-rn" else word for word in loopback_only()]
    seen = scenario(prefix, "slurm", "train.steps=60000,10", *SPARSE)
    assert "Restarts=1" in seen["slurm"]
    assert not seen["stopped"].get("killed")
    assert seen["stopped"]["step"] == seen["saved"]
    assert_finished_and_tracked(2)
    assert_it_went_on_from_its_checkpoint(seen, train)
    assert len(json.loads(cli("compare", "s", "--json").out)) == 2
    assert "2 of them done" in cli("resume", "s", "tracking=none").err


@pytest.mark.exhaustive
def test_a_joblib_sweep_dies_with_its_parent_and_resumes_through_joblib(background, train):
    pytest.importorskip("hydra_plugins.hydra_joblib_launcher", reason="needs its Hydra plugin")
    words = ["seed=0,1", "model.hidden=[8]", "train.steps=30000", *SPARSE, "name=s"]
    parent = background("train", "-m", *words, "hydra/launcher=joblib", "hydra.launcher.n_jobs=2")
    run = Run("outputs/s/0000")
    parent.wait_until(lambda: any(run.checkpoints.steps()))
    parent.kill_and_see_every_child_end()
    assert run.summary["status"] == "interrupted"

    again = background("resume", "s", "hydra.launcher.n_jobs=1")
    assert again.wait(600) == 0, again.text
    assert "Hydra's launcher joblib" in again.text
    assert_finished_and_tracked(2)
    unbroken = train(*run.summary["overrides"], "output_dir=alone")
    assert run.summary["weights_sha256"] == unbroken.summary["weights_sha256"]


@pytest.mark.slow
def test_a_launcher_writes_no_secret_of_a_preset_to_disk():
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher", reason="needs the slurm extra")
    write("conf/experiment/team.yaml", "# @package _global_\ntracking: {tags: {password: hunter2}}")
    words = [
        "experiment=team",
        "train.steps=2",
        "compile=eager",
        "model.hidden=[]",
        "hydra/launcher=submitit_local",
    ]
    result = process("train", "-m", *words)
    assert result.code == 0, result.err
    files = [file for file in Path("outputs").rglob("*") if file.is_file()]
    assert any(file.suffix == ".pkl" for file in files)
    assert [file for file in files if b"hunter2" in file.read_bytes()] == []


def test_a_secret_that_a_job_needs_is_not_handed_to_a_launcher():
    write("conf/model/mine.yaml", "_target_: mine.build\ntoken: hunter2\n")
    result = cli("train", "-m", "model=mine", "hydra/launcher=joblib", "tracking=none")
    assert (result.code, "model.token holds a secret" in result.err) == (2, True)
    assert not Path("outputs").exists()


SCRIPT = """
import keras, numpy as np

x = np.random.normal(size=(4000, 2))
model = keras.Sequential([keras.layers.Dense(1)])
model.compile("sgd", "mse")
model.fit(x, x[:, 0], batch_size=1, epochs=1, verbose=0)
open("done.txt", "w").write("yes")
"""


@pytest.mark.exhaustive
def test_a_script_on_ray_is_saved_by_ctrl_c_and_leaves_no_process():
    pytest.importorskip("ray", reason="needs the ray extra")
    write("train.py", SCRIPT)
    words = "seed=0,1", "train.epochs=1000", "sweep.workers=1", "tracking=none"
    assert scenario(loopback_only(), "local_ray", *words, code=130)["left"] == []
    (run,) = Sweep("outputs/s").runs()
    assert (run.summary["status"], run.summary.get("killed")) == ("interrupted", None)
    assert run.summary["step"] == run.checkpoints.steps()[-1]


@pytest.mark.exhaustive
def test_a_script_on_slurm_is_requeued_and_ends_as_it_would_alone():
    pytest.importorskip("submitit", reason="needs the slurm extra")
    program_on_path("slurmctld")
    if os.geteuid():
        pytest.skip("Slurm's daemons need root")
    write("train.py", SCRIPT)
    prefix = ["-n" if word == "-rn" else word for word in loopback_only()]
    words = "train.epochs=8", "threads=1", "tracking=none"
    assert "Restarts=1" in scenario(prefix, "slurm", *words)["slurm"]
    (run,) = Sweep("outputs/s").runs()
    assert (run.dir / "files/done.txt").exists() and not Path("done.txt").exists()
    assert process("train", "script=train.py", "name=alone", *words).code == 0
    assert run.summary["weights_sha256"] == Run("outputs/alone").summary["weights_sha256"]
