"""The kinds of run that the campaign kills and damages. Each is a command and a project's files."""

import contextlib
import importlib.util
import io
import json
import os
import re
import runpy
import shutil
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import pandas as pd
import pytest
from hub.conftest import Bert, Gpt2

import runner
from runner import Run
from small import SMALL
from support import Result, cli, write

PROJECT_FILES = Path(__file__).with_name("project")
STATEFUL = "model.hidden=[32] model.dropout=0.2 model.batch_norm=true schedule=cosine"


def own_code():
    shutil.copytree(PROJECT_FILES, ".", dirs_exist_ok=True, ignore=shutil.ignore_patterns("__*"))


def hub_models():
    if not importlib.util.find_spec("keras_hub"):
        pytest.skip("needs the extra hub")
    Bert(), Gpt2()
    words = {"junk": ["win", "cash!", "frees"], "real": ["lunch", "late", "call"]}
    for name, own in words.items():
        lines = (" ".join(own[i // 3**j % 3] for j in range(2 + i % 3)) for i in range(30))
        write(f"texts/{name}.txt", "\n".join(lines))
    write("lines.txt", "".join(f"a {'b ' * (i % 4)}! {'c ' * (i // 4)}\n" for i in range(24)))


def saving(steps):
    return f"checkpoint.every={steps // (7 if steps <= 400 else 30)}"


def often(steps):
    return f"train.steps={steps} eval.every={steps // 5} {saving(steps)}"


def epochs(steps):
    """For stages.py, whose fits take five times 12 steps for each of its `--times`."""
    return saving(steps), f"times={steps // 60}"


@dataclass(frozen=True)
class Kind:
    """`recipe` gives a command for about so many steps. `long` steps take about a second."""

    name: str
    recipe: Callable[[int], str]
    write: Callable[[], None] = own_code
    short: int = 60
    long: int = 1800
    rescues: int = 0

    def start(self, steps, *overrides):
        """The words that start a run, and that continue it if they name it."""
        return [*self.recipe(steps).split(), *overrides]

    def resume(self, name, steps, *overrides):
        """The words that only continue it. A program has none but those that started it."""
        words = self.start(steps, f"name={name}", *overrides)
        return ["resume", name] if words[0] == "train" else words


KINDS = {
    kind.name: kind
    for kind in (
        Kind("arrays", lambda n: f"train {STATEFUL} clip=percentile {often(n)}", long=3000),
        Kind("fit", lambda n: "stages.py {} --{}".format(*epochs(n))),
        Kind("script", lambda n: "train script=stages.py {} args.{}".format(*epochs(n))),
        Kind("stream", lambda n: f"train data=live {STATEFUL} train.batch_size=8 {often(n)}"),
        Kind(
            "adapters",
            lambda n: (
                f"train data=text data.path=texts model=hub model.name=bert model.lora=2 "
                f"train.batch_size=4 {often(n)}"
            ),
            hub_models,
            long=450,
        ),
        Kind(
            "rescue",
            lambda n: (
                f"train model.hidden=[16] optimizer=sgd optimizer.learning_rate=0.125 "
                f"schedule=piecewise schedule.boundaries=[{n // 2}] schedule.factors=[1,512] "
                f"rescue=auto {often(n)}"
            ),
            short=400,
            long=3000,
            rescues=1,
        ),
        Kind("agent", lambda n: f"train task=ppo {' '.join(SMALL['ppo'])} {often(n)}", long=150),
    )
}


def command(*words):
    """Run a command of ours, or a program that calls `runner.fit`, in this process."""
    if not words[0].endswith(".py"):
        return cli(*words)
    with (
        contextlib.redirect_stdout(out := io.StringIO()),
        patch.object(sys, "argv", list(words)),
    ):
        try:
            runpy.run_path(words[0], run_name="__main__")
        except runner.ConfigError as error:
            return Result(2, out.getvalue(), str(error))
    return Result(0, out.getvalue(), "")


def succeed(*words):
    result = command(*words)
    assert result.code == 0, result.err


def runs_in(output_dir):
    """Every run there: a program may make several, and a script keeps some inside its last."""
    files = sorted(Path(output_dir).rglob("summary.json"))
    return [Run(file.parent) for file in files if not re.search(r"/\.|/mlflow", str(file))]


def outcome():
    """All that must be the same however the runs were stopped, and what stages.py reported."""
    keys = ("status", "step", "best", "weights_sha256", "rescues", "exact")
    runs, report = runs_in("outputs"), Path("report.json")
    unsaid = {"rescues": [], "exact": True}  # What a summary of an earlier version means.
    facts = {(str(run.dir), key): (unsaid | run.summary).get(key) for run in runs for key in keys}
    facts["stages.py", "report"] = report.exists() and json.loads(report.read_text())
    return facts, [table for run in runs for table in (run.trace(), untimed_metrics(run))]


def untimed_metrics(run):
    rows = run.table("metrics").read().to_pandas().astype({"name": str})
    return rows[~rows.name.str.startswith("speed/")].drop(columns="time").reset_index(drop=True)


def assert_same(found, whole, ignored=None):
    pairs = {key: (found[0].get(key), whole[0].get(key)) for key in found[0] | whole[0]}
    differing = {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}
    assert all(key[1] == ignored for key in differing), differing
    for one, other in zip(found[1], whole[1], strict=True):
        pd.testing.assert_frame_equal(one, other, check_exact=True)


class States:
    """Copies of the project, made just before each file of a run is renamed or removed.

    Each is what a kill at that moment would leave.
    """

    def __init__(self, folder):
        self._folder, self._lock, self.copies = folder, threading.RLock(), []

    @contextlib.contextmanager
    def recorded(self):
        with contextlib.ExitStack() as stack:
            for name in ("replace", "rename", "unlink"):
                stack.enter_context(patch.object(os, name, self._copying(getattr(os, name))))
            yield

    def _copying(self, change):
        def copy_first(path, *arguments, **keywords):
            with self._lock:
                if "outputs/" in str(path) and Path(path).exists():
                    self.copies.append(shutil.copytree(".", self._folder / str(len(self.copies))))
                return change(path, *arguments, **keywords)

        return copy_first


def go_back_to(copy):
    for entry in Path().iterdir():
        shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
    shutil.copytree(copy, ".", dirs_exist_ok=True)
