"""`task=vae` and `task=gan` beside the same networks in a hand-written `tf.function` tape loop.

    python benchmarks/tasks_speed.py

Run it while nothing else does. The runner validates, draws, saves and tracks as by default.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

from speed import Figures, medians, timed
from workloads import RUNNER

from runner import Run
from runner.terminal import table


def ours(task: str) -> Figures:
    """From the first validation to the last."""
    with tempfile.TemporaryDirectory() as folder:
        timed(*RUNNER, "train", f"task={task}", f"output_dir={folder}", "name=run")
        run = Run(Path(folder, "run"))
        rows = run.table("metrics").read().to_pandas()
        rows = rows[rows["name"] == run.summary["metric"]]
    first, last = rows.iloc[0], rows.iloc[-1]
    return {"step": (last["time"] - first["time"]) / (last["step"] - first["step"])}


def by_hand(task: str, *flags: str) -> Figures:
    script = Path(__file__).with_name("tasks_by_hand.py")
    return {"step": float(timed(sys.executable, script, task, "2500", *flags)[1])}


def main() -> None:
    rows = [("task", "contender", "µs a step", "over the runner")]
    for task in ("vae", "gan"):
        contenders = {
            "runner": partial(ours, task),
            "tf.function": partial(by_hand, task),
            "with jit_compile": partial(by_hand, task, "--xla"),
        }
        steps = {name: found["step"] for name, found in medians(contenders, rounds=3).items()}
        rows += [
            (task, name, f"{1e6 * step:.0f}", f"{step / steps['runner']:.1f}×")
            for name, step in steps.items()
        ]
    print(table(rows))


if __name__ == "__main__":
    main()
