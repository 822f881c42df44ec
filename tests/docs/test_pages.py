"""The docs' code does what they say, and they name all that exists and nothing else."""

import functools
import re

import numpy as np
import pytest

import runner
from runner.cli import COMMANDS
from runner.config import flatten
from runner.config.keys import declarations
from support import ROOT, choices, request, write

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# Files, and what the reader's own code adds.
NOT_OURS = {"data.json", "sweep.json", "model.keras", "model.width", "data=houses"}
LISTS = ("transforms", "penalties", "constraints")


def page(name):
    return (ROOT / name).read_text()


def blocks(name, language):
    return re.findall(rf"```{language}\n(.*?)```", page(name), re.DOTALL)


@pytest.mark.slow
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


@pytest.mark.slow
def test_the_users_own_task(train):
    code, choice = blocks("docs/tasks.md", "(?:python|yaml)")
    assert len((code + choice).splitlines()) < 40
    for block in (code, choice):
        write(block.splitlines()[0].removeprefix("# "), block)
    run = train("task=denoise", "task.noise=5")
    assert run.summary["best"]["metrics"]["val/error"] < 0.6 * 5**2  # The noise's own is 5².
    assert runner.load(run)(np.zeros((3, 8, 8, 1))).shape == (3, 8, 8, 1)


@pytest.mark.slow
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
    keys = [name for name, key in declarations().items() if key.resumable]
    keys = [key for key in keys if not key.startswith(("data.", "log.", "tracking.", "s"))]
    assert [key for key in keys if key not in page("docs/runs.md")] == []


def test_every_command_is_listed():
    assert [name for name in COMMANDS if f"`runner {name}" not in page("docs/runs.md")] == []


@pytest.mark.parametrize("file", PAGES, ids=lambda file: file.name)
def test_each_key_choice_and_script_that_is_named_exists(file):
    text, keys = file.read_text(), known_keys()
    quoted = " ".join(re.findall(r"`([^`]*)`", re.sub(r"```.*?```", "", text, flags=re.DOTALL)))
    sections = "|".join({key.partition(".")[0] for key in keys} - {"groups", "roles", "networks"})
    named = re.findall(rf"(?<![\w./])((?:{sections})\.[a-z_0-9]+)(?![\w*])", quoted)
    assert set(named) - keys - NOT_OURS == set()
    for group, choice in re.findall(r"(?<![\w./])(\w+)=([a-z]\w*)(?![\w(])", quoted):
        its_own = f"conf/{group}/{choice}.yaml" in text or f"{group}={choice}" in NOT_OURS
        if (built_in := choices(group)) and not its_own:
            assert choice in built_in
    scripts = re.findall(r"\bbenchmarks/\w+\.py", text)
    assert [script for script in scripts if not (ROOT / script).exists()] == []


@functools.cache
def known_keys():
    """`section.key` for each key of any choice. test_public.py keeps that list true."""
    keys = {"tracking.tags"}
    for line in page("tests/public.txt").splitlines():
        if not line.startswith("runner"):
            group, _, rest = line.partition("=")
            keys.add(".".join([group, *rest.split()[1:]]))
    return keys | {f"{group}.{choice}" for group in LISTS for choice in choices(group)}


def test_links_lead_somewhere():
    for file in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", file.read_text()):
            linked = file.parent / target if target else file
            assert linked.exists(), (file.name, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
                assert anchor in [
                    re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings
                ]


@pytest.mark.slow
def test_the_preset(train):
    write("conf/experiment/careful.yaml", blocks("docs/configuration.md", "yaml")[0])
    config = train("experiment=careful", "~transforms.noise", "train.steps=2").config
    assert (config["optimizer"]["kind"], list(config["transforms"])) == ("adamw", ["spikes"])
