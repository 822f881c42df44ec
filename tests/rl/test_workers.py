"""Environments in worker processes, and the agents that need them."""

import contextlib
import os
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil
import pytest

import runner
from runner.rl.agents.ga3c import Predictor
from runner.rl.collector import Collector, play
from runner.rl.environment import EnvFactory
from runner.rl.workers import WorkerPool
from runner.training.callback import Callback
from support import RUNNER, cli, interrupted_at, request, wait_for

exhaustive = pytest.mark.exhaustive


@contextlib.contextmanager
def pool_of(name, size=1, time_limit=7):
    pool = WorkerPool(name, time_limit, EnvFactory(name, time_limit).spec, size)
    try:
        yield pool
    finally:
        pool.stop()


def roll(collector, seed):
    rng, space = np.random.default_rng(seed), collector._factory.actions
    return collector.rollout(lambda raw: space.random(len(raw), rng), 10, rng)


def simulators():
    """The ids of each worker that ran `Simulator`, and of the process that it started."""
    return [tuple(map(int, file.name.split("-")[1:])) for file in Path().glob("worker-*")]


def all_ended():
    def runs(pid):
        with contextlib.suppress(psutil.NoSuchProcess):
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE

    return simulators() and not any(runs(pid) for pids in simulators() for pid in pids)


@pytest.mark.parametrize(
    ("name", "weight_key"),
    [("Pendulum-v1", None), ("@images", "trust"), pytest.param("Taxi-v4", None, marks=exhaustive)],
)
def test_workers_give_what_this_process_does(envs, name, weight_key, caplog):
    here = EnvFactory(name := name.replace("@", envs), 7)
    with pool_of(name, 2) as pool:
        local, remote = (Collector(factory, 3, weight_key) for factory in (here, pool))
        np.testing.assert_equal(roll(remote, 0), roll(local, 0))
        np.testing.assert_equal(remote.state(), local.state())
        remote.restore(local.state())
        np.testing.assert_equal(roll(remote, 1), roll(local, 1))
        same = here.actions.to_env(here.actions.random(20, np.random.default_rng(0)))
        np.testing.assert_equal(*(play(each, lambda _: same, range(25)) for each in (pool, here)))
    assert remote.metrics() == local.metrics() and not caplog.text


def test_a_workers_refusals_and_warnings_reach_the_trainer(envs, caplog):
    with pool_of(f"{envs}endless", time_limit=None) as pool:
        play(pool, lambda _: [0], [0])
        assert caplog.text.count("Set task.time_limit") == 1
        with pytest.raises(runner.ConfigError, match="not in a step's info"):
            roll(Collector(pool, 1, "weight"), 0)


def test_an_id_that_only_the_trainer_knows_is_explained(monkeypatch):
    monkeypatch.setitem(gym.registry, "Mine-v0", gym.spec("CartPole-v1"))
    with pool_of("Mine-v0") as pool, pytest.raises(runner.ConfigError, match="write MODULE:ID"):
        pool.copies(1)


@pytest.mark.slow
def test_ppo_resumes_in_workers_to_the_weights_that_it_has_without(train, launcher, small, envs):
    words = small("ppo", f"task.env={envs}Simulator", "compile=graph", "eval.every=4")
    cut = interrupted_at(launcher, 3, *words, "task.workers=2")
    assert len(simulators()) and wait_for(all_ended, 5)
    launcher.resume(cut)
    whole = train(*words)
    for key in ("weights_sha256", "best", "exact"):
        assert cut.summary[key] == whole.summary[key]
    assert whole.summary["exact"] and wait_for(all_ended, 5)


@exhaustive
@pytest.mark.parametrize("task", ["reinforce", "a2c", "trpo", "gail", "dqn", "ddpg"])
def test_workers_change_no_synchronous_agents_weights(train, small, task):
    runs = [train(*small(task, "compile=graph", f"task.workers={count}")) for count in (0, 2)]
    assert runs[0].summary["weights_sha256"] == runs[1].summary["weights_sha256"]


