"""A key that a later release adds doesn't make an older folder's config another one."""

import json
import shutil
from pathlib import Path

import pytest
from fabricate import make_run

from runner.config import added
from runner.config.catalog import BUILT_IN, Catalog, read_yaml
from runner.config.compose import Composer
from runner.config.overrides import parse
from runner.config.resume import identity
from runner.runs.run import Sweep, to_yaml
from runner.sweep.jobs import Jobs
from runner.sweep.space import Space
from support import ROOT, cli, request, write

STORED = ROOT / "tests/formats/1"


@pytest.fixture
def later_release(monkeypatch):
    """It has a new key at the top, in a section, in a choice and in a search."""
    keys = {"shuffle": True, "train.shuffle": True, "mlp.bias": True, "grid.shuffle": True}
    monkeypatch.setattr(added, "ADDED", keys)
    compose = Composer._from_files

    def with_keys(self, choices):
        config, copying = compose(self, choices)
        new = {name: config[name] | {"shuffle": True} for name in ("train", "search")}
        return config | new | {"shuffle": True, "model": config["model"] | {"bias": True}}, copying

    monkeypatch.setattr(Composer, "_from_files", with_keys)


def test_released_choices_keep_their_identity():
    """identities.txt gets a line for each choice once it is released, and none may change."""
    catalog, top = Catalog(), read_yaml(BUILT_IN / "config.yaml")
    del top["defaults"], top["sweep"]
    stored = dict(
        map(str.split, Path(__file__).with_name("identities.txt").read_text().splitlines())
    )
    now = {"config.yaml": identity(top)}
    for group, kind in (name.split("=") for name in stored if "=" in name):
        now[f"{group}={kind}"] = identity({group: catalog.option(group, kind)})
    assert now == stored, "list a new key in runner/config/added.py, and keep the old ones as is"


def test_the_same_command_still_names_a_stored_run(later_release):
    summary = json.loads((STORED / "run/summary.json").read_text())
    assert identity(request(*summary["overrides"]).config) == summary["identity"]
    for change in ("shuffle=false", "train.shuffle=false", "model.bias=false"):
        assert identity(request(*summary["overrides"], change).config) != summary["identity"]


def test_the_same_command_still_names_a_stored_sweep_and_its_jobs(later_release):
    sweep = Sweep(shutil.copytree(STORED / "sweep", "outputs/sweep"))
    composer, overrides = Composer(), parse(sweep.summary["overrides"], sweep=True)
    search = composer.sweep_settings([])["search"]
    space = Space(composer, overrides, search, Path.cwd())
    requests = space.checked_requests()
    assert space.identity(requests, search) == sweep.summary["identity"]
    assert [Jobs(sweep).add(job) for job in requests] == [None, None]


def test_runs_from_before_and_after_a_key_are_seeds_of_one_configuration(monkeypatch):
    monkeypatch.setattr(added, "ADDED", {"groups.scale": 1})
    _, newer = (make_run("groups.head.match=x", seed=seed) for seed in range(2))
    config = newer.config
    config["groups"]["head"]["scale"] = 1
    write(newer.dir / "config.yaml", to_yaml(config))
    assert [row["runs"] for row in json.loads(cli("compare", "--json").out)] == [2]
