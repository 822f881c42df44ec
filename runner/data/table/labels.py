"""A table's targets and weights."""

import logging
from collections.abc import Sequence

import numpy as np

from runner.data.dataset import Arrays
from runner.data.table import features
from runner.data.table.cells import Table, short
from runner.data.table.columns import Column
from runner.data.table.dialect import MAX_CATEGORIES
from runner.data.table.features import Fitted
from runner.errors import ConfigError

log = logging.getLogger(__name__)

_LONGEST_CLASS = 200


def labelled_rows(table: Table, targets: Sequence[Column]) -> np.ndarray:
    """The rows that have a target, if one is needed. The others are left out."""
    if not targets:
        return np.arange(len(table))
    present = np.all([column.present for column in targets], axis=0)
    name = " or ".join(repr(column.name) for column in targets)
    if not present.any():
        raise ConfigError(f"No row of {table.file} has a value in {name}. Check data.target.")
    if count := int((~present).sum()):
        log.warning(
            "Left out %s with no %s, first on %s.",
            "a row" if count == 1 else f"{count:,} rows",
            name,
            table.where(int(present.argmin())),
        )
    return np.flatnonzero(present)


def fit(targets: Sequence[Column], rows: np.ndarray, match_case: bool) -> list[Fitted]:
    for column in targets:
        if column.type == "date" or (column.type == "category" and len(targets) > 1):
            raise ConfigError(
                f"data.target names {column.name!r}, which holds "
                f"{'dates' if column.type == 'date' else 'text'}. A target is one column of "
                "classes, or columns of numbers."
            )
    if not targets or (column := targets[0]).type == "number":
        return [{"name": column.name, "type": "number"} for column in targets]
    levels = features.spellings(column, rows, match_case)
    names = [level.most_common(1)[0][0] for level in levels.values()]
    longest = max(names, key=len)
    if len(names) > MAX_CATEGORIES or len(longest) > _LONGEST_CLASS or len(names) == len(rows) > 20:
        raise ConfigError(
            f"data.target names {column.name!r}, which has {len(names):,} different texts in "
            f"{len(rows):,} rows, such as {short(longest)}. Classes must repeat, and the limit is "
            f"{MAX_CATEGORIES:,} of {_LONGEST_CLASS} characters. If these are quantities, "
            "remove their units."
        )
    return [
        {
            "name": column.name,
            "type": "category",
            "levels": [[name] for name in names],
            "flag": False,
            "match_case": match_case,
        }
    ]


def values(targets: Sequence[Column], figures: Sequence[Fitted], rows: np.ndarray) -> Arrays:
    """Class names or numbers. Without targets, an empty dictionary."""
    if not targets:
        return {}
    column, fitted = targets[0], figures[0]
    if fitted["type"] == "number":
        y = np.stack([column.values[rows] for column in targets], axis=1)
        return y[:, 0] if len(targets) == 1 else y
    indices = features.level_indices(column, fitted)[rows]
    if (indices < 0).any():
        raise unseen_class(column, rows[indices.argmin()])
    return np.array([level[0] for level in fitted["levels"]])[indices]


def unseen_class(column: Column, row: int) -> ConfigError:
    cells = column.cells
    return ConfigError(
        f"The class {short(cells.values[cells.codes[row]].as_py())} on {cells.table.where(row)} "
        "is in no training row. Correct it, drop its rows, or put some of them among the training "
        "rows. For quantities, use loss=mse."
    )


def weights(column: Column | None, rows: np.ndarray) -> np.ndarray:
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
