"""Every command in the docs is run, page by page and in order, or stands in ELSEWHERE."""

import os
import re
import shlex
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest

from runner.cli import COMMANDS, parser_of
from support import ROOT, cli, process, request, write

PAGES = [str(file.relative_to(ROOT)) for file in (*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
# In a fence that isn't marked `sh`, these start a command, and other lines are output.
PROGRAM = re.compile(r"([A-Z_]+=\S+ )*((runner|uv|pip|python|pytest|mlflow) |\.ci/)")

# Commands that can't run here, with the test that runs their like, or else the reason.
ELSEWHERE = {
    r"runner ui": "test_the_ui_opens_on_a_sweeps_gradient_norms_and_shows_no_dead_run_as_running",
    r"-m script=|compare study .*--latex": "test_the_tutorial_ends_in_a_table",
    r"model=hub": "test_adapters_and_the_head_alone_train_and_all_goes_on_without_the_hub",
    r"sweep\.address=": "test_a_two_node_ray_sweep_checks_what_is_shared_and_outlives_a_node",
    r"engine=ray": "test_a_local_ray_is_private_and_ctrl_c_saves_its_job_and_leaves_no_process",
    r"=submitit_slurm": "test_a_requeued_slurm_job_saves_and_continues",
    r"=multi_worker": "test_two_worker_processes_match_one_device_and_only_the_chief_writes",
    r"register_model|^mlflow models serve|^curl .*/invocations|^export \w+_URI=sqlite": (
        "test_a_finished_runs_best_model_is_registered_and_served"
    ),
    r"^sudo -u postgres|^mlflow server|^export MLFLOW_BACKEND_STORE_URI": (
        "test_training_outlasts_the_server_and_every_point_arrives_once"
    ),
    r"^export MLFLOW_TRACKING_(URI=https|USERNAME)": (
        "test_the_environment_logs_in_where_the_password_was_not_stored"
    ),
    r"pip install|^uv sync": "It installs from the network.",
    r"^(\w+=\S+ )?pytest|^\.ci/run": "It runs these tests.",
    r"^python benchmarks/": "It takes minutes, on a quiet machine.",
}

# What makes a command cheap: the overrides of each pattern that it matches, later ones winning.
SHORTER = {
    r"^runner train(?! script=)": "train.steps=1 compile=eager log.layers=false tracking=none",
    r"^runner train script=": "train.epochs=1 tracking=none",
    r"^runner train(?!.*(script=|model|point_fit|sequence|experiment=mine))": "model.hidden=[4]",
    r"^runner resume(?! mine)": "train.steps=2",
    r"^runner (train|fork) .*-m ": "sweep.workers=1",
    # These runs must reach the step that the page goes back to.
    r"^runner train name=wild": "train.steps=500 compile=graph eval.every=250 log.layers=true",
    r"name=wild experiment=clip_demo": "train.steps=300 model.hidden=[]",
    r"^runner fork .*--step 500": "train.steps=502",
    r"^runner fork .*--step 200": "train.steps=202",
    r"learning_rate=auto": "train.steps=100 compile=graph",
    r"seed=range": "seed=0",
    r"clip=none,global_norm": "clip=global_norm",
    r"search=tpe": "search.trials=2",
    r"task=(dqn|ddpg)": "task.random_steps=20",
    r"task=(a2c|dqn|ddpg|gail)": "task.time_limit=5 task.val_episodes=1 task.test_episodes=1",
    r"task=gail": "train.batch_size=32 task.critic_updates=1 task.cg_iterations=1",
    r"task=sequence|data=text": "data.length=6",
    r"task\.test_episodes=": "task.test_episodes=2",
    r"model=application": "data.size=32 model.alpha=0.25 train.batch_size=4",
    r"model=resnet": "model.filters=[4] train.batch_size=4",
}


def commands(language, block):
    """Each command of a fenced block as its words, without `uv run`."""
    for line in block.replace("\\\n", "").splitlines():
        if language == "sh" or PROGRAM.match(line):
            for part in line.split(" && "):
                if words := shlex.split(part.replace("uv run ", ""), comments=True):
                    yield words


def exemption(words):
    return next((pattern for pattern in ELSEWHERE if re.search(pattern, " ".join(words))), None)


def succeeds(*words):
    result = cli(*words)
    codes = (0, 3) if "name=wild" in words else (0,)  # The pages have that run diverge.
    assert result.code in codes, f"runner {shlex.join(words)}\n{result.out}\n{result.err}"


def check(name, *words):
    """Check a command as far as that can be done without training."""
    assert name in COMMANDS
    parser_of(name).parse_intermixed_args(words)
    lacks_plugin = "hydra/launcher=submitit_slurm" in words and not find_spec("submitit")
    if "model=hub" in words:  # Even a dry run would download its tokenizer.
        request(*words)
    elif name == "train" and not lacks_plugin:
        succeeds(name, *words, "--dry-run", "threads=auto")  # A process sets its threads once.


def run(*words):
    line = " ".join(["runner", *words])
    added = [cheap for pattern, cheap in SHORTER.items() if re.search(pattern, line)]
    cheaper = {word.partition("=")[0]: word for word in " ".join(added).split()}
    kept = [word for word in words if word.partition("=")[0] not in cheaper]
    if len(kept) < len(words):
        check(*words)
    succeeds(*kept, *cheaper.values())


def check_mention(text):
    """A command in prose, where capitals, brackets and … stand for the reader's own words."""
    if text not in ("runner --help", "runner --version"):
        _, name, *words = shlex.split(text)
        assert name in COMMANDS, text
        flags = re.findall(r"(?<![^ \[])--?[a-z][\w-]*", text)
        assert set(flags) <= set(parser_of(name)._option_string_actions), text
        if (
            name in ("train", "list")
            and words not in ([], ["-m"])
            and not re.search("[A-Z…]", text)
        ):
            check(name, *words)


def check_use_of_exports(block):
    """Both exports answer as the page's `runner predict` did."""
    exec(block, names := {})
    expected = pd.read_csv("predictions.csv")
    odds = np.exp(names["logits"])
    probabilities = odds / odds.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(probabilities, expected.filter(like="probability_"), atol=1e-4)
    assert [label.decode() for label in names["labels"].numpy()] == list(expected["prediction"])


@pytest.mark.parametrize("name", sorted(PAGES))
@pytest.mark.usefixtures("workers_in_threads", "uploads_in_process")
@pytest.mark.slow
def test_a_page_can_be_followed_from_top_to_bottom(name, provide):
    page = (ROOT / name).read_text()
    for language, block in FENCE.findall(page):
        if language in ("python", "yaml"):
            if file := re.search(r"^# ([\w/]+\.(py|yaml))\b", block, re.MULTILINE):
                write(file[1], block)
            elif "load_model" in block:
                check_use_of_exports(block)
            continue
        for words in commands(language, block):
            if exemption(words):
                if "runner" in words:
                    provide(words)
                    check(*words[words.index("runner") + 1 :])
            elif words[0] == "cd":
                os.chdir(words[1])
            else:
                assert words[0] == "runner", f"Add this to ELSEWHERE: {shlex.join(words)}"
                provide(words)
                run(*words[1:])
    for text in re.findall(r"`([^`]*)`", FENCE.sub("", page)):
        if text.startswith("runner "):
            check_mention(" ".join(text.split()))


def test_each_exemption_is_needed_and_its_test_exists():
    fences = [fence for name in PAGES for fence in FENCE.findall((ROOT / name).read_text())]
    used = {exemption(words) for fence in fences for words in commands(*fence)}
    assert set(ELSEWHERE) - used == set()
    tests = "".join(file.read_text() for file in ROOT.glob("tests/**/test_*.py"))
    named = [name for name in ELSEWHERE.values() if name.startswith("test_")]
    assert [name for name in named if f"def {name}(" not in tests] == []


@pytest.mark.exhaustive
def test_the_tutorial_ends_in_a_table():
    for language, block in FENCE.findall((ROOT / "docs/scripts.md").read_text()):
        if language == "python":
            write("train.py", block)
        for words in commands(language, block):
            result = process(*words[1:])
            assert result.code == 0, result.err
    assert sum(r"\pm" in line and " & " in line for line in result.out.splitlines()) == 4
