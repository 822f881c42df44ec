"""Reads dates and times, in the common spellings, as seconds since 1970 in UTC."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from runner.data.table import numbers
from runner.data.table.cells import Cells, Table, mask
from runner.errors import ConfigError

DAY = 86_400
# A spreadsheet counts days from 30 December 1899.
_SERIAL_OF_1970 = 25_569

# By their first letters, in English, German, French, Spanish, Italian, Portuguese and Dutch.
_MONTHS = (
    "jan ene gen jän",
    "feb fév fev",
    "mar mär mrz maa mrt",
    "apr avr abr",
    "may mai mag mei",
    "jun juin giu",
    "jul juil lug",
    "aug aoû aou ago",
    "sep set",
    "oct okt ott out",
    "nov",
    "dec dez déc dic",
)
_MONTH_NUMBERS = {name: i for i, names in enumerate(_MONTHS, 1) for name in names.split()}
_NAMED = rf"(?P<month>{'|'.join(_MONTH_NUMBERS)})\pL*\.?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_TIME = (
    r"(?:(?:t|,? +| at )(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))?"
    r" ?(?P<half>[ap]m)? ?(?:z|utc|gmt)?(?:(?P<sign>[-+])(?P<zh>\d\d):?(?P<zm>\d\d)?)?)?"
)
_YEAR = r"(?P<year>\d{4}|\d\d)"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
# In `slashes` and `dots` the day may really be the month. Dots alone mean that it is not.
_SPELLINGS = {
    name: f"^{_WEEKDAY}{date}{_TIME}$"
    for name, date in {
        "iso": r"(?P<year>\d{4})[-/.年년] ?(?P<month>\d\d?)[-/.月월] ?(?P<day>\d\d?)[日일.]?",
        "slashes": rf"(?P<day>\d\d?)[-/](?P<month>\d\d?)[-/]{_YEAR}",
        "dots": r"(?P<day>\d\d?)\. ?(?P<month>\d\d?)\. ?(?P<year>\d{4})",
        "short dots": r"(?P<day>\d\d)\.(?P<month>\d\d)\.(?P<year>\d\d)",
        "day, name": rf"{_DAY}[-/ ]?(?:de |of )?{_NAMED}[-/ ,]*(?:de )?{_YEAR}",
        "name, day": rf"{_NAMED}[- ]{_DAY}[-, ]+{_YEAR}",
        "month": r"(?P<year>(?:19|20)\d\d)-(?P<month>0[1-9]|1[0-2])",
        "name": rf"{_NAMED}[- ](?P<year>\d{{4}})",
    }.items()
}
_COMPACT = rf"^(?P<year>\d{{4}})(?P<month>\d\d)(?P<day>\d\d){_TIME}$"
_ORDERED = ("slashes", "dots", "short dots")


def parse(cells: Cells) -> np.ndarray:
    """The time for each distinct value, or NaN where it isn't one."""
    text = cells.plain
    seconds = np.full(len(text), np.nan)
    left = np.flatnonzero(~cells.missing(among_text=False))
    for name, pattern in (_SPELLINGS | {"compact": _COMPACT}).items():
        found = pc.extract_regex(text.take(left), pattern)
        matched = mask(found.is_valid())
        rows, left, fields = left[matched], left[~matched], found.filter(matched)
        if len(rows):
            day, month = _field(fields, "day", 1), _field(fields, "month")
            if name in _ORDERED and _order(cells, name, rows, day, month) == "mdy":
                day, month = month, day
            seconds[rows] = _midnight(_field(fields, "year"), month, day) + _time_of_day(fields)
    if len(left) and numbers.share(cells) > 0.5:
        serials = numbers.parse(cells)[left]
        days = np.where((serials >= 1) & (serials < 100_000), serials - _SERIAL_OF_1970, np.nan)
        seconds[left] = np.round(days * DAY)
    return seconds


