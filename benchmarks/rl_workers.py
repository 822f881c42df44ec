"""Environment steps per second with eight workers, beside a2c without any.

    uv run python benchmarks/rl_workers.py [--steps 12800]

Each step of the environment waits 1 to 10 ms. Every task has its defaults, and the rate includes
its updates and recording. The clock starts after the first fifth of the steps.
"""

import argparse
import tempfile
from pathlib import Path

import runner
from runner.terminal import table

# The overrides, the environment steps of a batch, and the share of `--steps` to take.
CONTENDERS = [
    ("task=a2c", 128, 0.3),
    ("task=a2c task.workers=8", 128, 1),
    ("task=a3c", 32, 1),
    ("task=ga3c", 128, 1),
]


def rate(overrides: str, batches: int) -> float:
    fifth = max(batches // 5, 1)
    words = [*overrides.split(), f"task.env={Path(__file__).with_name('rl_envs.py')}:waiting"]
    words += [f"train.steps={5 * fifth}", f"log.every={fifth}", f"eval.every={5 * fifth}"]
    words += ["task.val_episodes=1", "task.test_episodes=0", "tracking=none"]
    with tempfile.TemporaryDirectory() as folder:
        run = runner.train([*words, f"output_dir={folder}"], quiet=True)
        rows = run.table("metrics").read().to_pandas().query("name == 'env/steps'")
    first, last = rows.iloc[0], rows.iloc[-1]
    return (last["value"] - first["value"]) / (last["time"] - first["time"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=12800, help="environment steps for each")
    steps = parser.parse_args().steps
    rates = {words: rate(words, int(steps * share / batch)) for words, batch, share in CONTENDERS}
    rows = [(words, f"{r:,.0f}", f"{r / rates['task=a2c']:.1f}") for words, r in rates.items()]
    print(table([("", "environment steps/s", "× a2c"), *rows]))


if __name__ == "__main__":
    main()
