"""`${…}` and nested `_target_`s work as in Hydra, and what the environment gives is not stored."""

import json
from pathlib import Path

import pytest
import yaml
from fabricate import make_run

from runner import machine
from runner.config.interpolation import for_code
from runner.config.overrides import parse
from runner.config.resume import continued, identity
from runner.errors import ConfigError
from runner.redaction import redact_text
from runner.runs.run import Run, to_yaml
from support import cli, process, request, store, write

SECRET = "made-up-7f3a9c"
TEN_KEYS = """\
_target_: mine.read
github_token: ${oc.env:MADE_UP}
db_pass: ${oc.env:MADE_UP}
auth: ${oc.env:MADE_UP}
plain: ${oc.env:MADE_UP,nothing}
headers: {Authorization: "Bearer ${oc.env:MADE_UP}"}
user_part: https://${oc.env:MADE_UP}@example.invalid/x
signed: https://example.invalid/x?sig=${oc.env:MADE_UP}
listed: [a, "${oc.env:MADE_UP}"]
indirect: x-${data.plain}
nested: {_target_: builtins.dict, inner: "${oc.env:MADE_UP}"}
"""
CODE = """\
import os
import keras
import numpy as np

def read(**options):
    assert len(options) == 10 and all(os.environ["MADE_UP"] in str(v) for v in options.values())
    return np.arange(40.0).reshape(20, 2), np.arange(20) % 2

def build(input_shape, outputs, license, fails=False):
    assert license == os.environ["MADE_UP"]

    def forward(x):
        if fails and not isinstance(x, keras.KerasTensor):
            raise RuntimeError(f"The server refused {license}")
        return x

    layers = [keras.layers.Lambda(forward, output_shape=input_shape)] if fails else []
    return keras.Sequential([keras.Input(input_shape), *layers, keras.layers.Dense(outputs)])
"""


@pytest.fixture(autouse=True)
def made_up(monkeypatch):
    monkeypatch.setenv("MADE_UP", SECRET)
    write("conf/data/mine.yaml", TEN_KEYS)
    write("conf/loss/mine.yaml", "_target_: mine.loss\ngamma: ${oc.decode:${oc.env:GAMMA,1}}")


def test_code_gets_the_values_and_the_stored_config_the_interpolations():
    run = make_run("data=mine")
    stored = yaml.safe_load((run.dir / "config.yaml").read_text())["data"]
    assert stored.items() >= yaml.safe_load(TEN_KEYS.partition("headers")[0]).items()
    assert SECRET not in str(stored)
    given = for_code(run.config["data"], "data")
    assert given["headers"] == {"Authorization": f"Bearer {SECRET}"}
    assert (given["indirect"], given["nested"]) == (f"x-{SECRET}", {"inner": SECRET})


def test_a_number_or_a_choice_is_stored_as_it_is_and_a_path_is_not(monkeypatch):
    for name, value in {"N": "7", "MODE": "graph", "WHERE": "/data/here"}.items():
        monkeypatch.setenv(name, value)
    line = "seed=${oc.env:N} compile=${oc.env:MODE} data=npz data.path=${oc.env:WHERE}/a.npz"
    config = request(*line.split()).config
    stored = yaml.safe_load(to_yaml(config))
    assert (stored["seed"], stored["compile"]) == (7, "graph")
    assert config["data"]["path"] == "/data/here/a.npz"
    assert stored["data"]["path"] == "${oc.env:WHERE}/a.npz"


def test_a_resume_notices_a_value_that_changes_the_training(monkeypatch):
    run, first = make_run("loss=mine"), identity(request("loss=mine").config)
    assert continued(run.config, [])["loss"]["gamma"] == 1
    monkeypatch.setenv("GAMMA", "2")
    assert identity(request("loss=mine").config) != first
    with pytest.raises(ConfigError, match=r"loss\.gamma .* another value"):
        continued(run.config, [])
    accepted = parse(["loss.gamma=${oc.decode:${oc.env:GAMMA,1}}"])
    assert continued(run.config, accepted)["loss"]["gamma"] == 2


def test_a_credential_may_be_replaced_but_not_missing(monkeypatch):
    run = make_run("data=mine", "loss=mine", "+loss.hf_token=${oc.env:MADE_UP}")
    monkeypatch.setenv("MADE_UP", "another-one")
    assert continued(run.config, [])["loss"]["hf_token"] == "another-one"
    monkeypatch.delenv("MADE_UP")
    assert cli("compare").code == 0
    with pytest.raises(ConfigError, match=r"data\.github_token is \$\{oc.env:MADE_UP\}"):
        continued(run.config, [])


def test_a_users_option_with_the_name_of_a_built_in_key_is_not_stored():
    words = [f"+data.{key}=${{oc.env:MADE_UP}}" for key in ("cache.url", "size.kind", "tokens")]
    config = request("data=mine", "+data.cache={}", "+data.size={}", *words).config
    assert config["data"]["cache"]["url"] == config["data"]["size"]["kind"] == SECRET
    assert SECRET not in to_yaml(config)


@pytest.mark.parametrize("user", ["${oc.env:MADE_UP}", SECRET])
def test_a_url_reaches_a_users_source_as_its_path_and_is_stored_without_its_secret(user):
    config = request("data=mine", f"+data.path=https://{user}@example.invalid/x").config
    assert config["data"]["path"] == f"https://{SECRET}@example.invalid/x"
    assert SECRET not in to_yaml(config)


