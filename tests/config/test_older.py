"""A folder that an earlier version stored keeps its identity and its meaning."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from fabricate import make_run

from runner.config import flatten, older
from runner.config.catalog import BUILT_IN, built_in, built_in_defaults, read_yaml
from runner.config.compose import Composer
from runner.config.keys import KEYS
from runner.config.keys.key import UNSET, Key
from runner.config.overrides import parse
from runner.config.resume import as_meant, identity
from runner.config.rules import FLAG
from runner.runs.run import Run, Sweep, to_yaml
from runner.sweep.jobs import Jobs
from runner.sweep.space import Space
from support import ROOT, cli, request, write

STORED = ROOT / "tests/formats/1"


@pytest.fixture
def later_release(monkeypatch):
    """It has a new key at the top and in two sections, and another default batch size."""
    new, compose = Key(FLAG, "", older=False), Composer._from_files
    for section in ("", "train", "search", "groups"):
        monkeypatch.setitem(KEYS[section], "shuffle", new)
    batch_size = replace(KEYS["train"]["batch_size"], older_default=32)
    monkeypatch.setitem(KEYS["train"], "batch_size", batch_size)

    def with_keys(self, choices):
        config, *rest = compose(self, choices)
        train = config["train"] | {"shuffle": True, "batch_size": 64}
        search = config["search"] | {"shuffle": False}
        return config | {"shuffle": True, "train": train, "search": search}, *rest

    def defaults(section, name):
        changed = {"shuffle": {"": True}, "batch_size": {"": 64}}
        return changed.get(name) or built_in_defaults(section, name)

    monkeypatch.setattr(Composer, "_from_files", with_keys)
    monkeypatch.setattr(older, "built_in_defaults", defaults)


def test_released_choices_keep_their_identity():
    """identities.txt has a line for each choice of format 1, and none may change."""
    top = read_yaml(BUILT_IN / "config.yaml")
    del top["defaults"], top["sweep"]
    lines = Path(__file__).with_name("identities.txt").read_text().splitlines()
    released = dict(map(str.split, lines))
    now = {"config.yaml": identity(older.with_older_defaults(top, ()))}
    for group, kind in (name.split("=") for name in released if "=" in name):
        node = older.with_older_defaults(built_in().option(group, kind), (), group)
        flat = flatten({group: older.without_older(node, group)})
        now[f"{group}={kind}"] = identity(flat)
    assert now == released, "give a new key `older=`, and a changed default `older_default=`"


def test_the_same_command_still_names_a_stored_run(later_release):
    summary = Run(STORED / "run").summary

    def meant(*more):
        return identity(as_meant(request(*summary["overrides"], *more), 1).config)

    assert meant() == meant("shuffle=false", "train.batch_size=32") == summary["identity"]
    for change in ("shuffle=true", "train.shuffle=true", "train.batch_size=64"):
        assert meant(change) != summary["identity"]
    assert identity(as_meant(request(*summary["overrides"]), 2).config) != summary["identity"]


def test_the_same_command_still_names_a_stored_sweep_and_its_jobs(later_release):
    sweep = Sweep(shutil.copytree(STORED / "sweep", "outputs/sweep"))
    composer, overrides = Composer(), parse(sweep.summary["overrides"], sweep=True)
    search = composer.sweep_settings([])["search"]
    space = Space(composer, overrides, search, Path.cwd(), sweep.summary["format"])
    requests = space.checked_requests()
    assert space.identity(requests, search) == sweep.summary["identity"]
    assert [Jobs(sweep).add(job) for job in requests] == [None, None]
    assert [job.request.config["train"]["shuffle"] for job in Jobs(sweep).all] == [False, False]


def test_a_stored_config_gets_the_older_value_of_each_key_that_it_lacks(later_release):
    config = Run(STORED / "run").config
    config["groups"] = {"head": {"match": "x"}}
    config["roles"] = {"model": {"no_decay": "bias"}}
    flat = flatten(older.upgraded(config))
    added = {key: value for key, value in flat.items() if key.endswith("shuffle")}
    assert added == {"shuffle": False, "train.shuffle": False, "groups.head.shuffle": False}


@pytest.mark.parametrize(
    ("kind", "target", "now"),
    [
        ("mse", "runner.tasks.losses.mse", "runner.nn.losses.mse"),
        ("extends_huber", "runner.tasks.losses.huber", "runner.nn.losses.huber"),
        ("mse", "my_losses.mse", "my_losses.mse"),
    ],
)
def test_a_component_that_has_moved_is_found(kind, target, now):
    assert older.upgraded({"kind": kind, "_target_": target}, "loss")["_target_"] == now


@pytest.mark.parametrize(("line", "counts"), [("", [2]), ("data=npz data.path=a.npz", [1, 1])])
def test_older_and_newer_runs_are_seeds_of_one_config_unless_a_default_may_matter(line, counts):
    earlier, _ = (make_run(*line.split(), seed=seed) for seed in range(2))
    then = older.without_older(older.with_older_defaults(earlier.config, line.split()))
    write(earlier.dir / "config.yaml", to_yaml(then))
    assert [row["runs"] for row in json.loads(cli("compare", "--json").out)] == counts
    assert "train.weighting=batch" in earlier.command()


def test_older_values_obey_their_rules():
    for key in (key for keys in KEYS.values() for key in keys.values()):
        for value in (key.older, key.older_default):
            assert value is UNSET or key.rule.convert(value) == value
