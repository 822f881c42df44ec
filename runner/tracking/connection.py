"""One MLflow store: its client, and what is worth remembering about it."""

import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import sqlalchemy
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag
from mlflow.exceptions import MlflowException

from runner.errors import RunnerError
from runner.tracking import embedded
from runner.tracking.embedded import Point
from runner.tracking.store import connectable, sqlite_file

_DATABASES = ("postgresql", "mysql", "mssql")
_PAGE = 500


class Connection:
    def __init__(self, uri: str) -> None:
        self.uri = uri
        self._file = sqlite_file(uri)
        self._inode = 0
        self._direct = False
        self._client: MlflowClient | None = None
        self._experiments: dict[str, str] = {}
        # MLflow's id for each sweep, by experiment and our id, so that a job needn't search for it.
        self.parents: dict[tuple[str, str], str] = {}

    def client(self) -> MlflowClient:
        if self._file:
            embedded.ensure(self._file)
            if (inode := self._file.stat().st_ino) != self._inode:  # New, or deleted and remade.
                self._inode = inode
                self.forget()
        if not self._client:
            uri = connectable(self.uri)
            if uri.startswith(_DATABASES):
                _probe(uri)
            client = MlflowClient(uri)
            if self._file:
                embedded.follow_move(self._file)
                self._direct = embedded.has_known_tables(self._file)
            self._client = client
        return self._client

    def forget(self) -> None:
        """After an error, nothing that we knew of the store can be relied on."""
        self._client = None
        self._experiments.clear()
        self.parents.clear()

    def answers(self) -> bool:
        try:
            self.client().search_experiments(max_results=1)
        except Exception:
            return False
        return True

    def experiment(self, name: str) -> str:
        """The experiment's id. It is made if need be."""
        client = self.client()
        if name not in self._experiments:
            self._experiments[name] = self._find_or_create(client, name)
        return self._experiments[name]

    def experiment_pages(self) -> Iterator[list[str]]:
        """The ids of all experiments, as many at a time as one query may name."""
        token = None
        while page := self.client().search_experiments(max_results=_PAGE, page_token=token):
            yield [each.experiment_id for each in page]
            if not (token := page.token):
                return

    def add_points(self, run_id: str, points: Sequence[Point]) -> None:
        if self._file and self._direct:
            embedded.add_points(self._file, run_id, points)
            return
        # The client cuts what it is given into batches within a store's limits.
        self.client().log_batch(run_id, [Metric(*point) for point in points], synchronous=True)

    def describe(self, run_id: str, parameters: dict[str, str], tags: dict[str, str]) -> None:
        if self._file and self._direct:
            embedded.describe(self._file, run_id, parameters, tags)
            return
        params = [Param(*pair) for pair in parameters.items()]
        run_tags = [RunTag(*pair) for pair in tags.items()]
        self.client().log_batch(run_id, [], params, run_tags, synchronous=True)

    def _find_or_create(self, client: MlflowClient, name: str) -> str:
        if not (found := client.get_experiment_by_name(name)):
            try:
                if not self._file:
                    return client.create_experiment(name)
                # Beside the database, and not in whichever folder the command was typed.
                artifacts = embedded.artifact_root(self._file).as_uri()
                return client.create_experiment(name, artifacts, embedded.BESIDE)
            except MlflowException:
                if not (found := client.get_experiment_by_name(name)):  # Unless we lost a race.
                    raise
        if found.lifecycle_stage != "active":
            raise RunnerError(
                f"The experiment {name!r} was deleted. Restore it, or set tracking.experiment."
            )
        return str(found.experiment_id)


def _probe(uri: str) -> None:
    """Fail at once if a database is down. MLflow would keep trying for 100 seconds."""
    try:
        sqlalchemy.create_engine(uri, poolclass=sqlalchemy.NullPool).connect().close()
    except ImportError as error:
        extra = " The extra `postgres` has it." if uri.startswith("postgresql") else ""
        raise RunnerError(f"The database driver {error.name} isn't installed.{extra}") from None


@sqlalchemy.event.listens_for(sqlalchemy.Pool, "checkout")
def _drop_if_file_replaced(connection: Any, record: Any, _proxy: Any) -> None:
    """MLflow's pool would go on using a database that has been deleted."""
    if not isinstance(connection, sqlite3.Connection):
        return
    if "file" not in record.info:
        record.info["file"] = Path(connection.execute("PRAGMA database_list").fetchone()[2])
    if (file := record.info["file"]).is_file():
        inode = file.stat().st_ino
        if record.info.setdefault("inode", inode) != inode:
            raise sqlalchemy.exc.DisconnectionError
