"""A table's targets and weights."""

import logging
from collections.abc import Sequence

import numpy as np

from runner.data.dataset import Arrays, Predicts
from runner.data.table import features
from runner.data.table.cells import Table, matches, short
from runner.data.table.columns import CLOCK, Column, typed
from runner.data.table.features import Fitted
from runner.data.targets import guess
from runner.errors import ConfigError, listed

log = logging.getLogger(__name__)

_LONGEST_CLASS = 200


def as_written(column: Column, predicts: Predicts | None) -> Column:
    """The target, as text if it holds classes such as 007 or +1, which numbers would rewrite."""
    if column.unit == CLOCK and predicts != "numbers":
        return typed(column.cells, "category")
    if column.type != "number" or column.unit or predicts not in (None, "classes", "flags"):
        return column
    numbers = column.values[column.present]
    texts = column.cells.plain.take(np.unique(column.cells.codes[column.present]))
    are_classes = predicts or guess(numbers) == "classes" or matches(texts, r"^0\d+$").any()
    rewritten = not matches(texts, r"^-?(0|[1-9]\d{0,14})(\.0+)?$").all()
    if are_classes and rewritten and (numbers == np.round(numbers)).all():
        return typed(column.cells, "category")
    return column


def refuse_doubtful_gaps(column: Column, others: Sequence[Column]) -> None:
    """Refuses a target with `NA`, which may be a class, unless numbers or dates have it too."""
    cells = column.cells
    if column.type != "category" or cells.table.dialect.missing is not None:
        return
    words = cells.missing(among_text=True) & matches(cells.plain, "^[a-z]+$") & (cells.counts > 0)
    quantities = [other.cells.values for other in others if other.type != "category"]
    for word in cells.values.filter(words).to_pylist():
        if all(values.index(word).as_py() < 0 for values in quantities):
            first = cells.first(matches(cells.values, f"^{word}$"))
            raise ConfigError(
                f"The target {column.name!r} has {first}, which could be a class or a gap. Set "
                f"data.missing=[] to keep it, or \"data.missing=['{word}']\" to leave its rows out."
            )


def labelled_rows(table: Table, targets: Sequence[Column]) -> np.ndarray:
    """The rows that have every target. The others are left out with a notice."""
    present = np.all([np.ones(len(table), bool), *(column.present for column in targets)], axis=0)
    name = " or ".join(repr(column.name) for column in targets)
    if not present.any():
        raise ConfigError(f"No row of {table.file} has a value in {name}. Check data.target.")
    if count := int((~present).sum()):
        rows = "a row" if count == 1 else f"{count:,} rows"
        log.warning(
            f"Left out {rows} with no {name}, first on {table.where(int(present.argmin()))}."
        )
    return np.flatnonzero(present)


def fit(targets: Sequence[Column], rows: np.ndarray, match_case: bool | str) -> list[Fitted]:
    """Describes the targets: one column of classes, or columns of numbers."""
    for column in targets:
        if column.type == "date" or (column.type == "category" and len(targets) > 1):
            raise ConfigError(
                f"data.target names {column.name!r}, which holds "
                f"{'dates' if column.type == 'date' else 'text'}. A target is one column of "
                "classes, or columns of numbers."
            )
    if not targets or (column := targets[0]).type == "number":
        return [{"name": column.name, "type": "number", "unit": column.unit} for column in targets]
    if match_case == "auto" and (rivals := features.rival_spellings(column, rows)):
        raise ConfigError(
            f"The target {column.name!r} often has each of {listed(map(short, rivals[0]))}. Set "
            "data.match_case=true if those are different classes, or data.match_case=false."
        )
    exact = match_case is True
    names = [
        level.most_common(1)[0][0] for level in features.spellings(column, rows, exact).values()
    ]
    longest = max(names, key=len)
    unique = len(names) == len(rows) > 20 or len(names) > max(1_000, len(rows) / 2)
    if unique or len(longest) > _LONGEST_CLASS:
        raise ConfigError(
            f"data.target names {column.name!r}, which has {len(names):,} different texts in "
            f"{len(rows):,} rows, such as {short(longest)}. Classes must repeat, and have at most "
            f"{_LONGEST_CLASS} characters. If these are quantities, remove their units."
        )
    levels = {"levels": [[name] for name in names], "flag": False, "match_case": exact}
    return [{"name": column.name, "type": "category", **levels}]


def values(targets: Sequence[Column], fits: Sequence[Fitted], rows: np.ndarray) -> Arrays:
    """Class names or numbers. Without targets, an empty dictionary."""
    if not targets:
        return {}
    if fits[0]["type"] == "number":
        y = np.stack([column.values[rows] for column in targets], axis=1)
        return y[:, 0] if len(targets) == 1 else y
    indices = features.level_indices(targets[0], fits[0])[rows]
    if (indices < 0).any():
        raise unseen_class(targets[0], rows[indices.argmin()])
    return np.array([level[0] for level in fits[0]["levels"]])[indices]


def comparable(
    targets: Sequence[Column], fits: Sequence[Fitted], rows: np.ndarray, predicts: Predicts | None
) -> np.ndarray:
    """The targets as integers if they are classes, else as floats. Zeros if there are none."""
    if not targets:
        return np.zeros(len(rows))
    y = values(targets, fits, rows)
    classes = y.dtype.kind == "U" or (predicts or guess(y)) in ("classes", "flags")
    return np.unique(y, return_inverse=True)[1] if classes and y.ndim == 1 else np.asarray(y)


def unseen_class(column: Column, row: int) -> ConfigError:
    """The error for a held-out row whose class no training row has."""
    return ConfigError(
        f"The class {column.cells.at(row)} is in no training row. Correct it, drop its rows, or "
        "put some of them among the training rows. For quantities, use loss=mse."
    )


def weights(column: Column | None, rows: np.ndarray) -> np.ndarray:
    """The weights of `rows`, which are 1 without a column for them."""
    if column is None:
        return np.ones(len(rows), np.float32)
    given = column.values[rows]
    if len(bad := rows[~(given >= 0)]):
        raise ConfigError(
            f"data.weight names {column.name!r}, which is negative or missing on "
            f"{column.cells.table.where(bad[0])}. Give each row a weight of 0 or more."
        )
    if not given.any():
        raise ConfigError(
            f"data.weight names {column.name!r}, which is 0 throughout a split of "
            f"{column.cells.table.file}. Give some of those rows a weight."
        )
    return given.astype(np.float32)
