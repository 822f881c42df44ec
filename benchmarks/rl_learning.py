"""Whether each reinforcement-learning task gets there with its defaults, on five seeds.

    uv run python benchmarks/rl_learning.py [TASK…] [KEY=VALUE…] [--stop-at 500]

Scores are on the 100 test episodes, which neither train nor pick a checkpoint. A tie keeps the
earlier checkpoint, so stopping at the environment's highest return leaves the best one as it is.
"""

import argparse
import math
import tempfile

from runner import Callback
from runner.config.compose import Composer
from runner.config.overrides import parse
from runner.execute import fit
from runner.experiment.build import ProgramCache
from runner.experiment.start import start
from runner.terminal import table

# CartPole-v1 counts as solved at 475. The scripted expert of gail scores 500.
GOALS = {"reinforce": 475, "a2c": 475, "dqn": 475, "ddpg": -200, "trpo": 475, "gail": 0.9 * 500}
GOALS |= {"ppo": 475, "a3c": 475, "ga3c": 475}
# As in a sweep, a task's seeds share one compiled program.
CACHE = ProgramCache()


class StopAt(Callback):
    def __init__(self, enough: float) -> None:
        self.enough = enough

    def on_validation(self, trainer, scores):
        if scores["val/return"] >= self.enough:
            trainer.stop.request("finished", "the return is high enough")


def scores(task: str, seed: int, overrides: list[str], enough: float) -> tuple[float, float, float]:
    """The return of the best and of the last checkpoint, and the environment steps taken."""
    with tempfile.TemporaryDirectory() as folder:
        words = [f"task={task}", f"seed={seed}", "tracking=none", f"output_dir={folder}"]
        with start(Composer().request(parse([*words, *overrides])), CACHE) as opened:
            run = fit(opened, [StopAt(enough)])
        assert run
        best, last = run.summary["best"]["metrics"], run.summary["metrics"]
        return best["test/return"], last["test/return"], last["env/steps"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="tasks, and overrides for all of them")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--goal", type=float, help="for another environment than the default")
    parser.add_argument("--stop-at", type=float, default=math.inf, help="a validation return")
    arguments = parser.parse_args()
    overrides = [word for word in arguments.words if "=" in word]
    for task in [word for word in arguments.words if "=" not in word] or GOALS:
        results = [scores(task, n, overrides, arguments.stop_at) for n in range(arguments.seeds)]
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
