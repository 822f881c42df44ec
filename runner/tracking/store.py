"""Which MLflow store a config means."""

import os
import re
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import quote, unquote

from runner.config import Config
from runner.errors import ConfigError
from runner.redaction import HIDDEN, PASSWORD_IN_URL, redact

ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}
# With MLflow's own retries, one call to a server that is down blocks for four minutes.
NO_RETRIES = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "PGCONNECT_TIMEOUT": "10",
}

STORE_FILE = "mlflow.db"
_SQLITE = "sqlite:///"
# A scheme, or one of the forms that Databricks and SageMaker use. A bare path would mean MLflow's
# file store, which MLflow itself now refuses.
_URI = re.compile(r"sqlite:///[^:].*|(?!sqlite:)[\w+-]+://.+|databricks.*|arn:.+", re.DOTALL)


def tracking_uri(config: Config) -> str | None:
    """The store that a config is tracked in, or None with `tracking=none`."""
    if config["tracking"]["kind"] == "none":
        return None
    given, ambient = config["tracking"]["uri"], os.environ.get("MLFLOW_TRACKING_URI")
    source = "tracking.uri"
    if ambient and (given is None or (HIDDEN in given and redact(given) == redact(ambient))):
        source, given = "MLFLOW_TRACKING_URI", ambient
    if not given:
        return embedded_uri(Path(config["output_dir"]))
    if not _URI.fullmatch(given):
        raise ConfigError(
            f"{source} is not the address of an MLflow store. Write a server as http://HOST:PORT "
            "and a file as sqlite:///PATH, or use tracking=none."
        )
    return str(given)


def connectable(uri: str) -> str:
    """The URI for MLflow's client: its password quoted, or left out if it wasn't stored."""
    uri = uri.replace(f"://{HIDDEN}@", "://", 1)  # It wasn't stored. Let the environment log in.
    if found := PASSWORD_IN_URL.match(uri):
        start, rest = found[1], uri[found.end() :]
        if found[2] != HIDDEN:
            # Typed as it is, a / or # would end the password, and errors would show the pieces.
            uri = start + quote(unquote(found[2]), safe="") + rest
        elif uri.startswith("http"):  # Format 1 kept the user's name.
            uri = f"{start.partition('://')[0]}://{rest[1:]}"
        else:
            uri = start[:-1] + rest
    # SQLAlchemy's default driver is not the one that the `postgres` extra installs.
    if uri.startswith("postgresql://") and not find_spec("psycopg"):
        return uri.replace("postgresql", "postgresql+psycopg2", 1)
    return uri


def embedded_uri(output_dir: Path) -> str:
    """The address of an output folder's own SQLite store."""
    # Unquoted, a % or ? in the path would open some other database.
    return _SQLITE + quote(str(output_dir.absolute() / STORE_FILE))


def sqlite_file(uri: str) -> Path | None:
    """The file of an SQLite store, or None for any other kind."""
    if not uri.startswith(_SQLITE):
        return None
    return Path(unquote(uri.removeprefix(_SQLITE).partition("?")[0])).absolute()
