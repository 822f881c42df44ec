"""Which MLflow store a config means, and how to make an embedded one safely."""

import contextlib
import os
import shutil
import sqlite3
import tempfile
from pathlib import Path
from urllib.parse import quote, unquote

from runner.config import Config
from runner.redaction import redact_text
from runner.store.files import PARTIAL

ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}
# With MLflow's own retries, one call to a server that is down blocks for four minutes.
IMPATIENT = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0", "MLFLOW_HTTP_REQUEST_TIMEOUT": "20"}

_SQLITE = "sqlite:///"


def tracking_uri(config: Config) -> str | None:
    if config["tracking"]["kind"] == "none":
        return None
    given, ambient = config["tracking"]["uri"], os.environ.get("MLFLOW_TRACKING_URI")
    if ambient and given in (None, redact_text(ambient)):  # A stored URI lacks its password.
        return ambient
    return given or embedded_uri(Path(config["output_dir"]))


def embedded_uri(output_dir: Path) -> str:
    # Unquoted, a % or ? in the path would open some other database.
    return _SQLITE + quote(str(output_dir.absolute() / "mlflow.db"))


def sqlite_file(uri: str) -> Path | None:
    return (
        Path(unquote(uri.removeprefix(_SQLITE).partition("?")[0])).absolute()
        if uri.startswith(_SQLITE)
        else None
    )


class EmptyStore:
    """An empty database to copy into place.

    MLflow makes its tables in many steps, so a kill or a second process in that time would leave
    a store that can't be opened.
    """

    def __init__(self) -> None:
        self._content: bytes | None = None

    def prepare(self) -> bytes:
        if self._content is None:
            from mlflow import MlflowClient

            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
                MlflowClient(embedded_uri(Path(folder))).search_experiments(max_results=1)
                with contextlib.closing(sqlite3.connect("mlflow.db")) as database:
                    self._content = database.serialize()
        return self._content

    def ensure(self, file: Path) -> None:
        if file.exists():
            return
        content = self.prepare()
        file.parent.mkdir(parents=True, exist_ok=True)
        partial = file.with_name(f".{file.name}.{os.getpid()}{PARTIAL}")
        try:
            partial.write_bytes(content)
            os.link(partial, file)  # Unlike a rename, this never replaces another process's store.
        except FileExistsError:
            pass
        except OSError:  # A file system without hard links.
            if not file.exists():
                shutil.move(partial, file)
        finally:
            partial.unlink(missing_ok=True)
