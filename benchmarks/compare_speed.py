"""Times `runner compare` against importing TensorFlow, and uploads against MLflow's client."""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from runner.runs.run import Run, to_yaml
from runner.tracking import entry
from runner.tracking.embedded import ensure
from runner.tracking.service import Service
from runner.tracking.store import ENVIRONMENT, embedded_uri

RUNNER = [sys.executable, "-P", "-m", "runner"]
SEEDS = 5


def seconds(*command: str) -> float:
    start = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start


def copies(folder: Path, count: int) -> list[Run]:
    """One real 1,000-step run, copied under other learning rates, seeds and scores."""
    words = ["name=a", "train.steps=1000", "clip=global_norm", "tracking=none"]
    seconds(*RUNNER, "train", *words, f"output_dir={folder / 'original'}")
    original = Run(folder / "original/a")
    config, best, runs = original.config, original.summary["best"], []
    for index in range(count):
        run = Run(shutil.copytree(original.dir, folder / f"runs/{index}", copy_function=os.link))
        config["seed"] = index % SEEDS
        config["optimizer"]["learning_rate"] = 1e-4 * (1 + index // SEEDS)
        best["metrics"]["val/accuracy"] = 0.9 + index * 37 % 101 / 2000
        (run.dir / "config.yaml").unlink()
        (run.dir / "config.yaml").write_text(to_yaml(config))
        run.update(run_id=f"{index:016x}", name=None, best=best)
        runs.append(run)
    return runs


def time_compare(runs: list[Run], rounds: int) -> None:
    compare = [*RUNNER, "compare", "--output-dir", str(runs[0].output_dir)]
    commands = {
        "import tensorflow": [sys.executable, "-c", "import tensorflow"],
        f"compare, {len(runs)} runs": compare,
        "the same with --html": [*compare, "--html", str(runs[0].output_dir / "page.html")],
    }
    times = [[seconds(*command) for command in commands.values()] for _ in range(rounds)]
    medians = [statistics.median(column) for column in zip(*times, strict=True)]
    for name, median in zip(commands, medians, strict=True):
        print(f"{name}: {median:.2f} s, {median / medians[0]:.2f} times the import")


def time_uploads(runs: list[Run], folder: Path) -> None:
    """The peer logs the same parameters, points and files in the fewest calls that it can."""
    os.environ.update(ENVIRONMENT)
    from mlflow import MlflowClient
    from mlflow.entities import Metric, Param

    service, tracking = Service(), {"experiment": "ours", "tags": {}, "artifacts": "all"}
    ensure(folder / "peer/mlflow.db")
    client = MlflowClient(embedded_uri(folder / "peer"))
    experiment = client.create_experiment("peer", (folder / "peer/artifacts").as_uri())

    def ours(run: Run) -> None:
        service.watch(str(run.dir), embedded_uri(folder / "ours"), tracking)
        service.round(final=True)

    def peer(run: Run) -> None:
        run_id = client.create_run(experiment).info.run_id
        rows = run.table("metrics").read().to_pylist()
        points = [Metric(r["name"], r["value"], int(1000 * r["time"]), r["step"]) for r in rows]
        client.log_batch(run_id, points, [Param(*p) for p in entry.parameters(run.config).items()])
        checkpoint = run.checkpoints.file(1000)
        for file in (run.dir / "config.yaml", run.dir / "summary.json", checkpoint):
            client.log_artifact(run_id, str(file))
        client.set_terminated(run_id)

    def cpu(upload, run: Run) -> float:
        start = time.process_time()
        upload(run)
        return 1000 * (time.process_time() - start)

    few = min(20, len(runs) // 2)
    pairs = [(cpu(ours, run), cpu(peer, run)) for run in runs[:few]]
    first, theirs = map(statistics.median, zip(*pairs, strict=True))
    last = statistics.median([cpu(ours, run) for run in runs[few:]][-few:])
    assert not any(service.errors.values()), service.errors
    print(f"MLflow's client: {theirs:.0f} ms of CPU a run")
    print(f"uploader: {first:.0f} ms, {theirs / first:.1f} times less")
    print(f"uploader at run {len(runs)}: {last:.0f} ms, {last / first:.2f} times its first")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--uploads", type=int, default=480)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        runs = copies(Path(folder), arguments.runs)
        time_compare(runs, arguments.rounds)
        time_uploads(runs[: arguments.uploads], Path(folder))


if __name__ == "__main__":
    main()
