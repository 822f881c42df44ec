"""Reads another file as the training file was read: to validate, test or predict on."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from runner.data.dataset import Split
from runner.data.table import features, labels
from runner.data.table.cells import Table
from runner.data.table.columns import Column, typed
from runner.data.table.dialect import Dialect
from runner.data.table.features import Fitted
from runner.data.table.files import data_rows, open_table
from runner.data.table.names import caseless
from runner.errors import ConfigError, listed

log = logging.getLogger(__name__)

Encoding = dict[str, Any]


def open_like(file: str | Path, encoding: Encoding, /, **given: Any) -> Table:
    """`given` are keys of a Dialect. How the training file was written settles only what's open."""
    usual = Dialect(**encoding["dialect"])
    # A separator that is never guessed, such as a space, must be inherited.
    separator = None if (usual.separator or ",") in "\t;|," else usual.separator
    inherited = Dialect(bool(usual.header), separator, missing=usual.missing)
    dialect = replace(inherited, **{"max_megabytes": usual.max_megabytes, **given})
    names = [fitted["name"] for fitted in (*encoding["columns"], *encoding["targets"])]
    table = open_table(file, dialect, names, usual)
    if table.dialect.header is False or usual.header is False:
        return replace(table, names=_by_position(table, encoding))
    return table


def _by_position(table: Table, encoding: Encoding) -> list[str]:
    """Without names, the columns must be the training file's, with or without the target."""
    names = encoding["names"]
    targets = {fitted["name"] for fitted in encoding["targets"]}
    for choice in (names, [name for name in names if name not in targets]):
        if len(choice) == len(table.names):
            return list(choice)
    raise ConfigError(
        f"{table.file} has {len(table.names)} columns. Without a header it needs the training "
        f"file's {len(names)} in their order, or {len(names) - len(targets)} without the target."
    )


def columns(table: Table, figures: Sequence[Fitted]) -> list[Column]:
    places = [table.find(fitted["name"]) for fitted in figures]
    for place, count in Counter(places).items():
        if place is not None and count > 1:  # Spelled like several of the model's, it is only one.
            places = [
                None if found == place and fitted["name"] != table.names[place] else found
                for fitted, found in zip(figures, places, strict=True)
            ]
    if absent := [f["name"] for f, place in zip(figures, places, strict=True) if place is None]:
        raise ConfigError(
            f"{table.file} lacks the column{'s' * (len(absent) > 1)} {listed(map(repr, absent))}, "
            f"which the model needs. It has: {listed(table.names, 20)}. Add or rename "
            f"{'them' if len(absent) > 1 else 'it'}; a cell may be empty."
        )
    return [
        typed(table.cells(place), fitted["type"], advice=False)
        for fitted, place in zip(figures, places, strict=True)
        if place is not None
    ]


def labelled(table: Table, encoding: Encoding) -> tuple[Split, dict[str, str]]:
    """Every row that has a target, and the file's fingerprint."""
    table = data_rows(table)
    inputs, targets = columns(table, encoding["columns"]), columns(table, encoding["targets"])
    name = encoding["weight"]
    weight = None
    if name and (place := table.find(name)) is not None:
        weight = typed(table.cells(place), "number", advice=False)
    elif name:
        log.warning("%s has no column %r, so its rows weigh the same.", table.file, name)
    rows = labels.labelled_rows(table, targets)
    features.check_size(encoding["columns"], len(rows))
    x = features.encode(inputs, encoding["columns"], rows)
    y = labels.values(targets, encoding["targets"], rows)
    used = [*targets, *inputs, *filter(None, [weight])]
    return Split(x, y, labels.weights(weight, rows), rows), fingerprint(table, used)


def fingerprint(table: Table, used: Sequence[Column]) -> dict[str, str]:
    """Of the values and not the bytes, so that saving a file another way changes nothing."""
    parts = {f"column {caseless(column.name)!r}": column.describe() for column in used}
    return {"the number of rows": f"{len(table):,}", **parts}


def model_inputs(table: Table, encoding: Encoding) -> dict[str, np.ndarray]:
    """What an exported model takes: float64 for numbers and dates, and text for categories."""
    inputs = {}
    for column, fitted in zip(
        columns(table, encoding["columns"]), encoding["columns"], strict=True
    ):
        if column.type != "category":
            inputs[fitted["name"]] = column.values
            continue
        levels = features.level_indices(column, fitted)
        spelled = np.array([*(level[0] for level in fitted["levels"]), features.UNSEEN], object)
        inputs[fitted["name"]] = spelled[levels]
        warn_of_unseen(column, levels)
    return inputs


def warn_of_unseen(column: Column, levels: np.ndarray) -> None:
    if len(unseen := np.flatnonzero((levels < 0) & column.present)):
        flagged = np.arange(len(column.cells.values)) == column.values[unseen[0]]
        log.warning(
            "Column %r has a category that the model doesn't know in %s, such as %s. "
            "It counts as the average of the known ones.",
            column.name,
            "one row" if len(unseen) == 1 else f"{len(unseen):,} rows",
            column.cells.first(flagged),
        )
