"""Reads dates and times, in the common spellings, as seconds since 1970 in UTC."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from runner.data.table import numbers
from runner.data.table.cells import Cells, Table, mask, matches
from runner.errors import ConfigError

DAY = 86_400
# A spreadsheet counts days from 30 December 1899.
_SERIAL_OF_1970 = 25_569
YEAR = 365.2425 * DAY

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
    r"(?:(?:t|,? +| at )(?P<hour>\d\d?)[:.]?(?P<minute>\d\d)(?:[:.]?(?P<second>\d\d(?:\.\d+)?))?"
    r" ?(?P<half>[ap]m)? ?(?:z|utc|gmt)?(?:(?P<sign>[-+])(?P<zh>\d\d):?(?P<zm>\d\d)?)?)?"
)
_YEAR = r"(?P<year>\d{4}|\d\d)"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
_SPELLINGS = [
    f"^{_WEEKDAY}{date}{_TIME}$"
    for date in (
        r"(?P<year>\d{4})[-/.年년] ?(?P<month>\d\d?)[-/.月월] ?(?P<day>\d\d?)[日일.]?",
        rf"(?P<a>\d\d?)[-/](?P<b>\d\d?)[-/]{_YEAR}",
        r"(?P<a>\d\d?)\. ?(?P<b>\d\d?)\. ?(?P<year>\d{4})",
        r"(?P<a>\d\d)\.(?P<b>\d\d)\.(?P<year>\d\d)",
        rf"{_DAY}[-/ ]?(?:de |of )?{_NAMED}[-/ ,]*(?:de )?{_YEAR}",
        rf"{_NAMED}[- ]{_DAY}[-, ]+{_YEAR}",
        r"(?P<year>(?:19|20)\d\d)-(?P<month>0[1-9]|1[0-2])",
        rf"{_NAMED}[- ](?P<year>\d{{4}})",
        r"(?P<year>[12]\d{3})(?P<month>\d\d)(?P<day>\d\d)",
    )
]
# Which fields hold the year, month and day, in the spellings that leave that open.
_ORDERS = {"dmy": ("year", "b", "a"), "mdy": ("year", "a", "b"), "ymd": ("a", "b", "year")}
_OPEN = rf"^{_WEEKDAY}\d\d?(?:[-/]\d\d?[-/]|\.\d\d\.\d\d(?:\D|$))"
_DOTTED = rf"^{_WEEKDAY}\d\d?\."


def parse(cells: Cells) -> np.ndarray:
    """The time for each distinct value, or NaN where it isn't one.

    The order of day, month and year is the user's, or else the one that the column shows, the rest
    of the file, or the training file.
    """
    table, readings = cells.table, _readings(cells.plain)
    orders = _possible_orders(cells, readings)
    order, some = table.dialect.date_order, readings[orders[0]]
    if order == "ymd" and order not in orders:  # It can't apply to 31/01/2024.
        order = None
    differ = ~np.isnan(some) & np.any([readings[other] != some for other in orders], axis=0)
    if not order and differ.any():
        order = next(
            (o for o in (order_shown_by(table), table.usual.date_order) if o in orders), ""
        )
        if not order:
            raise ConfigError(
                f"Column {cells.name!r} has {cells.first(differ)}, and no date shows the order of "
                f"day, month and year. Set {' or '.join(f'data.date_order={o}' for o in orders)}."
            )
    seconds = readings[order or orders[0]]
    if numbers.are_most(cells.sample()):
        serials = numbers.parse(cells)
        days = np.where((serials >= 1) & (serials < 100_000), serials - _SERIAL_OF_1970, np.nan)
        seconds = np.where(np.isnan(seconds), np.round(days * DAY), seconds)
    return np.where(cells.missing(), np.nan, seconds)


def hours(cells: Cells) -> np.ndarray:
    """The hours since midnight for each distinct value such as 18:30 or 18.30.00, or else NaN."""
    found = np.full(len(cells.plain), np.nan)
    if (is_time := matches(cells.plain, r"^\d\d?(?::\d\d|\.\d\d\.\d\d)")).any():
        dated = pc.replace_substring_regex(cells.plain.filter(is_time), "^(.)", r"1970-01-01 \1")
        found[is_time] = _readings(dated)["dmy"] / 3600
    return found


def are_most(text: pa.Array) -> bool:
    """Whether most of the texts are dates that exist."""
    return any((~np.isnan(seconds)).sum() > len(text) / 2 for seconds in _readings(text).values())


def order_shown_by(table: Table) -> str | None:
    """The order of day, month and year that the file's dates prove, if they prove just one."""
    if "date_order" not in table.shown:
        proven = set()
        for index, column in enumerate(table.columns):
            start = pc.utf8_trim_whitespace(column[:1000].cast(pa.string()))
            if matches(pc.utf8_lower(start), _OPEN).any():
                cells = table.cells(index)
                orders = _possible_orders(cells, _readings(cells.plain))
                proven |= set(orders if len(orders) == 1 else ())
        table.shown["date_order"] = proven.pop() if len(proven) == 1 else None
    return table.shown["date_order"]


def _readings(text: pa.Array) -> dict[str, np.ndarray]:
    """The times that the texts stand for under each order."""
    readings = {order: np.full(len(text), np.nan) for order in _ORDERS}
    left = np.arange(len(text))
    for pattern in _SPELLINGS:
        found = pc.extract_regex(text.take(left), pattern)
        matched = mask(found.is_valid())
        if matched.any():
            rows, left, fields = left[matched], left[~matched], found.filter(matched)
            time = _time_of_day(fields)
            for order, names in _ORDERS.items():
                names = names if "<a>" in pattern else ("year", "month", "day")
                readings[order][rows] = _midnight(*(_field(fields, n, 1) for n in names)) + time
    return readings


def _possible_orders(cells: Cells, readings: dict[str, np.ndarray]) -> list[str]:
    """The orders under which the most dates exist. Dots never suggest the month first."""
    orders = list(_ORDERS) if cells.table.year_first else ["dmy", "mdy"]
    valid = {order: cells.counts[~np.isnan(readings[order])].sum() for order in orders}
    orders = [order for order in orders if valid[order] == max(valid.values())]
    if "dmy" in orders and matches(cells.plain, _DOTTED).any():
        orders = [order for order in orders if order != "mdy"]
    if (
        orders[0] != "ymd" == orders[-1]
        and valid["ymd"]
        and cells.table.dialect.date_order != "ymd"
    ):
        # Days that are mistaken for years spread the dates over decades.
        usual, reverse = (
            np.nanmax(readings[o]) - np.nanmin(readings[o]) for o in (orders[0], "ymd")
        )
        if reverse > max(usual, 20 * YEAR):
            orders.pop()
    return orders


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
