"""Whole runs, as a user makes them."""

import json
import signal
import subprocess
import sys
import zipfile

import gymnasium as gym
import keras
import numpy as np
import pandas as pd
import pytest

import runner
from runner.rl.collector import evaluation_seeds
from support import ROOT, RUNNER, cli, interrupted_at, request, wait_for


def assert_same_run(one, other):
    pd.testing.assert_frame_equal(one.trace(), other.trace(), check_exact=True)
    np.testing.assert_equal(*(run.checkpoints.select("last").state for run in (one, other)))


def by_hand(model, name, seed, time_limit=None):
    env, total, over = gym.make(name, time_limit), 0.0, False
    observation, _ = env.reset(seed=seed)
    while not over:
        observation, reward, *ends, _ = env.step(np.asarray(model(observation[None]))[0])
        total, over = total + reward, any(ends)
    return total


@pytest.mark.exhaustive
def test_a2c_learns_to_balance_and_evaluate_agrees(train):
    run = train("task=a2c", "train.steps=600", "task.val_episodes=5", "task.test_episodes=20")
    metrics, trace = run.summary["metrics"], run.trace()
    assert trace["env/return"].dropna().iloc[0] < 40 and metrics["test/return"] > 200
    assert metrics["env/steps"] == trace["train/weight/actor"].sum()
    scores = json.loads(cli("evaluate", run.dir, "--json").out)
    assert scores["test/return"] == run.summary["best"]["metrics"]["test/return"]
    assert scores["val/return"] == run.summary["best"]["metrics"]["val/return"]
    shorter = cli("evaluate", run.dir, "task.time_limit=30", "task.eval_seed=1", "--json")
    assert json.loads(shorter.out)["test/return"] == 30
    other = cli("evaluate", run.dir, "task.env=Acrobot-v1")
    assert other.code == 2 and "other observations or actions" in other.err


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("words", "goal"),
    [
        ("task=ppo train.steps=20", 475),
        ("task=ppo task.env=Pendulum-v1 train.steps=50", -200),
        ("task=ppo task.env=@ model=nature_cnn model.hidden=[64] train.steps=10", 0.9),
        ("task=a3c train.steps=2000", 200),
        ("task=ga3c train.steps=600", 200),
    ],
)
def test_actor_critics_learn(train, words, goal):
    catch = f"{ROOT}/benchmarks/rl_envs.py:catch"
    run = train(*(word.replace("@", catch) for word in words.split()))
    assert run.summary["best"]["metrics"]["test/return"] >= goal