def test_a_presets_sweep_keeps_a_secret_as_its_interpolation(monkeypatch):
    monkeypatch.setenv("SEEDS", "1,2")
    params = {"+loss.licence": "${oc.env:MADE_UP}", "seed": "${oc.env:SEEDS}"}
    preset = yaml.safe_dump({"hydra": {"sweeper": {"params": params}}})
    write("conf/experiment/grid.yaml", f"# @package _global_\n{preset}")
    result = cli("train", "-m", "experiment=grid", "loss=mine", "--dry-run")
    assert result.out.count("loss.licence=${oc.env:MADE_UP}") == 2 and SECRET not in result.out


def test_a_relative_path_from_the_environment_resumes(monkeypatch):
    monkeypatch.setenv("NET", "net.py:build")
    run = make_run("model=file", "model.path=${oc.env:NET}")
    assert continued(run.config, [])["model"]["path"] == f"{Path.cwd()}/net.py:build"


@pytest.mark.usefixtures("uploads_in_process")
def test_sync_reads_the_environment_and_names_a_variable_that_is_missing(monkeypatch):
    monkeypatch.setenv("WHERE", "sqlite:///elsewhere/mlflow.db")
    monkeypatch.setenv("TEAM", "vision")
    run = make_run("tracking.experiment=${oc.env:TEAM}")
    assert cli("sync", run.dir, "tracking.uri=${oc.env:WHERE}").code == 0
    client, (sent,) = store("elsewhere")
    assert client.get_experiment(sent.info.experiment_id).name == "vision"
    monkeypatch.delenv("TEAM")
    result = cli("sync", run.dir)
    assert result.code == 1 and "Set that variable" in result.err


def test_a_key_that_is_typed_over_no_longer_comes_from_the_environment():
    config = continued(
        make_run("data=npz", "data.path=${oc.env:MADE_UP}").config, parse(["data.path=/a"])
    )
    assert yaml.safe_load(to_yaml(config))["data"]["path"] == "/a"


def test_stars_that_were_typed_are_no_secret():
    run = make_run("name='*** best ***'", "loss=mine", "+loss.title='a***b'")
    assert continued(run.config, [])["name"] == "*** best ***"


def test_an_error_shows_the_interpolation():
    result = cli("train", "seed=${oc.env:MADE_UP}")
    assert result.code == 2 and "seed must be" in result.err and SECRET not in result.err


def test_a_typed_secret_is_kept_out_of_errors_once_code_has_it():
    for_code(request("loss=mine", "+loss.api_key=typed-5e1d").config["loss"], "loss")
    assert redact_text("typed-5e1d was refused") == "*** was refused"


def test_hydras_resolvers_answer():
    line = "+loss.root=${hydra:runtime.cwd}/x +loss.with=${hydra:runtime.choices.loss}"
    loss = request("loss=mine", *line.split()).config["loss"]
    assert (loss["root"], loss["with"]) == (f"{Path.cwd()}/x", "mine")
    with pytest.raises(ConfigError, match=r"runtime\.output_dir"):
        request("loss=mine", "+loss.root=${hydra:runtime.output_dir}")


def test_nested_targets_are_built_as_hydra_builds_them():
    from hydra.utils import instantiate

    half = {"_target_": "fractions.Fraction", "_args_": [1, 2]}
    options = {
        "one": half,
        "deep": {"list": [half, 3]},
        "outer": {"_target_": "builtins.dict", "inner": half},
        "flat": {"_target_": "builtins.dict", "_recursive_": False, "inner": half},
        "later": {"_target_": "builtins.int", "_partial_": True, "base": 2},
    }
    write("conf/loss/nested.yaml", json.dumps({"_target_": "mine.loss", **options}))
    ours, hydras = for_code(request("loss=nested").config["loss"], "loss"), instantiate(options)
    assert ours.pop("later")("11") == hydras.pop("later")("11") == 3
    assert {name: ours[name] for name in hydras} == hydras


def test_runs_that_differ_in_a_nested_target_are_different_runs():
    l1, l2 = (f"+loss.inner={{_target_:keras.regularizers.L{n}}}" for n in (1, 2))
    assert identity(request("loss=mine", l1).config) != identity(request("loss=mine", l2).config)


@pytest.mark.slow
def test_a_secret_from_the_environment_is_nowhere_in_the_outputs():
    write("mine.py", CODE)
    write("conf/model/mine.yaml", "_target_: mine.build\nfails: false")
    line = ["data=mine", "model=mine", "+model.license=${oc.env:MADE_UP}", "train.steps=2"]
    line += ["tracking.tags.note=${oc.env:MADE_UP}", "compile=graph", f"threads={machine.cores()}"]
    results = [
        process("train", "-m", "name=sweep", "model.fails=false,true", "sweep.workers=1", *line),
        cli("resume", "sweep/0000", "train.steps=3"),
        cli("fork", "sweep/0000", "--step", 1, "name=fork"),
    ]
    tuned = ["model=pretrained", "model.path=fork", "data=mine", "train.steps=1", "compile=graph"]
    results += [cli("train", *tuned), cli("compare", "--html", "outputs/compare.html")]
    assert [result.code for result in results] == [1, 0, 0, 0, 0], results
    assert (
        "The server refused ${oc.env:MADE_UP}" in Path("outputs/sweep/0001/error.txt").read_text()
    )
    assert Run("outputs/sweep/0001").summary["status"] == "failed"
    runs = store()[1]
    assert "${oc.env:MADE_UP}" in {run.data.params.get("data.auth") for run in runs}
    files = [file for file in Path("outputs").rglob("*") if file.is_file()]
    assert [file for file in files if SECRET.encode() in file.read_bytes()] == []
    assert SECRET not in str(results)
