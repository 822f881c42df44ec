"""The runner beside its peers, and its start-up time and memory.

    uv run python benchmarks/speed.py [WORKLOAD… startup memory] [--jax PY] [--lightning PY]

Run it while nothing else does. Every contender is a process of its own, and they take turns.
JAX (with optax) and Lightning take part if they are given the Python of an environment of theirs.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import chart
import numpy as np
from workloads import RUNNER, WORKLOADS

from runner import Run
from runner.config.compose import Composer
from runner.config.overrides import parse
from runner.experiment.build import ProgramCache
from runner.terminal import table

Figures = dict[str, float]
_MODELS = {"JAX": ("mlp",), "Lightning": ("mlp", "cnn")}  # Those that a peer has.


def timed(*command: str | Path, expect: int = 0) -> tuple[float, str]:
    """Each command starts without the runner's cache, as a first one does."""
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"XDG_CACHE_HOME": cache}
        start = time.perf_counter()
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode != expect:
        sys.exit(done.stderr)
    return time.perf_counter() - start, done.stdout


def ours(name: str, *overrides: str, times: int = 1) -> Figures:
    """After the first validation, with the validation, checkpoints and MLflow that a user gets."""
    workload = WORKLOADS[name]
    with tempfile.TemporaryDirectory() as folder:
        length = [f"train.epochs={times * workload.epochs}", f"output_dir={folder}", "name=run"]
        seconds, _ = timed(*RUNNER, "train", *workload.overrides(folder), *length, *overrides)
        run = Run(Path(folder, "run"))
        rows = run.table("metrics").read().to_pandas().query("name == 'val/accuracy'")
        timing = run.summary["timing"]
    first, last = rows.iloc[0], rows.iloc[-1]
    step = (last["time"] - first["time"]) / (last["step"] - first["step"])
    shares = {part: spent / sum(timing.values()) for part, spent in timing.items()}
    return {"step": step, "command": seconds, "accuracy": last["value"], **shares}


def fit(name: str, data: Path, *flags: str) -> Figures:
    script = Path(__file__).with_name("keras_fit.py")
    seconds, output = timed(sys.executable, script, name, data, *flags)
    return json.loads(output) | {"command": seconds}


def peer(python: str, script: str, name: str, data: Path) -> Figures:
    seconds, output = timed(
        python, Path(__file__).with_name(f"peer_{script.lower()}.py"), name, data
    )
    return json.loads(output.splitlines()[-1]) | {"command": seconds}


def save_splits(name: str, folder: str) -> Path:
    """The runner's own split, scaled, for the peers."""
    config = Composer().request(parse(WORKLOADS[name].overrides(folder))).config
    data, splits = ProgramCache().data(config), ("train", "val")
    mean, scale = map(np.float32, (data.spec.input_scaling.mean, data.spec.input_scaling.scale))
    np.savez(
        file := Path(folder, "data.npz"),
        **{f"x_{s}": (data.splits[s].x.astype("float32") - mean) / scale for s in splits},
        **{f"y_{s}": data.splits[s].y.astype("int64") for s in splits},
    )
    return file


def medians(contenders: dict[str, Callable[[], Figures]], rounds: int) -> dict[str, Figures]:
    results = [{name: measure() for name, measure in contenders.items()} for _ in range(rounds)]
    return {
        name: {key: median(result[name][key] for result in results) for key in figures}
        for name, figures in results[0].items()
    }