@pytest.mark.parametrize(
    ("task", "trouble"),
    [
        ("a3c", "kill"),
        ("ga3c", "raise"),
        pytest.param("a3c", "raise", marks=exhaustive),
        pytest.param("ga3c", "kill", marks=exhaustive),
        pytest.param("ppo", "kill", marks=exhaustive),
    ],
)
@pytest.mark.slow
def test_a_workers_trouble_ends_the_run_clearly_and_it_resumes(
    launcher, small, envs, task, trouble
):
    class Trouble(Callback):
        every = 4

        def on_due(self, trainer):
            if trainer.step == 4 and trouble == "kill":
                os.kill(simulators()[0][0], signal.SIGKILL)
            Path(trouble).touch()

    words = small(task, f"task.env={envs}Simulator", "task.workers=2", "train.steps=16")
    words += ["compile=graph", "checkpoint.every=4", "eval.every=8", "tracking=none", "name=run"]
    threads = threading.active_count()
    said = {"kill": "was killed by SIGKILL", "raise": r"(?s)broke.Traceback.*envs.py.*in step"}
    with pytest.raises(runner.RunnerError, match=said[trouble]):
        launcher.train(request(*words), callbacks=[Trouble()])
    run = runner.Run(Path("outputs/run"))
    assert run.summary["status"] == "failed" and "Simulator" in run.summary["reason"]
    assert wait_for(all_ended, 5) and threading.active_count() <= threads

    Path(trouble).unlink()
    launcher.resume(run)
    assert run.summary["status"] == "finished" and wait_for(all_ended, 5)
    trace = run.trace()
    assert list(trace["step"]) == list(range(1, 17)) and trace["env/steps"].is_monotonic_increasing
    if task != "ppo":
        assert run.summary["exact"] is False and "timing" in run.summary["exact_reason"]
        assert trace["policy/staleness"].any()
        for command in ("diagnose", "fork"):
            result = cli(command, run.dir, "--step", 11)
            assert result.code == 2 and "can't be replayed: its workers' timing" in result.err


@exhaustive
@pytest.mark.parametrize("task", ["a3c", "ga3c"])
def test_asynchronous_agents_go_through_the_commands(train, small, envs, task):
    words = [f"task.env={envs}images", "model=cnn", "model.filters=[2]", "model.batch_norm=true"]
    run = train(*small(task, *words, "precision=mixed_float16", "precision.loss_scale=16"))
    assert not run.trace()["grad/skipped"].any()
    for words in (
        "evaluate",
        "diagnose",
        "export --output a.keras",
        "fork --step 4 task.workers=3",
    ):
        command, *rest = words.split()
        assert cli(command, run.dir, *rest).code == 0
    assert not [p for p in psutil.Process().children() if "runner.rl.worker" in p.cmdline()]


@pytest.mark.slow
def test_a_killed_trainer_takes_along_a_worker_that_hangs(envs):
    code = (
        "import sys; from runner.rl import collector, environment, workers; name = sys.argv[1]; "
        "pool = workers.WorkerPool(name, None, environment.EnvFactory(name).spec, 1); "
        "collector.play(pool, lambda _: [0], [0])"
    )
    Path("hang").touch()
    with subprocess.Popen([RUNNER[0], "-c", code, f"{envs}Simulator"]) as trainer:
        try:
            wait_for(Path("hanging").exists)
        finally:
            trainer.kill()
    wait_for(all_ended, 5)


@exhaustive
@pytest.mark.parametrize(("task", "number"), [("a3c", signal.SIGKILL), ("ga3c", signal.SIGINT)])
def test_a_signal_to_the_command_leaves_no_process(launcher, small, envs, project, task, number):
    words = small(task, f"task.env={envs}Simulator", "train.steps=600", "checkpoint.every=50")
    command = [*RUNNER, "train", *words, "compile=graph", "tracking=none", "name=cut"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, start_new_session=True) as trainer:
        run = runner.Run(project / "outputs/cut")
        wait_for(lambda: max(run.checkpoints.steps(), default=0) >= 50)
        os.killpg(trainer.pid, number)  # As a terminal does.
    assert trainer.returncode in (130, -signal.SIGKILL) and wait_for(all_ended, 5)
    assert run.summary["status"] == "interrupted" and run.summary["exact"] is False
    launcher.resume(run)
    assert run.summary["status"] == "finished" and len(run.trace()) == 600


def test_the_predictor_answers_all_who_wait_in_one_batch():
    predictor = Predictor()
    predictor.policy = 7, lambda observations: 10 * observations[:, 0]
    with ThreadPoolExecutor(3) as threads:
        asked = [threads.submit(predictor.ask, np.array([[n]])) for n in range(3)]
        wait_for(lambda: predictor._requests.qsize() == 3)
        with predictor.serving():
            assert [each.result() for each in asked] == [([10 * n], 7, 3) for n in range(3)]
            with pytest.raises(IndexError):
                predictor.ask(np.zeros(1))
