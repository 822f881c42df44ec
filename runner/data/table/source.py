"""`data=csv`: reads a table, splits it, and fits its features to the training rows."""

import logging
from collections.abc import Container, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from runner.data.dataset import Predicts, Source
from runner.data.table import (
    dates,
    encoder,
    features,
    numbers,
    screening,
    splitting,
    targets,
    words,
)
from runner.data.table.cells import Table
from runner.data.table.columns import Column
from runner.data.table.dialect import Dialect, from_config
from runner.data.table.features import Fitted
from runner.data.table.files import data_rows, open_table
from runner.data.table.uses import KEYS, ColumnUses, by_name, names_in
from runner.data.tokens import Encoding
from runner.errors import ConfigError, listed

log = logging.getLogger(__name__)


def read(
    path: str,
    *,
    val_path: str | None = None,
    test_path: str | None = None,
    top_categories: int | None = None,
    match_case: bool | str = "auto",
    val_fraction: float = 0.2,
    split_seed: int = 0,
    group_duplicates: bool = True,
    normalize: bool = True,
    predicts: Predicts | None = None,
    inherited: list[Fitted] | None = None,
    stored: Encoding | None = None,
    hub: Fitted | None = None,
    **keys: Any,
) -> Source:
    """Reads a table. `keys` are those that name columns, and those of a Dialect.

    `inherited` are the fitted columns of a model to fine-tune. `stored` is the encoding of the run
    that is being continued, by which the table is read and split with nothing inferred again.
    `hub` has the tokenizer of a pretrained model.
    """
    if predicts == "tokens":
        raise ConfigError("This task takes sequences of tokens, not a table. Use data=text.")
    given = {key: keys.pop(key) for key in KEYS if key in keys}
    written = from_config(keys)
    expected = names_in(given) + (encoder.names_in(stored) if stored else [])
    table = open_table(path, Dialect(**written), expected)
    uses = ColumnUses(table := data_rows(encoder.like(table, stored) if stored else table), given)
    splitting.check_keys(uses, val_path, val_fraction)
    fits = stored["columns"] if stored else inherited
    inputs = _required_inputs(uses, fits) if fits else [*map(uses.column, uses.candidates)]
    if stored:
        outputs = encoder.columns(table, stored["targets"])
    else:
        outputs = _targets(uses, predicts, inputs)
    rows = targets.labelled_rows(table, outputs)
    target_fits = stored["targets"] if stored else targets.fit(outputs, rows, match_case)
    y = targets.comparable(outputs, target_fits, rows, predicts)

    held, plan = np.zeros(len(rows), bool), stored.get("split", {}) if stored else {}
    if val_fraction and not val_path:
        plan = plan if stored else splitting.plan(uses, inputs, y, rows, group_duplicates)
        held = splitting.held_out(uses, plan, y, rows, val_fraction, split_seed, match_case is True)
    if y.dtype.kind == "i" and not (known := np.isin(y, y[~held])).all():
        raise targets.unseen_class(outputs[0], rows[known.argmin()])
    train, weight = rows[~held], uses.only("weight", "number")

    if not (encoding := stored):
        if fits:
            left_out = _not_inherited(uses, inputs, fits)
        else:
            texts = _fitted_texts(uses, rows, train, predicts, hub)
            inputs, left_out = _useful_inputs(uses, train, match_case, plan.get("group"), texts)
            fits = [
                texts[column.name]
                if column.name in texts
                else features.fit_category(column, train, normalize, match_case, top_categories)
                if column.type == "category"
                else features.fit_quantity(column, train, normalize)
                for column in inputs
            ]
        features.check_size(fits, len(rows))
        screening.warn_of_outliers(inputs if y.dtype.kind == "i" else [*outputs, *inputs])
        plain = [c for c, fitted in zip(inputs, fits, strict=True) if fitted["type"] != "text"]
        screening.warn_of_leaks(plain, y[~held], train)
        encoding = {
            "kind": "table",
            "columns": fits,
            "targets": target_fits,
            "weight": weight and weight.name,
            "left_out": left_out,
            "names": table.names,
            "dialect": asdict(_as_found(table, inputs)),
            "split": plan,
        }

    splits = {
        name: encoder.encoded(inputs, outputs, weight, encoding, part)
        for name, part in (("train", train), ("val", rows[held]))
        if len(part)
    }
    splitter = uses.only("group", "category") or uses.only("time")
    fingerprint = encoder.fingerprint(table, [*outputs, *inputs, weight, splitter])
    for name, file in (("val", val_path), ("test", test_path)):
        if file:
            given = {key: value for key, value in written.items() if key != "header"}
            splits[name], parts = encoder.examples(
                encoder.open_like(file, encoding, **given), encoding
            )
            fingerprint |= {f"{part} of data.{name}_path": text for part, text in parts.items()}
    return Source.of(splits, encoding=encoding, fingerprint=fingerprint)


