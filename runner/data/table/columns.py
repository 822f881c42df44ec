"""Columns with a type: what each holds, and its values."""

import hashlib
import re
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pyarrow.compute as pc

from runner.data.table import dates, numbers
from runner.data.table.cells import Cells, matches
from runner.data.table.names import caseless
from runner.errors import ConfigError

Type = Literal["number", "date", "category"]

# Up to this many distinct values are few.
FEW = 20
# The unit of times of day, which are read as hours since midnight.
CLOCK = "hh:mm"
_DATE_NAME = re.compile(r"(?<![a-z])(date|datum|timestamp)|(?<!candi)date$|(ed|[ _])(at|on)$")
# As in a column that mixes decimal marks, or has units or a < on some of its values.
_NEARLY_A_NUMBER = r"^[<>~≈]? ?[-+]?[\d.,]+( ?\pL{1,3})?$"


@dataclass(frozen=True)
class Column:
    """A parsed column. `unit` is what follows each number, as in `12 kg`.

    `values` are float64 with NaN for a gap. A category's index `cells.values`, or are −1.
    """

    cells: Cells
    type: Type
    values: np.ndarray
    unit: str = ""

    @property
    def name(self) -> str:
        """The column's name, as the file spells it."""
        return self.cells.name

    @property
    def present(self) -> np.ndarray:
        """Whether each row has a value."""
        return self.values >= 0 if self.type == "category" else ~np.isnan(self.values)

    def describe(self) -> str:
        """A fingerprint that shows that the column has changed, and roughly how."""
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


def typed(
    cells: Cells, kind: Type | Literal["text"], fitted: dict[str, Any] | None = None
) -> Column:
    """The cells as one type, which may be that of a trained model's `fitted` column."""
    if kind == "category" or kind == "text":
        gone = cells.missing(among_text=True)
        return Column(cells, "category", np.where(gone[cells.codes], -1, cells.codes))
    unit = fitted.get("unit", "") if fitted else _unit(cells) if kind == "number" else ""
    if unit and unit != CLOCK:
        bare = pc.replace_substring_regex(cells.values, rf"\pZ*\Q{unit}\E$", "")
        cells = replace(cells, values=bare)
    values, strays = _parsed(cells, kind, unit)
    if strays.any():
        raise _stray(cells, kind, strays, trained=fitted is not None)
    return Column(cells, kind, values[cells.codes], unit)


def inferred(cells: Cells) -> Column:
    """The cells as numbers or dates if most of them are, and otherwise as categories."""
    sample = cells.sample()
    if not numbers.are_most(sample):
        if dates.are_most(sample):
            return typed(cells, "date")
        return typed(cells, "number" if len(cells.values) > FEW and _unit(cells) else "category")
    values, strays = _parsed(cells, "number")
    if _are_codes(cells, values, strays):
        return typed(cells, "category")
    if strays.any():
        raise _stray(cells, "number", strays, trained=False)
    if _are_dates(cells, values):
        return typed(cells, "date")
    return Column(cells, "number", values[cells.codes])


def _unit(cells: Cells) -> str:
    """The unit, if every filled cell is a number and that same unit, or is a time of day."""
    filled = cells.values.filter(~cells.missing())
    if len(filled) and not np.isnan(dates.hours(cells)[~cells.missing()]).any():
        return CLOCK
    found = pc.extract_regex(filled, r"^[-+]?\d[\d.,]*\pZ?(?P<unit>[\pL°][\pL/²³]{0,7})$")
    units = [] if found.null_count else found.field("unit").unique().to_pylist()
    return units[0] if len(units) == 1 else ""


def _parsed(cells: Cells, kind: Type, unit: str = "") -> tuple[np.ndarray, np.ndarray]:
    """Each distinct value as a number, and whether it is neither that nor missing."""
    parse = dates.hours if unit == CLOCK else numbers.parse if kind == "number" else dates.parse
    values = parse(cells)
    strays = np.isnan(values) & ~cells.missing() & (cells.counts > 0)
    if kind == "number":
        values[np.isin(values, cells.table.dialect.markers)] = np.nan
    return values, strays


def _are_codes(cells: Cells, values: np.ndarray, strays: np.ndarray) -> bool:
    """Whether a column that mostly holds numbers names things, and doesn't measure them."""
    filled = cells.plain.filter(~cells.missing())
    if not strays.any():  # Postcodes, or 007 beside 7.
        if not pc.all(pc.utf8_is_digit(filled)).as_py() or not matches(filled, "^0.").any():
            return False
        lengths, known = np.array(pc.binary_length(filled)), values[~np.isnan(values)]
        return bool(lengths.min() == lengths.max() > 4 or len(np.unique(known)) < len(known))
    if len(filled) <= FEW:  # A scale such as 0, 1, 2, 3+. A word that comes once is a slip.
        return bool(cells.counts[strays].min() > 1)
    many = strays.sum() > FEW and cells.counts[strays].sum() > len(cells.codes) / 10
    return bool(many and not matches(cells.plain.filter(strays), _NEARLY_A_NUMBER).all())


def _are_dates(cells: Cells, values: np.ndarray) -> bool:
    """Numbers like 20240131, or a spreadsheet's days from 1950 to 2079 under a date's name."""
    known = ~np.isnan(values)
    if not known.any():
        return False
    low, high = values[known].min(), values[known].max()
    serial = 18_264 <= low <= high < 65_746 and _DATE_NAME.search(caseless(cells.name))
    compact = 19_000_101 <= low < high <= 20_991_231
    return bool(serial or compact) and not np.isnan(dates.parse(cells)[known]).any()


def _stray(cells: Cells, kind: Type, strays: np.ndarray, trained: bool) -> ConfigError:
    count = int(cells.counts[strays].sum())
    more = f", and {count - 1:,} more such cells" if count > 1 else ""
    units = ", delete the row if it holds units" if strays[cells.codes[0]] else ""
    fixes = [f"Correct the cell{units}"]
    if kind == "date":
        fixes.append("check data.date_order")
    elif matches(cells.plain.filter(strays), _NEARLY_A_NUMBER).all():
        fixes.append("check data.decimal")
    fixes.append("name the word in data.missing")
    if not trained:
        fixes.append("name the column in data.categories or data.exclude")
    return ConfigError(
        f"Column {cells.name!r} holds {kind}s, but has {cells.first(strays)}{more}. "
        f"{', '.join(fixes[:-1])}, or {fixes[-1]}."
    )
