"""Stores that another version of MLflow made."""

import contextlib
import shutil
import sqlite3
from importlib.metadata import requires
from pathlib import Path

import pytest
from alembic import command
from fabricate import make_run
from mlflow.store.db.utils import _get_alembic_config
from packaging.requirements import Requirement

from runner.tracking import embedded
from runner.tracking.store import embedded_uri
from support import cli, store

pytestmark = pytest.mark.usefixtures("uploads_in_process")


def execute(file, statement):
    with contextlib.closing(sqlite3.connect(file)) as database, database:
        return database.execute(statement).fetchall()


def dump(file):
    with contextlib.closing(sqlite3.connect(file)) as database:
        return list(database.iterdump())


@pytest.fixture(scope="module")
def older(tmp_path_factory):
    """A store from before MLflow's latest migration, with an experiment of the user's."""
    file = tmp_path_factory.mktemp("older") / "mlflow.db"
    embedded.ensure(file)
    command.downgrade(_get_alembic_config(embedded_uri(file.parent)), "-1")
    execute(file, "UPDATE experiments SET name = 'theirs'")
    return file


def test_the_projects_own_store_is_migrated_after_a_copy_and_with_a_notice(older):
    make_run()
    shutil.copy(older, "outputs")
    result = cli("sync")
    [backup] = Path("outputs").glob("*.backup")
    assert (result.code, backup.name in result.err) == (0, True)
    assert dump(backup) == dump(older)
    client, [_] = store()
    assert client.get_experiment_by_name("theirs")
    assert cli("sync").err == ""


@pytest.mark.parametrize(("word", "code"), [("sync", 1), ("ui", 2)])
def test_any_other_older_store_is_refused_and_left_as_it_was(older, word, code):
    make_run()
    shutil.copy(older, "mlflow.db")
    result = cli(word, "tracking.uri=sqlite:///mlflow.db")
    assert (result.code, "mlflow db upgrade" in result.err) == (code, True)
    assert Path("mlflow.db").read_bytes() == older.read_bytes()


def test_a_store_from_a_newer_mlflow_is_refused_and_left_as_it_was(older):
    make_run()
    file = Path(shutil.copy(older, "outputs"))
    execute(file, "UPDATE alembic_version SET version_num = 'from_the_future'")
    before = file.read_bytes()
    result = cli("sync")
    assert (result.code, "Upgrade MLflow" in result.err) == (1, True)
    assert file.read_bytes() == before


def test_a_migration_that_fails_halfway_leaves_the_store_whole(older, monkeypatch):
    def fail(engine):
        execute(engine.url.database, "DROP TABLE metrics")
        raise OSError("the disk is full")

    make_run()
    shutil.copy(older, "outputs")
    monkeypatch.setattr("mlflow.store.db.utils._upgrade_db", fail)
    assert "the disk is full" in cli("sync").err
    assert dump("outputs/mlflow.db") == dump(older)


def test_an_sqlalchemy_that_takes_a_quoted_path_literally_cannot_be_installed():
    [needed] = (r for r in map(Requirement, requires("tape-runner")) if r.name == "sqlalchemy")
    assert not needed.specifier.contains("2.0.99")
