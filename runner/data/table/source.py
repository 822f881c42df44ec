"""`data=csv`: reads a table, splits it, and fits its features to the training rows."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from runner.data import targets as target_kinds
from runner.data.dataset import Predicts, Source, Split
from runner.data.prepare import hold_out
from runner.data.table import dates, features, holdout, labels, later, numbers, roles, screening
from runner.data.table.cells import Table
from runner.data.table.columns import Column, inferred, typed
from runner.data.table.dialect import Dialect, from_config
from runner.data.table.features import Fitted
from runner.data.table.files import data_rows, open_table
from runner.data.table.names import caseless, loose
from runner.data.table.roles import References, Roles, as_list
from runner.errors import ConfigError, listed

log = logging.getLogger(__name__)


def read(
    path: str,
    *,
    val_path: str | None = None,
    test_path: str | None = None,
    top_categories: int | None = None,
    match_case: bool = False,
    val_fraction: float = 0.2,
    split_seed: int = 0,
    normalize: bool = True,
    predicts: Predicts | None = None,
    inherited: list[Fitted] | None = None,
    **keys: Any,
) -> Source:
    """`keys` are those that name columns, and those of a Dialect.

    `inherited` are the figures of a trained model's columns, which are then used and not fitted.
    """
    if predicts == "tokens":
        raise ConfigError("This task takes sequences of tokens, not a table. Use data=text.")
    named = {key: keys.pop(key, None) for key in roles.KEYS}
    _check_split(named, val_path, val_fraction)
    written = from_config(keys)
    expected = [name for key in named for name in as_list(named[key]) if isinstance(name, str)]
    table = data_rows(open_table(path, Dialect(**written), expected))
    role = roles.assign(table, named, predicts=predicts != "nothing")

    targets = [_column(table, role, index) for index in role.targets]
    rows = labels.labelled_rows(table, targets)
    target_figures = labels.fit(targets, rows, match_case)
    y = labels.values(targets, target_figures, rows)
    predicts = predicts or target_kinds.guess(y)
    classifies = predicts in ("classes", "flags") and y.ndim == 1

    held, splitter = np.zeros(len(rows), bool), None
    if role.group is not None:
        splitter = typed(table.cells(role.group), "category")
        held = holdout.by_group(splitter, rows, val_fraction, split_seed, match_case)
    elif role.time is not None:
        splitter = _column(table, role, role.time)
        held = holdout.by_time(splitter, rows, val_fraction)
    elif val_fraction and not val_path:
        strata = np.unique(y, return_inverse=True)[1] if classifies else np.zeros(len(rows), int)
        held = hold_out(strata, val_fraction, split_seed)
    if splitter and classifies and not (known := np.isin(y, y[~held])).all():
        raise labels.unseen_class(targets[0], rows[known.argmin()])
    train = rows[~held]

    if inherited:
        inputs, left_out = _inherited_inputs(table, role, inherited)
    else:
        inputs, left_out = _inputs(table, role, train, match_case)
    figures = inherited or [
        features.fit_category(column, train, normalize, match_case, top_categories)
        if column.type == "category"
        else features.fit_quantity(column, train, normalize)
        for column in inputs
    ]
    features.check_size(figures, len(rows))
    screening.warn_of_outliers(inputs if classifies else [*targets, *inputs])
    if targets:
        screening.warn_of_leaks(inputs, y[~held], classifies, train)

    weight = None if role.weight is None else typed(table.cells(role.weight), "number")
    encoding = {
        "kind": "table",
        "columns": figures,
        "targets": target_figures,
        "weight": weight and weight.name,
        "left_out": left_out,
        "names": table.names,
        "dialect": asdict(_as_found(table, inputs)),
    }
    splits = {
        name: Split(
            features.encode(inputs, figures, rows[part]),
            y[part] if targets else {},
            labels.weights(weight, rows[part]),
            rows[part],
        )
        for name, part in (("train", ~held), ("val", held))
        if part.any()
    }
    fingerprint = later.fingerprint(table, [*targets, *inputs, *filter(None, [weight, splitter])])
    for name, file in (("val", val_path), ("test", test_path)):
        if file:
            given = {key: value for key, value in written.items() if key != "header"}
            splits[name], parts = later.labelled(later.open_like(file, encoding, **given), encoding)
            fingerprint |= {f"{part} of data.{name}_path": text for part, text in parts.items()}
    return Source(**splits, encoding=encoding, fingerprint=fingerprint)  # type: ignore[arg-type]


def _check_split(named: dict[str, References], val_path: str | None, fraction: float) -> None:
    ways = [key for key in ("group", "time") if named[key] is not None]
    if len(chosen := [*ways, *(["val_path"] if val_path else [])]) > 1:
        raise ConfigError(
            f"data.{chosen[0]} and data.{chosen[1]} each decide the validation rows. Remove one."
        )
    if ways and not fraction:
        raise ConfigError(
            f"data.{ways[0]} picks validation rows, and data.val_fraction=0 asks for none. "
            "Remove one."
        )


def _column(table: Table, role: Roles, index: int) -> Column:
    cells = table.cells(index)
    return typed(cells, role.types[index]) if index in role.types else inferred(cells)


def _inputs(
    table: Table, role: Roles, train: np.ndarray, match_case: bool
) -> tuple[list[Column], dict[str, str]]:
    """The columns to learn from, and why each other one is left out."""
    kept, left_out = [], {}
    for index in role.candidates:
        column = _column(table, role, index)
        reason = screening.reason_to_leave_out(column, train, match_case)
        if reason is None or (index in role.chosen and reason != "empty"):
            table.find(column.name)  # A model finds its columns by name, so it must be unique.
            kept.append(column)
        elif reason != "empty" or column.name != str(index):  # Not for a trailing separator.
            left_out[column.name] = reason
    reasons = listed((f"{name!r} ({reason})" for name, reason in left_out.items()), 20)
    if not kept:
        raise ConfigError(
            f"{table.file} has no column to learn from. "
            f"Left out: {reasons or 'all but the target'}. "
            "Name the columns to use in data.features."
        )
    if left_out:
        log.warning(
            "Left out: %s. To use one, name it in data.numbers or data.categories.", reasons
        )
    # By name, so that the order of the file's columns doesn't change the model.
    return sorted(kept, key=lambda column: (loose(column.name), caseless(column.name))), left_out


def _inherited_inputs(
    table: Table, role: Roles, figures: Sequence[Fitted]
) -> tuple[list[Column], dict[str, str]]:
    """The columns that a trained model takes, and why each other one is left out."""
    inputs = later.columns(table, figures)
    places = [table.position(fitted["name"], "data.path") for fitted in figures]
    for place, column, fitted in zip(places, inputs, figures, strict=True):
        if place not in role.candidates or role.types.get(place, column.type) != column.type:
            raise ConfigError(
                f"The origin takes column {column.name!r} as an input of type {column.type}, and "
                "the data keys leave it out or give it another use. Use it as the origin did, or "
                "train a new model."
            )
        if column.type == "category":
            later.warn_of_unseen(column, features.level_indices(column, fitted))
    others = [table.names[index] for index in role.candidates if index not in places]
    if others:
        log.warning("Left out, as the origin doesn't take them: %s.", listed(map(repr, others), 20))
    return inputs, dict.fromkeys(others, "not in the origin")


def _as_found(table: Table, inputs: Sequence[Column]) -> Dialect:
    dialect = replace(table.dialect, separator=table.separator)
    if not table.separator:
        return replace(dialect, decimal=None)
    has_dates = any(column.type == "date" for column in inputs)
    return replace(
        dialect,
        decimal=dialect.decimal or numbers.mark_shown_by(table),
        date_order=dialect.date_order or (dates.order_shown_by(table) if has_dates else None),
    )
