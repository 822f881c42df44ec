"""Environment steps per second, beside Stable-Baselines3 with the same networks and update ratio.

    python -m venv sb3 && sb3/bin/pip install stable-baselines3
    uv run python benchmarks/rl_speed.py sb3/bin/python [dqn a2c ddpg]

Run it while nothing else does. The clock starts after the random steps and the first updates.
Neither side validates; the runner records as it always does. Each side gets one thread or all
cores, whichever it is faster with.
"""

import argparse
import json
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from speed import Figures, medians, timed
from workloads import RUNNER

from runner import Run, machine
from runner.terminal import table


@dataclass(frozen=True)
class Match:
    """Our run logs ten times. The peer's clock runs from `untimed` to `env_steps`, as ours does."""

    overrides: str
    steps: int
    untimed: int
    env_steps: int


MATCHES = {
    "dqn": Match(
        "model.hidden=[256,256] train.batch_size=64 task.collect_steps=256 task.updates=128 "
        "task.double=false clip=global_norm clip.threshold=10",
        steps=2560,
        untimed=1280,
        env_steps=5888,
    ),
    "a2c": Match(
        "model.hidden=[64,64] task.envs=8 train.batch_size=40 task.shared_optimizer=true "
        "task.gae_lambda=1 task.entropy=0 optimizer=rmsprop optimizer.rho=0.99 "
        "optimizer.learning_rate=7e-4 clip=global_norm clip.threshold=0.5",
        steps=1000,
        untimed=4000,
        env_steps=40_000,
    ),
    "ddpg": Match(
        "model.hidden=[400,300] train.batch_size=256 task.collect_steps=1 task.updates=1 "
        "task.random_steps=200",
        steps=400,
        untimed=240,
        env_steps=600,
    ),
}


def ours(name: str, threads: int) -> Figures:
    match = MATCHES[name]
    words = [f"task={name}", *match.overrides.split(), f"train.steps={match.steps}"]
    words += [f"log.every={match.steps // 10}", f"eval.every={match.steps}"]
    words += ["task.val_episodes=1", "task.test_episodes=0", f"threads={threads}"]
    with tempfile.TemporaryDirectory() as folder:
        seconds, _ = timed(*RUNNER, "train", *words, f"output_dir={folder}", "name=run")
        rows = Run(Path(folder, "run")).table("metrics").read().to_pandas()
    first, last = rows.query("name == 'env/steps'").iloc[[0, -1]].to_dict("records")
    rate = (last["value"] - first["value"]) / (last["time"] - first["time"])
    return {"rate": rate, "command": seconds}


def peer(python: str, name: str, threads: int) -> Figures:
    numbers = (MATCHES[name].untimed, MATCHES[name].env_steps, threads)
    seconds, output = timed(python, Path(__file__).with_name("rl_sb3.py"), name, *map(str, numbers))
    return {"rate": json.loads(output), "command": seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="an interpreter that has stable-baselines3")
    parser.add_argument("tasks", nargs="*", default=list(MATCHES))
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    for name in arguments.tasks:
        sides = {
            "runner": partial(ours, name),
            "Stable-Baselines3": partial(peer, arguments.python, name),
        }
        contenders: dict[str, Callable[[], Figures]] = {}
        for who, measure in sides.items():
            rates = {count: measure(count)["rate"] for count in {1, machine.cores()}}
            threads = max(rates, key=rates.__getitem__)
            contenders[f"{who} (threads: {threads})"] = partial(measure, threads)
        results = medians(contenders, arguments.rounds)
        theirs = list(results.values())[-1]["rate"]
        rows = [
            (who, f"{r['rate']:,.0f}", f"{r['rate'] / theirs:.2f}", f"{r['command']:.1f} s")
            for who, r in results.items()
        ]
        header = (name, "environment steps/s", "× peer", "whole command")
        print(table([header, *rows]), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