@pytest.mark.exhaustive
def test_a_killed_run_resumes_as_an_unbroken_one(train, launcher, small, project):
    words = small("dqn", "train.steps=1500", "checkpoint.every=100", "eval.every=500")
    words += ["task.normalize_observations=true", "task.replay_size=300", "compile=graph"]
    command = [*RUNNER, "train", *words, "tracking=none", "name=cut"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as child:
        cut = runner.Run(project / "outputs/cut")
        wait_for(lambda: max(cut.checkpoints.steps(), default=0) >= 200)
        child.send_signal(signal.SIGKILL)
    assert cut.summary["status"] != "finished"
    launcher.resume(cut)
    assert_same_run(cut, train(*words))


def test_an_environment_that_cannot_be_restored_restarts_its_episode(launcher, small, envs, caplog):
    run = interrupted_at(launcher, 1, *small("a2c", f"task.env={envs}live", "compile=eager"))
    assert "restarts" not in caplog.text
    launcher.resume(run)
    assert run.summary["status"] == "finished" and caplog.text.count("restarts the episode") == 1


@pytest.mark.slow
def test_an_exported_policy_takes_raw_observations_and_needs_only_keras(train, small):
    words = [
        "task.env=Pendulum-v1",
        "task.normalize_observations=true",
        "task.shared_optimizer=true",
    ]
    run = train(*small("a2c", *words, "clip=global_norm", "compile=graph"))
    assert run.summary["metrics"]["grad/clip_rate"] == 1
    assert cli("export", run.dir, "--output", "policy.keras").code == 0
    assert '"runner' not in zipfile.ZipFile("policy.keras").read("config.json").decode()
    model = keras.saving.load_model("policy.keras")
    returns = [by_hand(model, "Pendulum-v1", seed, 12) for seed in evaluation_seeds("test", 2, 0)]
    assert np.mean(returns) == pytest.approx(run.summary["best"]["metrics"]["test/return"], 1e-4)
    np.save("states.npy", states := np.float32([[1, 0, 0], [0, 1, -3]]))
    assert cli("predict", run.dir, "states.npy", "--output", "actions.csv").code == 0
    np.testing.assert_allclose(pd.read_csv("actions.csv")["prediction"], model(states)[:, 0], 1e-5)


@pytest.mark.parametrize(
    ("task", "env", "reached"),
    [
        ("ddpg", "truncated_box", [[0.1, -30], [0.7, 10]]),
        ("a2c", "truncated_box", [[0.1, -30], [0.7, 10]]),
        ("a2c", "unbounded", [[-100, -100], [100, 100]]),
        ("dqn", "from_minus_one", [-1, 1]),
    ],
)
def test_actions_stay_within_the_environments_space(build, envs, task, env, reached):
    """These environments assert that they do."""
    noisy = ["task.action_noise=5", "task.random_steps=0"] * (task == "ddpg")
    program = build(task, f"task.env={envs}{env}", "model.hidden=[]", *noisy)
    model = program.task.model
    kernel = [[-100, 0, 100]] if task == "dqn" else [[100, 100]]
    model.set_weights([np.float32(kernel), np.zeros(len(kernel[0]))])
    program.collect(0)
    assert program.evaluate("val")["val/return"] == 6
    actions, space = np.asarray(model(np.float32([[-1], [1]]))), program.task.collector._envs[0].env
    np.testing.assert_allclose(actions, reached, 1e-6)
    assert all(map(space.action_space.contains, actions))


def test_images_are_stored_as_bytes_and_scaled_in_the_model(build, envs):
    words = [f"task.env={envs}images", "model=cnn", "model.filters=[2]", "compile=eager"]
    program = build("dqn", *words)
    rows, _ = program.run(program.collect(0)[0], 0, 1)
    assert rows["grad/norm"][0] > 0 and program.evaluate("val")["val/return"] == 6
    assert program.state.snapshot()["host/replay/observations"].dtype == np.uint8
    assert np.asarray(program.task.scaler(keras.ops.full((1, 4, 4, 1), 255.0))).max() == 1


def test_actor_and_critic_share_a_torso_on_pictures(train, small, envs):
    words = [f"task.env={envs}stacked_images", "model=nature_cnn", "model.filters=[2]"]
    run = train(*small("ppo", *words, "train.steps=1", "compile=eager"))
    state = run.checkpoints.select("last").state
    kernels = [a.shape for name, a in state.items() if "weights/" in name and "kernel" in name]
    assert sorted(kernels) == [(2, 8), (8, 3), (8, 8, 3, 2)]  # Two logits and a value.
    assert cli("export", run.dir, "--output", "policy.keras").code == 0
    model = keras.saving.load_model("policy.keras")
    *rest, kernel, _ = model.get_weights()
    model.set_weights([*rest, 0 * kernel, np.float32([0, 1, 9])])
    assert list(model(np.zeros((1, 3, 4, 4, 1)))) == [1]  # The value is no action.


def test_gail_never_sees_the_environments_reward(build, envs, launcher):
    expert = launcher.cache.data(request("task=gail").config).splits["train"]
    assert len(expert) == 10 * 500  # The scripted expert never drops the pole.
    np.savez("expert.npz", observations=expert.x, actions=expert.y[:, None])
    programs = [
        build("gail", f"task.env={env}", "task.demonstrations=expert.npz", "compile=eager")
        for env in ("CartPole-v1", f"{envs}cartpole_that_pays_badly")
    ]
    start = programs[0].state.weights_sha256()
    rows = [program.run(program.collect(0)[0], 0, 1)[0] for program in programs]
    assert rows[0]["env/return"] > 0 > rows[1]["env/return"] and rows[0]["policy/accepted"]
    assert start != programs[0].state.weights_sha256() == programs[1].state.weights_sha256()


def test_demonstrations_come_from_an_earlier_run(train, launcher, small):
    expert = train(*small("ddpg", "train.steps=0", "compile=eager"))
    words = small("gail", "task.demonstrations=last", "task.demonstration_episodes=3")
    job = launcher.cache.assemble(request(*words, "task.env=Pendulum-v1").config)
    steps = job.data.splits["train"]
    assert job.config["task"]["demonstrations"] == str(expert.dir) and len(steps) == 3 * 12
    np.testing.assert_allclose(2 * steps.y, runner.load(expert)(steps.x), atol=1e-5)
    with pytest.raises(runner.ConfigError, match="holds no policy for the observations"):
        train(*words)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("task=dqn task.env=Cartpole-v1", "Did you mean CartPole-v1? With Discrete actions it can"),
        ("task=a2c task.env=nowhere:Thing-v0", "No module named 'nowhere'"),
        ("task=dqn task.env=Pendulum-v1", "can handle it: a2c, a3c, ddpg, ga3c, gail, ppo,"),
        ("task=ddpg task.env=CartPole-v1", "can handle it: a2c, a3c, dqn, ga3c, gail, ppo,"),
        ("task=ddpg task.env=@unbounded", "can handle it: a2c, a3c, ga3c, gail, ppo, reinforce,"),
        ("task=a2c task.env=@buttons", "has MultiBinary(3). No task can"),
        ("task=a2c task.env=@normalized", "and set task.normalize_observations=true."),
        ("task=dqn task.env=@normalized_reward", "NormalizeReward keeps running statistics"),
        ("task=dqn task.env=@centred_by_hand", "Centred keeps running statistics"),
        ("task=a2c task.env=@several", "Return one gymnasium.Env"),
        ("task=a2c task.env=@missing", "no function missing. Write task.env as FILE.py:FUNCTION"),
        ("task=a2c task.env=@of_size", "task.env is called as of_size()"),
        ("task=a2c task.potential=@truncated", "is called as truncated(observations)"),
        ("task=a2c task.potential=@terminating.py:phi", "There is no Python file"),
        ("task=a2c train.batch_size=30", "a multiple of task.envs"),
        ("task=ppo task.minibatches=7", "can't be cut into 7 equal minibatches"),
        ("task=ga3c train.batch_size=30", "a multiple of task.rollout_steps"),
        ("task=a3c task.workers=0", "needs task.workers=1 or more"),
        ("task=ga3c strategy=multi_worker", "has one learner"),
        ("task=a2c train.epochs=3", "has no use for train.epochs"),
        ("task=dqn loss=mse", "has no use for loss"),
        ("task=trpo roles.actor.optimizer=sgd", "has no use for roles.actor.optimizer"),
        ("task=trpo roles.actor={schedule:cosine}", "Remove roles.actor.schedule"),
        ("task=trpo roles.actor.clip=global_norm", "would do nothing"),
        ("task=gail constraints=[max_norm]", "roles.critic.constraints"),
        ("task=trpo groups.top.match=head", "roles.critic.groups"),
        ("task=trpo model.dropout=0.1", "networks.critic.dropout"),
        ("task=gail task.demonstrations=gone", "task.demonstrations needs an .npz file or a run"),
        ("task=gail task.env=Acrobot-v1", "Only CartPole has a scripted expert"),
    ],
)
def test_what_cannot_work_is_refused(words, said, envs, project):
    result = cli("train", *(word.replace("@", envs) for word in words.split()), "tracking=none")
    assert result.code == 2 and said in " ".join(result.err.split())
    assert not list(project.glob("outputs/*"))


