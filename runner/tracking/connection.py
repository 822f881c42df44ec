"""One MLflow store: its client, and what is worth remembering about it."""

import os
import re
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import sqlalchemy
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag
from mlflow.exceptions import MlflowException, RestException

from runner.errors import RunnerError
from runner.redaction import HIDDEN, redact, redact_text
from runner.tracking import embedded, schema
from runner.tracking.embedded import Point
from runner.tracking.store import connectable, sqlite_file

_DATABASES = ("sqlite", "postgresql", "mysql", "mssql")
_PAGE = 500


class Connection:
    """A store's client, opened on first use. Only the project's `own` store is ever migrated."""

    def __init__(self, uri: str, own: bool = False) -> None:
        self.uri, self._own = uri, own
        self.notice: str | None = None  # Of a migration.
        self._file = sqlite_file(uri)
        self._inode = 0
        self._direct = False
        self._client: MlflowClient | None = None

    def client(self) -> MlflowClient:
        """The client. An SQLite store is made if it is missing."""
        if self._file:
            embedded.ensure(self._file)
            if (inode := self._file.stat().st_ino) != self._inode:  # New, or deleted and remade.
                self._inode = inode
                self.forget()
        if not self._client:
            uri = connectable(self.uri)
            if uri.startswith(_DATABASES):
                self.notice = schema.check(uri, may_migrate=self._own) or self.notice
            client = MlflowClient(uri)
            if self._file:
                embedded.follow_move(self._file)
                self._direct = embedded.has_known_tables(self._file)
            self._client = client
        return self._client

    def forget(self) -> None:
        """Drop all that is known of the store, as is needed after an error."""
        self._client = None

    def answers(self) -> bool:
        """Whether the store is up, and lets us in."""
        try:
            self.client().search_experiments(max_results=1)
        except Exception:
            return False
        return True

    def explain(self, error: BaseException) -> str:
        """What went wrong with the store, in one line."""
        cause = _first_cause(error)
        reason = redact_text(" ".join(str(cause).split()))[:300] or type(cause).__name__
        reason = f"{reason.rstrip('.')} (store: {redact(self.uri)})."
        if HIDDEN in self.uri:
            reason += " Its password wasn't stored, so give tracking.uri again."
        return reason

    @staticmethod
    def is_overloaded(error: BaseException) -> bool:
        """Whether a server answered 429 or 503, as far as MLflow's client lets us tell."""
        cause = _first_cause(error)
        if isinstance(cause, RestException) and "error_code" not in cause.json:
            return True  # A proxy's own JSON, of which the client drops the status.
        if isinstance(cause, MlflowException):
            return cause.get_http_status_code() in (429, 503)
        return bool(re.fullmatch(r"too many (429|503) error responses", str(cause)))

    def experiment(self, name: str | None) -> str:
        """The id of this experiment, or else of the environment's. It is made if need be."""
        client, name = self.client(), name or os.environ.get("MLFLOW_EXPERIMENT_NAME")
        if not name and (chosen := os.environ.get("MLFLOW_EXPERIMENT_ID")):
            name = client.get_experiment(chosen).name
        name = name or "runner"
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

    def search(self, query: str = "", experiment: str | None = None) -> Run | None:
        """The newest run that matches a query, in one experiment or in any."""
        client = self.client()
        pages = [[experiment]] if experiment else self._experiment_pages()
        found = (run for page in pages for run in client.search_runs(page, query, max_results=1))
        return max(found, key=lambda run: run.info.start_time, default=None)

    def add_points(self, run_id: str, points: Sequence[Point]) -> None:
        """Add values of metrics to a run."""
        if self._file and self._direct:
            embedded.add_points(self._file, run_id, points)
        else:  # The client cuts what it is given into batches within a store's limits.
            self.client().log_batch(run_id, [Metric(*point) for point in points], synchronous=True)

    def describe(self, run_id: str, parameters: dict[str, str], tags: dict[str, str]) -> None:
        """Add parameters to a run, and set its tags."""
        if self._file and self._direct:
            embedded.describe(self._file, run_id, parameters, tags)
        else:
            params = [Param(*pair) for pair in parameters.items()]
            run_tags = [RunTag(*pair) for pair in tags.items()]
            self.client().log_batch(run_id, [], params, run_tags, synchronous=True)

    def _experiment_pages(self) -> Iterator[list[str]]:
        """The ids of all experiments, as many at a time as one query may name."""
        token = None
        while page := self.client().search_experiments(max_results=_PAGE, page_token=token):
            yield [each.experiment_id for each in page]
            if not (token := page.token):
                return


def _first_cause(error: BaseException) -> BaseException:
    """Each library on the way up wraps an error in a paragraph of its own."""
    while not isinstance(error, RunnerError) and (cause := error.__cause__ or error.__context__):
        error = cause
    return error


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