def _targets(uses: ColumnUses, predicts: Predicts | None, inputs: Sequence[Column]) -> list[Column]:
    """The target columns. For a task that predicts nothing there are none."""
    if predicts == "nothing":
        return []
    if not (places := uses.named["target"]):
        raise ConfigError(
            "data=csv needs the column to predict. Add data.target=… with one of: "
            f"{listed(uses.table.names, 30)}."
        )
    outputs = [uses.column(index) for index in places]
    if len(places) == 1 and places[0] not in uses.types:
        outputs = [targets.as_written(outputs[0], predicts)]
    for index, column in zip(places, outputs, strict=True):
        targets.refuse_doubtful_gaps(column, inputs)
        if index not in uses.types:
            screening.refuse_marker(column)
    return outputs


def _fitted_texts(
    uses: ColumnUses,
    rows: np.ndarray,
    train: np.ndarray,
    predicts: Predicts | None,
    hub: Fitted | None,
) -> dict[str, Fitted]:
    """The columns of text, by name. A task that makes examples of its own can't write any."""
    if predicts == "nothing" and uses.named["text"]:
        raise ConfigError("This task can't learn from text. Remove data.text.")
    if hub:
        if len(texts := uses.texts(rows)) != 1:
            raise ConfigError(
                "model=hub takes one column of text. Name it in data.text, as one of: "
                f"{listed([column.name for column in texts] or uses.table.names, 30)}."
            )
        return {texts[0].name: words.fit_tokens(texts[0], train, hub)}
    fits = [] if predicts == "nothing" else [words.fit(c, train) for c in uses.texts(rows)]
    for fitted in (fitted for fitted in fits if not (features.width(fitted) or uses.finds_text)):
        raise ConfigError(
            f"data.text names {fitted['name']!r}, where no word is in some training rows but not "
            "in all. Words are split at spaces. Name another column, or use model=hub."
        )
    return {fitted["name"]: fitted for fitted in fits if features.width(fitted)}


def _useful_inputs(
    uses: ColumnUses,
    train: np.ndarray,
    match_case: bool | str,
    group: str | None,
    texts: Container[str],
) -> tuple[list[Column], dict[str, str]]:
    """The columns to learn from, and why each other one is left out."""
    kept, left_out = [], {}
    for index in uses.candidates:
        column = uses.column(index)
        reason = screening.reason_to_leave_out(column, train, match_case)
        if column.name == group and splitting.names_groups(column):
            reason = "group"
        # Text that doesn't repeat would be unseen in every new row, so only a type insists on it.
        unique_text = column.type == "category" and reason in ("free text", "identifier")
        insisted = index in uses.types or (index in uses.named["features"] and not unique_text)
        if reason is None or column.name in texts or (insisted and reason != "empty"):
            uses.table.find(column.name)  # A model finds its columns by name, so it must be unique.
            kept.append(column)
            if index not in uses.types:
                screening.refuse_marker(column)
        elif unique_text and index in uses.named["features"]:
            raise ConfigError(
                f"data.features names {column.name!r}, whose texts seldom repeat, so as categories "
                "they would say nothing of a new row. To use their words, name it in data.text."
            )
        elif reason != "empty" or column.name != str(index):  # Not for a trailing separator.
            left_out[column.name] = reason
    reasons = listed((f"{name!r} ({reason})" for name, reason in left_out.items()), 20)
    if not kept:
        raise ConfigError(
            f"{uses.table.file} has no column to learn from. Left out: "
            f"{reasons or 'all but the target'}. "
            "Name the columns to use in data.features, or a column of text in data.text."
        )
    if left_out:
        log.warning(f"Left out: {reasons}. To use one, name it in data.numbers or data.categories.")
    return sorted(kept, key=by_name), left_out


def _required_inputs(uses: ColumnUses, fits: Sequence[Fitted]) -> list[Column]:
    """The columns that a trained model takes, which `uses` then knows as that model's types."""
    inputs = encoder.columns(uses.table, fits)
    for column in inputs:
        place = uses.table.position(column.name, "data.path")
        if place not in uses.candidates or uses.types.get(place, column.type) != column.type:
            raise ConfigError(
                f"The origin takes column {column.name!r} as an input of type {column.type}, and "
                "the data keys leave it out or give it another use. Use it as the origin did, or "
                "train a new model."
            )
        uses.parsed[place] = column
    return inputs


def _not_inherited(
    uses: ColumnUses, inputs: Sequence[Column], fits: Sequence[Fitted]
) -> dict[str, str]:
    """The columns that the origin doesn't take. Warns of those, and of unseen categories."""
    for column, fitted in zip(inputs, fits, strict=True):
        if fitted["type"] == "category":
            encoder.known_levels(column, fitted)
    taken = {column.name for column in inputs}
    if others := [name for i in uses.candidates if (name := uses.table.names[i]) not in taken]:
        log.warning("Left out, as the origin doesn't take them: %s.", listed(map(repr, others), 20))
    return dict.fromkeys(others, "not in the origin")


def _as_found(table: Table, inputs: Sequence[Column]) -> Dialect:
    """The table's dialect, with the separator, decimal mark and date order that were detected."""
    dialect, has_dates = table.dialect, any(column.type == "date" for column in inputs)
    return replace(
        dialect,
        separator=table.separator,
        decimal=table.separator and (dialect.decimal or numbers.mark_shown_by(table)),
        date_order=dialect.date_order or (dates.order_shown_by(table) if has_dates else None),
    )
