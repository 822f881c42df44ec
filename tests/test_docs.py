"""The examples in the docs work as they are written."""

import re
import shlex

import numpy as np
import pytest

import runner
from runner.config import flatten
from runner.config.resume import CHANGEABLE
from support import ROOT, choices, cli, request, write


def page(name):
    return (ROOT / name).read_text()


def blocks(name, language):
    return re.findall(rf"```{language}\n(.*?)```", page(name), re.DOTALL)


def test_the_users_own_clip(train):
    for block in blocks("docs/gradients.md", "(?:python|yaml)"):
        write(block.splitlines()[0].removeprefix("# "), block)
    sgd = ["optimizer=sgd", "optimizer.learning_rate=1", "train.steps=1"]
    moved = {}
    for how in (
        "clip=none",
        "clip=soft clip.threshold=0.1",
        "transforms=[soft] transforms.soft.threshold=0.1",
    ):
        run = train(*sgd, *how.split())
        moved[how] = -run.checkpoints.read(1).state["model/weights/head/bias"]
        assert run.summary["metrics"]["grad/clip_rate"] == ("soft" in how)
    raw, *softened = moved.values()
    np.testing.assert_allclose(softened, [0.1 * np.tanh(raw / 0.1)] * 2, rtol=1e-5)


@pytest.mark.parametrize(
    "command", blocks("docs/gradients.md", "sh") + blocks("docs/configuration.md", "sh")
)
def test_commands(command):
    for line in command.splitlines():
        result = cli(
            *shlex.split(line, comments=True)[1:],
            *["train.steps=2", "tracking=none"] * ("train" in line),
        )
        assert result.code == 0, result.err


def test_the_users_own_task(train):
    code, choice = blocks("docs/tasks.md", "(?:python|yaml)")
    assert len((code + choice).splitlines()) < 40
    for block in (code, choice):
        write(block.splitlines()[0].removeprefix("# "), block)
    run = train("task=denoise", "task.noise=5")
    assert run.summary["best"]["metrics"]["val/error"] < 0.6 * 5**2  # The noise's own is 5².
    assert runner.load(run)(np.zeros((3, 8, 8, 1))).shape == (3, 8, 8, 1)


def test_the_python_example(capsys):
    exec(blocks("docs/runs.md", "python")[0], {})
    assert "val/accuracy" in capsys.readouterr().out


def test_every_key_and_choice_is_explained():
    sections = ("optimizer.", "model.", "data.", "tracking.", "schedule.")
    keys = [key for key in flatten(request().config) if not key.startswith(sections)]
    assert [key for key in keys if f"`{key}`" not in page("docs/configuration.md")] == []
    for group in ("clip", "transforms", "schedule", "loss", "penalties", "constraints"):
        kinds = set(choices(group)) - {"sum"}
        assert [
            k for k in kinds if not re.search(rf"[`\[=]{k}[`\]]", page("docs/gradients.md"))
        ] == []
    assert [
        key for key in CHANGEABLE if key not in page("docs/runs.md") and not key.startswith("data.")
    ] == []


def test_links_lead_somewhere():
    for file in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", file.read_text()):
            linked = file.parent / target if target else file
            assert linked.exists(), (file.name, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
                assert anchor in [
                    re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings
                ]


def test_the_preset(train):
    write("conf/experiment/careful.yaml", blocks("docs/configuration.md", "yaml")[0])
    config = train("experiment=careful", "~transforms.noise", "train.steps=2").config
    assert (config["optimizer"]["kind"], list(config["transforms"])) == ("adamw", ["spikes"])
