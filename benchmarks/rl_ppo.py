"""PPO's time and return, beside Stable-Baselines3's at the same settings.

    python -m venv sb3 && sb3/bin/pip install stable-baselines3
    uv run python benchmarks/rl_ppo.py sb3/bin/python [--env Pendulum-v1] [--seeds 3]

Run it while nothing else does. Both sides have one thread and the runner's default settings, and
their last policy plays the same 100 test episodes. Only the whole command includes that test, the
imports and the runner's compilation, so judge by it.
"""

import argparse
import json
import tempfile
from pathlib import Path
from statistics import median

from speed import Figures, timed
from workloads import RUNNER

from runner import Run
from runner.rl.collector import evaluation_seeds
from runner.terminal import table


def ours(env: str, batches: int, seed: int) -> tuple[Figures, dict]:
    words = ["task=ppo", f"task.env={env}", f"train.steps={batches}", f"seed={seed}", "threads=1"]
    words += ["optimizer.epsilon=1e-5", f"eval.every={batches}", "task.val_episodes=1"]
    with tempfile.TemporaryDirectory() as folder:
        seconds, _ = timed(*RUNNER, "train", *words, f"output_dir={folder}", "name=run")
        run = Run(Path(folder, "run"))
        summary, config = run.summary, run.config
    training = summary["seconds"] - summary["timing"]["evaluation"]
    figures = {"training": training, "return": summary["metrics"]["test/return"]}
    return figures | {"command": seconds}, config


def peer(python: str, config: dict) -> Figures:
    given = json.dumps([config, evaluation_seeds("test", 100, 0)])
    seconds, output = timed(python, Path(__file__).with_name("rl_ppo_sb3.py"), given)
    return json.loads(output) | {"command": seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="an interpreter that has stable-baselines3")
    parser.add_argument("--env", default="CartPole-v1")
    parser.add_argument("--batches", type=int, default=50, help="of 2,048 steps each")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    results: dict[str, list[Figures]] = {"runner": [], "Stable-Baselines3": []}
    for seed in range(arguments.seeds):
        figures, config = ours(arguments.env, arguments.batches, seed)
        results["runner"].append(figures)
        results["Stable-Baselines3"].append(peer(arguments.python, config))
    rows = [(arguments.env, "training", "whole command", "return, by seed")]
    for who, runs in results.items():
        times = []
        for key in ("training", "command"):
            own, theirs = (
                median(r[key] for r in rs) for rs in (runs, results["Stable-Baselines3"])
            )
            times.append(f"{own:.1f} s ({own / theirs:.2f}×)")
        rows.append((who, *times, ", ".join(f"{r['return']:.1f}" for r in runs)))
    print(table(rows))


if __name__ == "__main__":
    main()