@pytest.mark.parametrize(
    ("arrays", "said"),
    [
        ({"obs": np.zeros((3, 4))}, "has no observations, only: obs"),
        ({"observations": np.zeros((3, 5)), "actions": [0, 1, 0]}, "need (steps, 4)"),
        ({"observations": np.zeros((4, 4)), "actions": [0, 1, 0]}, "4 observations and 3 actions"),
        ({"observations": np.zeros((3, 4)), "actions": [0, 0.5, 2]}, "whole numbers from 0 to 1"),
        ({"observations": np.full((1, 4), np.nan), "actions": [0]}, "not all finite numbers"),
        ({"observations": np.eye(2, 4, -1) * 1e39, "actions": [0, 1]}, "float32, first in row 1"),
        ({"observations": np.zeros((1, 4)), "actions": ["left"]}, "are text"),
        ({"observations": np.array([{}]), "actions": [0]}, "which need pickle"),
    ],
)
def test_bad_demonstrations_are_refused(arrays, said):
    np.savez("expert.npz", **arrays)
    result = cli("train", "task=gail", "task.demonstrations=expert.npz", "tracking=none")
    assert result.code == 2 and said in " ".join(result.err.split())


def test_demonstrations_whose_pixels_were_scaled_are_refused(envs, launcher):
    config = request("task=gail", f"task.env={envs}images", "task.demonstrations=a.npz").config
    np.savez("a.npz", observations=np.full((2, 4, 4), 80 / 255), actions=[0, 1])
    with pytest.raises(runner.ConfigError, match="whole numbers from 0 to 255"):
        launcher.cache.data(config)
    np.savez("a.npz", observations=np.full((2, 4, 4), 80.0), actions=[0, 1])
    assert (launcher.cache.data(config).splits["train"].x == 80).all()


@pytest.mark.parametrize(
    "words",
    [
        "@frozen_statistics",
        "@noisy",
        "@cartpole_that_pays_badly",
        "@wrapped_stock",
        "@normalized task.stateful_wrappers=true",
    ],
)
def test_wrappers_that_learn_nothing_are_accepted(launcher, envs, words):
    config = request("task=a2c", *f"task.env={words}".replace("@", envs).split()).config
    assert launcher.cache.data(config).spec.outputs == 2


@pytest.mark.slow
def test_an_unknown_environment_is_refused_before_tensorflow_loads():
    code = "import sys; from runner.cli import main; "
    code += "print(main(sys.argv[1:]), 'tensorflow' in sys.modules)"
    command = [sys.executable, "-c", code, "train", "task=dqn", "task.env=Nowhere-v0"]
    assert subprocess.run(command, capture_output=True, text=True).stdout.split() == ["2", "False"]
