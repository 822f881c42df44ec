"""Sweeps over a script, on real workers: each job is a fork of one."""

import os
import signal
from pathlib import Path

import pytest

from runner.runs.run import Run, Sweep
from runner.sweep import worker
from runner.sweep.executors.base import train_order
from runner.sweep.jobs import Job
from support import cli, request, write

pytestmark = pytest.mark.slow

SCRIPT = """
import argparse, os, signal, sys, time
import keras, numpy as np

parser = argparse.ArgumentParser()
parser.add_argument("--width", type=int, default=2)
parser.add_argument("--token")
args = parser.parse_args()
print(args)
assert not hasattr(keras, "leak") and "LEAK" not in os.environ
if "SWEEP" in os.environ:
    keras.leak = os.environ["LEAK"] = "yes"
if args.width == 13:
    os.kill(os.getpid(), signal.SIGSEGV)

x = np.random.normal(size=(32, 2)) * float(open("scale.txt").read())
model = keras.Sequential([keras.layers.Dense(args.width), keras.layers.Dense(1)])
model.compile("sgd", "mse")
saving = keras.callbacks.ModelCheckpoint("best.keras")
model.fit(x, x[:, 0], batch_size=8, epochs=2, validation_split=0.25, callbacks=[saving])
assert keras.saving.load_model("best.keras").layers[0].units == args.width
log = open("log.txt", "w")
log.write(str(args.width))
assert args.width != 5, "too wide"
"""
FIXED = "script=train.py", "tracking=none", "sweep.workers=1", "name=all"


def test_jobs_share_nothing_and_those_that_crash_rank_last(monkeypatch):
    for name, text in {"train.py": SCRIPT, "scale.txt": "2", "best.keras": "the user's"}.items():
        write(name, text)
    with monkeypatch.context() as patch:
        patch.setenv("SWEEP", "1")
        result = cli("train", "-m", *FIXED, "args.width=13,5,3", "seed=0,1", "args.token=hunter22")
    assert result.code == 1
    runs = Sweep("outputs/all").runs()
    assert [run.summary["status"] for run in runs] == ["failed"] * 4 + ["finished"] * 2
    assert "SIGSEGV" in runs[0].summary["reason"]
    assert "width=13" in (runs[0].dir / "output.txt").read_text()
    assert "AssertionError: too wide" in (runs[2].dir / "output.txt").read_text()
    files = [file for file in Path("outputs").rglob("*") if file.is_file()]
    assert not [file for file in files if b"hunter22" in file.read_bytes()]
    assert (runs[5].dir / "files/log.txt").read_text() == "3"
    assert Path("best.keras").read_text() == "the user's"
    table = [line.split() for line in result.out.splitlines()]
    widths = [word for row in table for word in row[:3] if word in ("13", "5", "3")]
    assert widths[0] == "3" and "ranked apart" not in result.out, result.out

    alone = cli("train", "script=train.py", "tracking=none", "args.width=3", "seed=1", "name=one")
    assert alone.code == 0
    assert Run("outputs/one").summary["weights_sha256"] == runs[5].summary["weights_sha256"]


def test_a_stop_that_comes_while_a_worker_imports_starts_no_script(monkeypatch):
    write("train.py", SCRIPT)
    stopped = worker.Worker(print)
    monkeypatch.setattr(worker, "preload", lambda: stopped.send({"order": "stop"}))
    order = train_order(Job.numbered(0, request("script=train.py")), Path("0000").absolute(), [])
    assert stopped._attempt(order) == {} and not Path("0000").exists()


STAGES = """
import os, time
import keras, numpy as np

x = np.linspace(-1, 1, 16)[:, None]
for epochs in (1, 6):
    model = keras.Sequential([keras.layers.Dense(1, kernel_initializer="zeros")])
    model.compile("sgd", "mse")
    model.fit(x, x, epochs=epochs, validation_data=(x, x), verbose=0)
    if os.environ.get("WAIT") and not os.path.exists("waited"):
        open("waited", "w").close()
        print("waiting")
        time.sleep(600)
"""


def test_a_search_prunes_a_script_only_in_its_last_fit():
    write("train.py", STAGES)
    rates = "optimizer.learning_rate=0.001,0.002,0.1,0.2,0.3"
    words = "search=random", "search.trials=5", "search.prune=true", "compile=eager"
    assert cli("train", "-m", *FIXED, rates, *words).code == 0
    runs = Sweep("outputs/all").runs()
    assert {run.earlier()[0].summary["status"] for run in runs} == {"finished"}
    rates = [run.config["optimizer"]["learning_rate"] for run in runs]
    expected = [rate < sorted(rates[:3])[1] for rate in rates[3:]]
    assert [run.summary["status"] == "pruned" for run in runs[3:]] == expected
    assert any(expected)


@pytest.mark.exhaustive
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_sweep_stopped_between_two_fits_goes_on_with_its_files(background, monkeypatch, number):
    write("train.py", STAGES)
    monkeypatch.setenv("WAIT", "1")
    sweep, output = background("train", "-m", *FIXED, "seed=0"), Path("outputs/all/0000/output.txt")
    sweep.wait_until(lambda: output.exists() and "waiting" in output.read_text())
    if number == signal.SIGKILL:
        sweep.kill_and_see_every_child_end()
    else:
        os.kill(sweep.pid, number)
        assert sweep.wait() == 130
    assert Run(output.parent).summary["status"] == "interrupted"
    assert cli("resume", "all").code == 0
    assert (Run(output.parent).summary["status"], Run(output.parent).summary["step"]) == (
        "finished",
        6,
    )
