"""The docs' code does what they say, and they name all that exists and nothing else."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from sklearn.datasets import load_digits

import runner
from runner.config.catalog import built_in_defaults
from runner.config.keys import declarations
from runner.config.keys.key import UNSET
from support import ROOT, choices, write

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
WRITTEN = [file for file in PAGES if "generate.py" not in file.read_text().partition("\n")[0]]
# Files, and what the reader's own code adds.
NOT_OURS = {"data.json", "sweep.json", "model.keras", "model.width", "train.py", "data=houses"}
NOT_OURS |= {"optimizer.optimizers"}  # An attribute that a Keras callback reads.
LISTS = ("transforms", "penalties", "constraints")


def page(name):
    return (ROOT / name).read_text()


def blocks(name, language):
    return re.findall(rf"```{language}\n(.*?)```", page(name), re.DOTALL)


@pytest.fixture
def own_code():
    """Writes the files that the page on the reader's own code shows."""
    for block in blocks("docs/own-code.md", "(?:python|yaml)"):
        write(block.splitlines()[0].removeprefix("# "), block)


@pytest.mark.slow
def test_the_users_own_clip(train, own_code):
    sgd = ["optimizer=sgd", "optimizer.learning_rate=1", "train.steps=1", "compile=eager"]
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
def test_the_users_own_task(train, own_code):
    files = Path("denoise.py"), Path("conf/task/denoise.yaml")
    assert sum(len(file.read_text().splitlines()) for file in files) < 40
    run = train("task=denoise", "task.noise=5", "compile=graph")
    assert run.summary["best"]["metrics"]["val/error"] < 0.6 * 5**2  # The noise's own is 5².
    assert runner.load(run)(np.zeros((3, 8, 8, 1))).shape == (3, 8, 8, 1)


@pytest.mark.slow
def test_the_python_example_trains_with_a_clip_and_loads_a_model_of_raw_pixels(uploads_in_process):
    exec(blocks("docs/runs.md", "python")[0], names := {})
    trace, digits = names["trace"], load_digits()
    assert list(trace["step"]) == list(range(1, 2001))
    assert trace["grad/norm"].max() > 1
    np.testing.assert_allclose(trace["grad/norm_clipped"], trace["grad/norm"].clip(0, 1), rtol=1e-5)
    # A fifth of the digits were held out, and the model has learned nearly all of the rest.
    right = np.argmax(names["model"](digits.images[..., None]), axis=1) == digits.target
    assert names["accuracy"] > 0.95
    assert right.mean() == pytest.approx(0.8 + 0.2 * names["accuracy"], abs=0.005)


@pytest.mark.slow
def test_the_trainer_without_a_config_calls_its_callback_and_resumes():
    import keras

    [code] = blocks("docs/architecture.md", "python")
    for steps in (20, 25):
        keras.backend.clear_session(free_memory=False)  # For the layer names of a new process.
        exec(code.replace(", 20, ", f", {steps}, "), {})
    logged = pd.read_parquet("run/metrics")
    # The inputs have mean 0, so each step takes the bias a fifth of the way to 3.
    assert list(logged["step"]) == [10, 20, 25]
    np.testing.assert_allclose(logged["value"], 3 * (1 - 0.8 ** logged["step"]), rtol=1e-5)


def test_every_choice_that_shapes_an_update_has_its_formula():
    formulas = page("docs/reference/formulas.md")
    for group in ("clip", "transforms", "schedule", "loss", "penalties", "constraints"):
        kinds = set(choices(group)) - {"sum", "auto"}
        assert [kind for kind in kinds if f"`{kind}`" not in formulas] == []


def test_the_changelog_gives_the_old_value_of_each_changed_default():
    shown = re.findall(r"^\|.*\| `([\w.]+)=(\S+)` \|$", page("CHANGELOG.md"), re.MULTILINE)
    declared = {
        name: value
        for name, key in declarations().items()
        for value in (key.older, key.older_default)
        if value is not UNSET and not key.added_to  # One more option of a choice changes no result.
        if value not in built_in_defaults(*name.rpartition(".")[::2]).values()
    }
    given = {name: yaml.safe_load(value) for name, value in shown if name in declared}
    assert {name: declarations()[name].rule.convert(v) for name, v in given.items()} == declared


@pytest.mark.parametrize("file", WRITTEN, ids=lambda file: str(file.relative_to(ROOT)))
def test_each_key_choice_and_script_that_is_named_exists(file):
    text = file.read_text()
    keys = {*declarations(), *(f"{group}.{kind}" for group in LISTS for kind in choices(group))}
    quoted = " ".join(re.findall(r"`([^`]*)`", re.sub(r"```.*?```", "", text, flags=re.DOTALL)))
    sections = "|".join({key.partition(".")[0] for key in keys} - {"groups", "roles", "networks"})
    named = re.findall(rf"(?<![\w./])((?:{sections})\.[a-z_0-9]+)(?![\w*])", quoted)
    assert set(named) - keys - NOT_OURS == set()
    for group, choice in re.findall(r"(?<![\w./])(\w+)=([a-z]\w*)(?![\w()])", quoted):
        its_own = f"conf/{group}/{choice}.yaml" in text or f"{group}={choice}" in NOT_OURS
        if (built_in := choices(group)) and not its_own:
            assert choice in built_in
    scripts = re.findall(r"\bbenchmarks/\w+\.py", text)
    assert [script for script in scripts if not (ROOT / script).exists()] == []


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
    config = train(
        "experiment=careful", "~transforms.noise", "train.steps=2", "compile=eager"
    ).config
    assert (config["optimizer"]["kind"], list(config["transforms"])) == ("adamw", ["spikes"])


@pytest.mark.slow
def test_the_examples_of_runner_fit_learn_and_the_named_one_returns_at_once(uploads_in_process):
    first, second = blocks("docs/fit.md", "python")
    exec(first, names := {})
    assert names["accuracy"] > 0.8
    assert len(names["norms"]) == 10 * 45
    exec(first, again := {})
    assert again["history"].history == names["history"].history
    exec(second, again)
    assert again["tuned"].history["loss"][-1] < names["history"].history["loss"][-1]
