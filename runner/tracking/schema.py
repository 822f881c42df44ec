"""Checks a database's schema before MLflow opens it, since MLflow would migrate it unasked."""

import contextlib
import functools
import sqlite3
import tempfile
from importlib.resources import files
from pathlib import Path

import mlflow.db
import sqlalchemy
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from runner.errors import ConfigError
from runner.tracking.embedded import lock
from runner.tracking.store import STORE_FILE, embedded_uri, sqlite_file


def check(uri: str, *, may_migrate: bool) -> str | None:
    """Refuse a database that another MLflow made, or migrate it and return a notice of that."""
    if (revision := _revision(uri)) == _known_revisions()[0]:
        return None
    if revision not in _known_revisions():
        raise ConfigError(
            f"The store's tables are unknown to MLflow {mlflow.__version__}, so a newer one may "
            "have made them. Upgrade MLflow, or set tracking.uri to another store."
        )
    if not (may_migrate and (file := sqlite_file(uri))):
        raise ConfigError(
            "An older MLflow made the store, and couldn't open it after a migration. Install that "
            "version, or back the store up and run `mlflow db upgrade URI`."
        )
    backup = file.with_name(f"{file.name}.{revision}.backup")
    with lock(file), tempfile.TemporaryDirectory() as folder:
        if _revision(uri) != revision:  # Another process came first.
            return None
        # A migration takes many steps, so it is done on a copy, which comes back in one.
        _copy(file, backup)
        _copy(file, Path(folder, STORE_FILE))
        mlflow.db.commands.main(["upgrade", embedded_uri(Path(folder))], standalone_mode=False)
        _copy(Path(folder, STORE_FILE), file)
    return f"Migrated {file} for MLflow {mlflow.__version__}. It is kept as it was in {backup}."


@functools.cache
def _known_revisions() -> list[str]:
    """Newest first."""
    scripts = ScriptDirectory(str(files("mlflow.store") / "db_migrations"))
    return [script.revision for script in scripts.walk_revisions()]


def _revision(uri: str) -> str | None:
    """Fails at once if the database is down, where MLflow would keep trying for 100 seconds."""
    try:
        engine = sqlalchemy.create_engine(uri, poolclass=sqlalchemy.NullPool)
    except ImportError as error:
        extra = " The extra `postgres` has it." if uri.startswith("postgresql") else ""
        raise ConfigError(f"The database driver {error.name} isn't installed.{extra}") from None
    with engine.connect() as connection:
        if not sqlalchemy.inspect(connection).has_table("experiments"):
            return _known_revisions()[0]  # The tables that MLflow is about to make.
        return MigrationContext.configure(connection).get_current_revision()


def _copy(source: Path, target: Path) -> None:
    """In one transaction, whoever else has either database open."""
    with (
        contextlib.closing(sqlite3.connect(source)) as reader,
        contextlib.closing(sqlite3.connect(target)) as writer,
    ):
        reader.backup(writer)
