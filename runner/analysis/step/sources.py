"""From an example's row to the words that let a user find it in their own data."""

import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from runner.config import is_users
from runner.experiment.build import Experiment
from runner.experiment.data import predicts
from runner.redaction import redact
from runner.terminal import short_path

Locator = Callable[[int], str]

# What decides where a table's rows are, besides what its encoding has recorded.
_WRITTEN = ("separator", "encoding", "max_megabytes")


def locator(experiment: Experiment) -> Locator:
    """A function from a training row to its line or file, or else to its number."""
    node, kind = experiment.config["data"], (experiment.data.spec.encoding or {}).get("kind")
    if not node.get("path"):
        return lambda row: f"example {row} of data={node['kind']}"
    if kind in _BY_ENCODING and not is_users(node):
        logging.disable(logging.WARNING)  # They were given when the data was loaded.
        try:
            return _BY_ENCODING[kind](experiment)
        finally:
            logging.disable(logging.NOTSET)
    path = redact(node)["path"]  # It may be a URL with a secret, and the report is stored.
    return lambda row: f"example {row} of {short_path(Path(path)) if path[0] == '/' else path}"


def _image_file(experiment: Experiment) -> Locator:
    from runner.data.images import training_files

    node, without_classes = experiment.config["data"], predicts(experiment.config) == "nothing"
    files = training_files(node["path"], without_classes, node["class_folders"])
    return lambda row: short_path(files[row])


def _line_of_table(experiment: Experiment) -> Locator:
    from runner.data.table import dialect, encoder, files

    node = experiment.config["data"]
    written = dialect.from_config({key: node[key] for key in _WRITTEN if node[key]})
    table = encoder.open_like(node["path"], experiment.data.spec.encoding or {}, **written)
    return replace(files.data_rows(table), file=short_path(Path(node["path"]))).where


def _line_of_text(experiment: Experiment) -> Locator:
    from runner.data.text import line_counts

    node = experiment.config["data"]
    counts = line_counts(node["path"], node["encoding"])

    def where(row: int) -> str:
        files = iter(counts)
        while row >= counts[file := next(files)]:
            row -= counts[file]
        return f"line {row + 1:,} of {short_path(file)}"

    return where


_BY_ENCODING = {"images": _image_file, "table": _line_of_table, "text": _line_of_text}
