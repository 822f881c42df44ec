"""Reads a table by a fitted encoding: to train, validate, test or predict on."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from runner.data.dataset import Split
from runner.data.table import features, targets, words
from runner.data.table.cells import Table
from runner.data.table.columns import Column, typed
from runner.data.table.dialect import Dialect
from runner.data.table.features import Fitted
from runner.data.table.files import data_rows, from_text, open_table
from runner.data.table.names import caseless
from runner.data.tokens import Encoding
from runner.errors import ConfigError, listed

log = logging.getLogger(__name__)


def open_like(file: str | Path, encoding: Encoding, /, **given: Any) -> Table:
    """Opens a file. `given` are keys of a Dialect, and the training file settles what's open."""
    usual = Dialect(**encoding["dialect"])
    # A separator that is never guessed, such as a space, must be inherited.
    separator = None if (usual.separator or ",") in "\t;|," else usual.separator
    inherited = Dialect(bool(usual.header), separator, missing=usual.missing)
    dialect = replace(inherited, **{"max_megabytes": usual.max_megabytes, **given})
    table = like(open_table(file, dialect, names_in(encoding), usual.encoding), encoding)
    if table.separator and (table.dialect.header is False or usual.header is False):
        return replace(table, names=_by_position(table, encoding))
    return table


def from_columns(cells: dict[str, list[Any]], encoding: Encoding, /, **given: Any) -> Table:
    """A table of cells in memory, read as `open_like` reads a file."""
    dialect = Dialect(**{"missing": encoding["dialect"]["missing"], **given})
    return like(from_text("the input", cells, dialect), encoding)


def like(table: Table, encoding: Encoding) -> Table:
    """The table, with what it leaves open settled as it was in training."""
    # Encodings of format 1 have no `split`.
    return replace(table, usual=Dialect(**encoding["dialect"]), year_first="split" in encoding)


def names_in(encoding: Encoding) -> list[str]:
    """The names of the inputs and the targets."""
    return [fitted["name"] for fitted in (*encoding["columns"], *encoding["targets"])]


def _by_position(table: Table, encoding: Encoding) -> list[str]:
    """Without names, the columns must be the training file's, with or without the target."""
    names = encoding["names"]
    predicted = {fitted["name"] for fitted in encoding["targets"]}
    for choice in (names, [name for name in names if name not in predicted]):
        if len(choice) == len(table.names):
            return list(choice)
    raise ConfigError(
        f"{table.file} has {len(table.names)} columns. Without a header it needs the training "
        f"file's {len(names)} in their order, or {len(names) - len(predicted)} without the target."
    )


def columns(table: Table, fits: Sequence[Fitted]) -> list[Column]:
    """The table's column for each fitted one, as that one's type."""
    places = [table.find(fitted["name"]) for fitted in fits]
    claims, found, absent = Counter(places), [], []
    for fitted, place in zip(fits, places, strict=True):
        # A column that is spelled like several of the model's is only the one that it equals.
        if place is None or (claims[place] > 1 and fitted["name"] != table.names[place]):
            absent.append(repr(fitted["name"]))
        else:
            found.append((place, fitted))
    if absent:
        raise ConfigError(
            f"{table.file} lacks the column{'s' * (len(absent) > 1)} {listed(absent)}, "
            f"which the model needs. It has: {listed(table.names, 20)}. Add or rename "
            f"{'them' if len(absent) > 1 else 'it'}; a cell may be empty."
        )
    return [typed(table.cells(place), fitted["type"], fitted) for place, fitted in found]


def examples(table: Table, encoding: Encoding) -> tuple[Split, dict[str, str]]:
    """Every row that has a target, and the file's fingerprint."""
    table = data_rows(table)
    inputs, outputs = columns(table, encoding["columns"]), columns(table, encoding["targets"])
    name, weight = encoding["weight"], None
    if name and (place := table.find(name)) is not None:
        weight = typed(table.cells(place), "number")
    elif name:
        log.warning("%s has no column %r, so its rows weigh the same.", table.file, name)
    split = encoded(inputs, outputs, weight, encoding, targets.labelled_rows(table, outputs))
    return split, fingerprint(table, [*outputs, *inputs, weight])


def encoded(
    inputs: list[Column],
    outputs: list[Column],
    weight: Column | None,
    encoding: Encoding,
    rows: np.ndarray,
) -> Split:
    """The examples that `rows` make."""
    features.check_size(encoding["columns"], len(rows))
    x = features.encode(inputs, encoding["columns"], rows)
    y = targets.values(outputs, encoding["targets"], rows)
    return Split(x, y, targets.weights(weight, rows), rows)


def fingerprint(table: Table, used: Sequence[Column | None]) -> dict[str, str]:
    """Describes the values and not the bytes, so that saving a file another way changes nothing."""
    parts = {f"column {caseless(column.name)!r}": column.describe() for column in used if column}
    return {"the number of rows": f"{len(table):,}", **parts}


def model_inputs(table: Table, encoding: Encoding) -> dict[str, np.ndarray]:
    """What an exported model takes: float64 for numbers and dates, and else text."""
    inputs, fits = {}, encoding["columns"]
    for column, fitted in zip(columns(table, fits), fits, strict=True):
        inputs[fitted["name"]] = column.values
        if fitted["type"] == "text":
            inputs[fitted["name"]] = words.model_input(column, fitted)
        elif column.type == "category":
            spelled = np.array([*(level[0] for level in fitted["levels"]), features.UNSEEN], object)
            inputs[fitted["name"]] = spelled[known_levels(column, fitted)]
    return inputs


def known_levels(column: Column, fitted: Fitted) -> np.ndarray:
    """Each row's level, with a notice if some are unseen."""
    levels = features.level_indices(column, fitted)
    if len(unseen := np.flatnonzero((levels < 0) & column.present)):
        rows = "one row" if len(unseen) == 1 else f"{len(unseen):,} rows"
        log.warning(
            f"Column {column.name!r} has a category that the model doesn't know in {rows}, such "
            f"as {column.cells.at(unseen[0])}. It counts as the average of the known ones."
        )
    return levels
