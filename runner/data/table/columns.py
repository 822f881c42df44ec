"""Columns with a type: what each holds, and its values."""

import hashlib
import re
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow.compute as pc

from runner.data.table import dates, numbers
from runner.data.table.cells import Cells, mask
from runner.data.table.names import caseless
from runner.errors import ConfigError

Type = Literal["number", "date", "category"]

# More different words than this, in a tenth of the cells, are codes rather than slips.
_MOST_STRAYS = 20
_DATE_NAME = re.compile(r"(?<![a-z])(date|datum|timestamp)|(?<!candi)date$|(ed|[ _])(at|on)$")


@dataclass(frozen=True)
class Column:
    """`values` are float64 with NaN for missing. A category's index `cells.values`, or are −1."""

    cells: Cells
    type: Type
    values: np.ndarray

    @property
    def name(self) -> str:
        return self.cells.name

    @property
    def present(self) -> np.ndarray:
        return self.values >= 0 if self.type == "category" else ~np.isnan(self.values)

    def describe(self) -> str:
        """Enough to see that the column has changed, and roughly how."""
        present = self.present
        digest = hashlib.sha256(np.packbits(present).tobytes())
        values = self.values[present]
        if self.type == "category":
            # Numbered by first appearance, which no file format or padding changes.
            used, first, codes = np.unique(values, return_index=True, return_inverse=True)
            order = np.argsort(first)
            digest.update(repr(self.cells.values.take(used[order]).to_pylist()).encode())
            values, what = np.argsort(order)[codes], f"{len(used):,} different values"
        elif self.type == "number" and len(values):
            what = f"numbers with mean {values.mean():.6g}"
        else:
            what = f"{self.type}s"
        digest.update(values.tobytes())
        return f"{what}, {len(present) - len(values):,} missing, sha256 {digest.hexdigest()[:12]}"


def typed(cells: Cells, kind: Type, *, advice: bool = True) -> Column:
    """With `advice`, an error offers the keys that apply before a model has been trained."""
    if kind == "category":
        gone = cells.missing(among_text=True)
        return Column(cells, kind, np.where(gone[cells.codes], -1, cells.codes))
    values, strays = _parsed(cells, kind)
    if strays.any():
        raise _stray(cells, kind, strays, advice)
    return Column(cells, kind, values[cells.codes])


def inferred(cells: Cells) -> Column:
    """Numbers or dates if most cells are. Any other word among them is then an error."""
    kind: Type
    if numbers.share(cells) > 0.5 and not _are_codes(cells):
        kind = "number"
    elif dates.share(cells) > 0.5:
        kind = "date"
    else:
        return typed(cells, "category")
    values, strays = _parsed(cells, kind)
    many = strays.sum() > _MOST_STRAYS and cells.counts[strays].sum() > len(cells.codes) / 10
    if many and kind == "number" and not _look_numeric(cells, strays):
        return typed(cells, "category")
    if strays.any():
        raise _stray(cells, kind, strays, advice=True)
    if kind == "number" and _are_dates(cells, values):
        return typed(cells, "date")
    return Column(cells, kind, values[cells.codes])


def _parsed(cells: Cells, kind: Type) -> tuple[np.ndarray, np.ndarray]:
    """Each distinct value as a number, and whether it is neither that nor missing."""
    values = numbers.parse(cells) if kind == "number" else dates.parse(cells)
    strays = np.isnan(values) & ~cells.missing(among_text=False) & (cells.counts > 0)
    if kind == "number":
        values[np.isin(values, cells.table.dialect.markers)] = np.nan
    return values, strays


def _are_dates(cells: Cells, values: np.ndarray) -> bool:
    """Numbers like 20240131, or a spreadsheet's days from 1950 to 2079 under a date's name."""
    known = ~np.isnan(values)
    if not known.any():
        return False
    low, high = values[known].min(), values[known].max()
    serial = 18_264 <= low <= high < 65_746 and _DATE_NAME.search(caseless(cells.name))
    compact = 19_000_101 <= low < high <= 20_991_231
    return bool(serial or compact) and not np.isnan(dates.parse(cells)[known]).any()


def _are_codes(cells: Cells) -> bool:
    """Postcodes and the like: digits of one length, some with a leading zero."""
    filled = cells.plain.filter(~cells.missing(among_text=False))
    if not pc.all(pc.utf8_is_digit(filled)).as_py():
        return False
    lengths = pc.min_max(pc.binary_length(filled)).as_py()
    return lengths["min"] == lengths["max"] > 4 and pc.any(pc.starts_with(filled, "0")).as_py()


def _look_numeric(cells: Cells, strays: np.ndarray) -> bool:
    """As in a column that mixes decimal marks, or has units or a < on some of its values."""
    text = cells.plain.filter(strays)
    return bool(mask(pc.match_substring_regex(text, r"^[<>~≈]? ?[-+]?[\d.,]+( ?\pL{1,3})?$")).all())


def _stray(cells: Cells, kind: Type, strays: np.ndarray, advice: bool) -> ConfigError:
    count = int(cells.counts[strays].sum())
    more = f", and {count - 1:,} more such cells" if count > 1 else ""
    row = int(strays[cells.codes].argmax())
    fixes = ["Correct the cell" + (", delete the row if it holds units" if row == 0 else "")]
    if _look_numeric(cells, strays) and kind == "number":
        fixes.append("check data.decimal")
    if kind == "date":
        fixes.append("check data.date_order")
    fixes.append("name the word in data.missing")
    if advice:
        fixes.append("name the column in data.categories or data.exclude")
    return ConfigError(
        f"Column {cells.name!r} holds {kind}s, but has {cells.first(strays)}{more}. "
        f"{', '.join(fixes[:-1])}, or {fixes[-1]}."
    )
