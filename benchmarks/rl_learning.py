"""Whether each reinforcement-learning task gets there with its defaults, on five seeds.

    uv run python benchmarks/rl_learning.py [TASK…] [KEY=VALUE…]

Scores are `runner evaluate`'s on the 100 test episodes, which neither train nor pick a checkpoint.
"""

import argparse
import tempfile

from runner.config.compose import Composer
from runner.config.overrides import parse
from runner.deploy.evaluate import evaluate
from runner.execute import fit
from runner.experiment.build import ProgramCache
from runner.experiment.start import start
from runner.terminal import table

# CartPole-v1 counts as solved at 475. The scripted expert of gail scores 500.
GOALS = {"reinforce": 475, "a2c": 475, "dqn": 475, "ddpg": -200, "trpo": 475, "gail": 0.9 * 500}
GOALS |= {"ppo": 475, "a3c": 475, "ga3c": 475}
# As in a sweep, a task's seeds share one compiled program.
CACHE = ProgramCache()


def scores(task: str, seed: int, overrides: list[str]) -> tuple[float, float, float]:
    """The return of the best and of the last checkpoint, and the environment steps taken."""
    with tempfile.TemporaryDirectory() as folder:
        words = [f"task={task}", f"seed={seed}", "tracking=none", f"output_dir={folder}"]
        with start(Composer().request(parse([*words, *overrides])), CACHE) as opened:
            run = fit(opened)
        assert run
        best, last = (evaluate(run, which).metrics["test/return"] for which in ("best", "last"))
        return best, last, run.summary["metrics"]["env/steps"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="tasks, and overrides for all of them")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--goal", type=float, help="for another environment than the default")
    arguments = parser.parse_args()
    overrides = [word for word in arguments.words if "=" in word]
    for task in [word for word in arguments.words if "=" not in word] or GOALS:
        results = [scores(task, seed, overrides) for seed in range(arguments.seeds)]
        goal = GOALS[task] if arguments.goal is None else arguments.goal
        best, last, steps = zip(*results, strict=True)
        rows = [(task, *(f"seed {seed}" for seed in range(len(results))), f"at {goal:g}")]
        for name, returns in {"best": best, "last": last}.items():
            reached = sum(value >= goal for value in returns)
            rows.append((name, *(f"{value:.1f}" for value in returns), f"{reached} of {len(best)}"))
        rows.append(("env/steps", *(f"{count:,.0f}" for count in steps), ""))
        print(table(rows), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