def share(cells: Cells) -> float:
    """About what share of the filled cells are spelled as dates."""
    return numbers.sampled_share(
        cells,
        lambda text: np.any(
            [mask(pc.match_substring_regex(text, p)) for p in _SPELLINGS.values()], 0
        ),
    )


def order_shown_by(table: Table) -> str | None:
    """The order of day and month that the file's dates prove, if they prove just one."""
    if "date_order" in table.shown:
        return table.shown["date_order"]
    proven = set()
    for index, column in enumerate(table.columns):
        start = pc.utf8_trim_whitespace(column[:1000].cast(pa.string()))
        if pc.any(pc.match_substring_regex(start, _SPELLINGS["slashes"], ignore_case=True)).as_py():
            fields = pc.extract_regex(table.cells(index).plain, _SPELLINGS["slashes"]).drop_null()
            votes = _votes(_field(fields, "day"), _field(fields, "month"))
            proven |= {order for order, count in votes.items() if count}
    return table.shown.setdefault("date_order", proven.pop() if len(proven) == 1 else None)


def _votes(first: np.ndarray, second: np.ndarray) -> dict[str, int]:
    return {
        "dmy": int(((first > 12) & (second <= 12)).sum()),
        "mdy": int(((second > 12) & (first <= 12)).sum()),
    }


def _order(
    cells: Cells, spelling: str, rows: np.ndarray, first: np.ndarray, second: np.ndarray
) -> str:
    """By the column's own values, then by the rest of the file, then by the training file."""
    table, votes = cells.table, _votes(first, second)
    if table.dialect.date_order:
        return table.dialect.date_order
    if any(votes.values()):
        return max(votes, key=votes.__getitem__)
    if spelling != "slashes" or (first == second).all():
        return "dmy"
    if order := order_shown_by(table) or table.usual.date_order:
        return order
    open_question = np.zeros(len(cells.values), bool)
    open_question[rows[first != second]] = True
    raise ConfigError(
        f"Column {cells.name!r} has {cells.first(open_question)}, and no date shows whether the "
        "day or the month comes first. Set data.date_order=dmy or data.date_order=mdy."
    )


def _field(fields: pa.StructArray, name: str, default: float = 0) -> np.ndarray:
    if fields.type.get_field_index(name) < 0:
        return np.full(len(fields), default)
    distinct = fields.field(name).dictionary_encode()
    words = distinct.dictionary.to_pylist()
    values = [_MONTH_NUMBERS.get(word) or float(word or default) for word in words]
    return np.array(values, float)[distinct.indices.to_numpy()]


def _midnight(year: np.ndarray, month: np.ndarray, day: np.ndarray) -> np.ndarray:
    year = np.where(year < 69, year + 2000, np.where(year < 100, year + 1900, year))  # As POSIX.
    months = ((year - 1970) * 12 + month - 1).astype(np.int64).astype("datetime64[M]")
    bounds = months, months + np.timedelta64(1, "M")
    first, following = (bound.astype("datetime64[D]").astype(np.int64) for bound in bounds)
    real = (month >= 1) & (month <= 12) & (day >= 1) & (day <= following - first)
    return np.where(real, (first + day - 1) * DAY, np.nan)


def _time_of_day(fields: pa.StructArray) -> np.ndarray:
    hour, minute, second = (_field(fields, name) for name in ("hour", "minute", "second"))
    am, pm = (mask(pc.equal(fields.field("half"), half)) for half in ("am", "pm"))
    real = (hour <= np.where(am | pm, 12, 24)) & (minute < 60) & (second < 61)
    hour = np.where(am | pm, hour % 12 + 12 * pm, hour)
    zone = 3600 * _field(fields, "zh") + 60 * _field(fields, "zm")
    zone = np.where(mask(pc.equal(fields.field("sign"), "-")), -zone, zone)
    return np.where(real, 3600 * hour + 60 * minute + second - zone, np.nan)