def workload(
    name: str, rounds: int, pythons: dict[str, str | None], without: list[str]
) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        data = save_splits(name, folder)
        keras = partial(fit, name, data)
        tuning = min(
            ("graph", "xla"), key=lambda mode: keras("--probe", "--stream", "--tuned", mode)["step"]
        )
        contenders = {
            "runner": partial(ours, name),
            "default fit": keras,
            f"tuned fit ({tuning})": partial(keras, "--tuned", tuning),
            f"streamed fit ({tuning})": partial(keras, "--tuned", tuning, "--stream"),
        }
        if name == "tiny":  # Otherwise it has ended before anything is uploaded.
            contenders["runner, long"] = partial(ours, name, times=20)
            long = "--tuned", tuning, "--stream", "--times=20"
            contenders[f"streamed fit, long ({tuning})"] = partial(keras, *long)
        for script, python in pythons.items():
            if python and WORKLOADS[name].model in _MODELS.get(script, WORKLOADS[name].model):
                contenders[script] = partial(peer, python, script, name, data)
        chosen = {who: one for who, one in contenders.items() if who.split()[0] not in without}
        results = medians(chosen, rounds)
    rows = [(name, "µs/step", "× runner", "whole command", "× runner", "accuracy")]
    for who, r in results.items():
        step, command = (f"{r[key] / results['runner'][key]:.2f}" for key in ("step", "command"))
        rows.append(
            (
                who,
                f"{r['step'] * 1e6:,.0f}",
                step,
                f"{r['command']:.1f} s",
                command,
                f"{r['accuracy']:.3f}",
            )
        )
    shares = (f"{k} {results['runner'][k]:.0%}" for k in ("steps", "evaluation", "saving", "data"))
    print(table(rows), f"The runner's time: {', '.join(shares)}.", sep="\n", end="\n\n", flush=True)
    return {who.partition(" (")[0]: figures["step"] for who, figures in results.items()}


def startup(rounds: int) -> None:
    def measure(*command: str, expect: int = 0) -> Callable[[], Figures]:
        return lambda: {"seconds": timed(*command, expect=expect)[0]}

    def first_command() -> Figures:
        with tempfile.TemporaryDirectory() as folder:
            words = "optimizer=adam", "clip=global_norm", f"output_dir={folder}"
            return measure(*RUNNER, "train", *words)()

    contenders = {
        "import tensorflow": measure(sys.executable, "-c", "import tensorflow"),
        "import tensorflow, mlflow": measure(sys.executable, "-c", "import tensorflow, mlflow"),
        "runner --help": measure(*RUNNER, "--help"),
        "runner train lr=0.1": measure(*RUNNER, "train", "lr=0.1", expect=2),
        "the README's first command": first_command,
    }
    results = {name: figures["seconds"] for name, figures in medians(contenders, rounds).items()}
    imports = list(results.values())[:2]
    rows = [(name, f"{s:.2f} s", *(f"{s / i:.3f}" for i in imports)) for name, s in results.items()]
    print(table([("startup", "time", "× TensorFlow", "× both"), *rows]), end="\n\n", flush=True)


def memory() -> None:
    peaks = {}
    for steps in (100_000, 1_000_000):
        with tempfile.TemporaryDirectory() as folder:
            words = WORKLOADS["tiny"].overrides(folder)
            words += [f"train.steps={steps}", f"output_dir={folder}"]
            child = subprocess.Popen(
                [*RUNNER, "train", *words], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
            )
            _, status, usage = os.wait4(child.pid, 0)
            if status:
                sys.exit(f"The run of {steps:,} steps failed.")
        peaks[steps] = usage.ru_maxrss / 1024
    rows = [
        (f"{n:,} steps", f"{peak:.0f} MB", f"{peak / peaks[100_000]:.3f}")
        for n, peak in peaks.items()
    ]
    print(table([("memory", "peak", "ratio"), *rows]), end="\n\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=[*WORKLOADS, "startup", "memory"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--jax", metavar="PYTHON")
    parser.add_argument("--lightning", metavar="PYTHON")
    parser.add_argument("--without", nargs="*", default=[], help="such as default, tuned or bare")
    parser.add_argument("--chart", type=Path, metavar="FILE")
    arguments = parser.parse_args()
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    pythons = {"bare": sys.executable, "JAX": arguments.jax, "Lightning": arguments.lightning}
    settings = arguments.rounds, pythons, arguments.without
    parts = {name: partial(workload, name, *settings) for name in WORKLOADS}
    parts |= {"startup": partial(startup, arguments.rounds), "memory": memory}
    steps = {name: times for name in arguments.parts if (times := parts[name]())}
    if arguments.chart:
        chart.draw(steps, arguments.chart)


if __name__ == "__main__":
    main()
