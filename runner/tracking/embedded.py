"""All that touches an SQLite store other than through MLflow's client, and why it has to."""

import contextlib
import functools
import importlib.metadata
import math
import os
import sqlite3
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

from filelock import FileLock

from runner.store.files import replacing
from runner.tracking.store import embedded_uri

# Key, value, time in milliseconds, and step.
Point = tuple[str, float, int, int]

# Marks an experiment whose artifacts we keep beside the database.
BESIDE = {"runner.artifacts": "beside the database"}
_COLUMNS = ("key", "value", "timestamp", "step", "is_nan", "run_uuid")
_PAIR = ("key", "value", "run_uuid")
_TABLES = {"metrics": _COLUMNS, "latest_metrics": _COLUMNS, "params": _PAIR, "tags": _PAIR}


def artifact_root(file: Path) -> Path:
    """The folder of artifacts beside an SQLite store."""
    return file.with_name("mlflow-artifacts")


def ensure(file: Path) -> None:
    """Copy an empty store into place, unless there is a store.

    MLflow makes its tables in many steps, so a kill or a second process in that time would leave
    a store that can't be opened.
    """
    if not file.exists():
        with lock(file):
            if not file.exists():
                with replacing(file) as output:
                    output.write(empty_store())


def lock(file: Path) -> FileLock:
    """The lock of whoever makes or migrates a store."""
    return FileLock(file.with_name(f".{file.name}.lock"))


@functools.cache
def empty_store() -> bytes:
    """The file of a new store. Making one takes longer than a small run does, so it is cached."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    cached = Path(home, "runner", f"mlflow-{importlib.metadata.version('mlflow')}.db")
    with contextlib.suppress(OSError, sqlite3.Error):
        if content := cached.read_bytes():
            with contextlib.closing(sqlite3.connect(":memory:")) as database:
                database.deserialize(content)
                if database.execute("PRAGMA quick_check").fetchone() == ("ok",):
                    return content

    from mlflow import MlflowClient

    with tempfile.TemporaryDirectory() as folder:
        client = MlflowClient(embedded_uri(Path(folder)))
        for key, value in BESIDE.items():
            client.set_experiment_tag("0", key, value)
        with _opened(Path(folder, "mlflow.db")) as database:
            database.execute(
                "UPDATE experiments SET artifact_location = ?", [Path(folder).as_uri()]
            )
        content = Path(folder, "mlflow.db").read_bytes()
    with contextlib.suppress(OSError), replacing(cached) as output:
        output.write(content)
    return content


def follow_move(file: Path) -> None:
    """Point a moved store at its moved artifacts. MLflow has no call to change those paths."""
    root = artifact_root(file)
    with _opened(file) as database:
        moved = database.execute(
            "SELECT experiment_id, artifact_location FROM experiments JOIN experiment_tags "
            "USING (experiment_id) WHERE key = ? AND value = ? AND artifact_location != ?",
            [*next(iter(BESIDE.items())), root.as_uri()],
        ).fetchall()
        for experiment, old in moved:
            if not root.exists() and os.path.exists(unquote(old.removeprefix("file://"))):  # noqa: PTH110
                continue  # The database moved alone.
            values = {"id": experiment, "old": old, "new": root.as_uri()}
            database.execute(
                "UPDATE experiments SET artifact_location = :new WHERE experiment_id = :id", values
            )
            database.execute(
                "UPDATE runs SET artifact_uri = replace(artifact_uri, :old, :new) "
                "WHERE experiment_id = :id",
                values,
            )


def has_known_tables(file: Path) -> bool:
    """Whether the tables are the ones that `add_points` and `describe` were written for."""
    with _opened(file) as database:
        return all(
            {name for (name,) in database.execute("SELECT name FROM pragma_table_info(?)", [table])}
            == set(columns)
            for table, columns in _TABLES.items()
        )


def add_points(file: Path, run_id: str, points: Sequence[Point]) -> None:
    """Write metrics as `log_batch` does, but many times faster, with no object for each point."""
    rows = [
        (key, 0.0 if math.isnan(value) else value, time, step, math.isnan(value), run_id)
        for key, value, time, step in points
    ]
    latest = {row[0]: row for row in sorted(rows, key=lambda row: row[3])}
    values = f"({', '.join(_COLUMNS)}) VALUES (?, ?, ?, ?, ?, ?)"
    with _opened(file) as database:
        database.executemany(f"INSERT INTO metrics {values} ON CONFLICT DO NOTHING", rows)
        database.executemany(
            f"INSERT INTO latest_metrics {values} ON CONFLICT (key, run_uuid) DO UPDATE SET "
            "value = excluded.value, timestamp = excluded.timestamp, step = excluded.step, "
            "is_nan = excluded.is_nan WHERE excluded.step > step",
            latest.values(),
        )


def describe(file: Path, run_id: str, parameters: dict[str, str], tags: dict[str, str]) -> None:
    """Write parameters and tags as `log_batch` does."""
    insert = "(key, value, run_uuid) VALUES (?, ?, ?) ON CONFLICT (key, run_uuid) DO"
    with _opened(file) as database:
        database.executemany(
            f"INSERT INTO params {insert} NOTHING", [(*p, run_id) for p in parameters.items()]
        )
        database.executemany(
            f"INSERT INTO tags {insert} UPDATE SET value = excluded.value",
            [(*tag, run_id) for tag in tags.items()],
        )


@contextlib.contextmanager
def _opened(file: Path) -> Iterator[sqlite3.Connection]:
    """One transaction. With mode=rw, a store that has just been deleted isn't made anew, empty."""
    database = sqlite3.connect(f"{file.as_uri()}?mode=rw", uri=True, timeout=20)
    with contextlib.closing(database), database:
        database.execute("PRAGMA foreign_keys = ON")
        yield database
