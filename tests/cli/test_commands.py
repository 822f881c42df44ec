import contextlib
import os
import pty
import re
import shlex
import subprocess

import pytest
import yaml

import runner
from runner.cli import COMMANDS
from support import RUNNER, choices, cli


def test_version():
    assert cli("--version").out == f"runner {runner.__version__}\n"


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        runner.cli.main([command, "--help"])
    assert f"usage: runner {command}" in capsys.readouterr().out


def test_list_describes_each_choice_on_a_line():
    lines = cli("list", "optimizer").out.splitlines()
    assert [line.split()[0] for line in lines] == [
        f"optimizer={kind}" for kind in choices("optimizer")
    ]
    assert all(len(line.split()) > 2 for line in cli("list").out.splitlines() if line)


@pytest.mark.slow
def test_hydras_flags_work_anywhere_on_the_line(project):
    shown = yaml.safe_load(
        cli("train", "clip=norm", "--cfg", "job", "clip.threshold=2", "-p", "clip").out
    )
    assert (shown["kind"], shown["threshold"]) == ("norm", 2)
    assert "launcher" in yaml.safe_load(cli("train", "--cfg", "hydra").out)["hydra"]
    report = subprocess.run(
        [*RUNNER, "train", "--info", "defaults", "clip=norm"], capture_output=True, text=True
    )
    assert "clip/norm" in report.stdout
    assert not list(project.iterdir())


def test_runs_lists_status_and_best_metric_and_finds_a_run_by_any_name(train):
    first, second = (
        train("train.steps=40", "compile=graph", more) for more in ("name=first", "seed=1")
    )
    header, *rows = cli("runs").out.splitlines()
    assert header.split()[:2] == ["RUN", "STATUS"]
    assert [row.split()[:2] for row in rows] == [
        ["first", "finished"],
        [second.dir.name, "finished"],
    ]
    assert f"val/accuracy {first.summary['best']['metrics']['val/accuracy']:.4g}" in rows[0]
    for name in ("first", "fir", first.dir, first.summary["run_id"][:9]):
        assert "outputs/first" in cli("resume", name).out
    assert second.dir.name in cli("resume", "last").out


def test_a_diverged_run_exits_with_3_and_its_advice_can_be_pasted():
    result = cli(
        "train",
        "optimizer=sgd",
        "optimizer.learning_rate=1e9",
        "model.hidden=[64,64]",
        "compile=graph",
        "tracking=none",
    )
    assert result.code == 3
    assert result.out.startswith("Diverged at step")
    advice = shlex.split(re.search(r"runner train .*", result.out)[0], comments=True)
    assert cli(*advice[1:], "--dry-run").code == 0


def test_training_longer_is_a_fork_once_the_schedule_has_reached_zero():
    for schedule, advice in (("constant", "runner resume"), ("cosine", "runner fork")):
        result = cli(
            "train", f"schedule={schedule}", "train.steps=4", "tracking=none", "compile=eager"
        )
        assert re.search(f"{advice} .*train.steps=8 +# train longer", result.out)


@pytest.mark.slow
def test_a_terminal_gets_a_header_a_bar_and_no_noise():
    reader, writer = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    del environment["TF_CPP_MIN_LOG_LEVEL"]
    words = ["train", "tracking=none", "precision=mixed_float16", "train.steps=100"]
    child = subprocess.Popen([*RUNNER, *words], stdout=writer, stderr=writer, env=environment)
    os.close(writer)
    screen = b""
    with contextlib.suppress(OSError):  # How a terminal reports that its other end has closed.
        while chunk := os.read(reader, 4096):
            screen += chunk
    os.close(reader)
    text = screen.decode()
    assert child.wait() == 0
    assert re.search(r"━+.*100/100  loss [\d.]+  grad/norm [\d.]+.* left", text)
    assert "loss cross_entropy" in text
    assert "compile xla" in text
    assert not re.search(r"WARNING|\b[IWE]\d{4} |oneDNN|cuda", text)


@pytest.mark.slow
def test_python_gets_the_run_even_if_it_diverged():
    run = runner.train(
        ["optimizer=sgd", "optimizer.learning_rate=1e9", "tracking=none", "compile=graph"],
        quiet=True,
    )
    assert run.summary["status"] == "diverged"
    assert len(run.trace()) == run.summary["step"]
    with pytest.raises(runner.ConfigError, match="as a list"):
        runner.train("optimizer=sgd seed=1")
    with pytest.raises(runner.ConfigError, match="best, last or a step"):
        runner.load(run, "latest")
