"""What leaving an MLflow model adds to a run, beside MLflow's own way to save one.

python benchmarks/table_model_logging.py
"""

import contextlib
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any

from sklearn.datasets import load_wine

from runner.config.compose import Composer
from runner.config.overrides import parse
from runner.deploy import artifacts
from runner.execute import fit
from runner.experiment.build import ProgramCache
from runner.experiment.start import start
from runner.tracking.store import ENVIRONMENT


def seconds(work: Callable[[], Any]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def save_with_mlflow(model: Any) -> None:
    import mlflow.keras

    mlflow.keras.save_model(model, "peer", pip_requirements=["keras"])


def main() -> None:
    os.environ.update(ENVIRONMENT)
    load_wine(as_frame=True).frame.to_csv("wine.csv", index=False)
    cache = ProgramCache()
    request = Composer().request(parse(["data=csv", "data.path=wine.csv", "data.target=target"]))
    began = time.perf_counter()
    with start(request, cache) as opened:
        run = fit(opened)
    whole = time.perf_counter() - began
    assert run
    job = cache.prepare(request.config)
    ours = statistics.median(seconds(lambda: artifacts.save(job, run)) for _ in range(3))
    theirs = seconds(lambda: save_with_mlflow(job.loop.task.model))
    print(f"a default run on a table of 13 columns, imports included  {whole:.2f} s")
    print(f"of which the model and the scores by class  {ours:.2f} s, {ours / whole:.1%}")
    print(f"importing MLflow and its save_model instead  {theirs:.2f} s, ×{theirs / ours:.1f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        main()
