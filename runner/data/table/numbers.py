"""Reads numbers as people write them: 1234.5, 1.234,5, 1 234,5, $1,234.50, (12) and 12%."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from runner.data.table.cells import Cells, Table, matches
from runner.errors import ConfigError

_LARGEST = float(np.finfo(np.float32).max)
_CURRENCY = r"(?:(?:us|r|c|a)?\p{Sc}|usd|eur|gbp|chf)"
_SAMPLE = 2_000


def _grammar(group: str, point: str) -> str:
    # Groups of three, or of two above the last as in India. A space or ' may part them too.
    whole = (
        rf"\d+|[1-9]\d{{0,2}}(?:[{group} '’]\d{{3}})+|[1-9]\d?(?:[{group}]\d\d)+[{group}]\d{{3}}"
    )
    return rf"^[-+]?(?:(?:{whole})(?:[{point}]\d*)?|[{point}]\d+)(?:e[-+]?\d+)?$"


_GRAMMARS = {"point": _grammar(",", "."), "comma": _grammar(".", ",")}
_REWRITES = (
    (r"[−–]", "-"),
    (r"""^(?:'|=")([^"]*)"?$""", r"\1"),  # How a spreadsheet marks a number as text.
    (rf"^([-+(]?)\s*{_CURRENCY}\s*", r"\1"),
    (rf"\s*{_CURRENCY}(\)?)$", r"\1"),
    (r"^\((.*)\)$", r"-\1"),
    (r"^([\d.,]+)-$", r"-\1"),
    (r"\s*%$", "e-2"),
)


def parse(cells: Cells) -> np.ndarray:
    """The number for each distinct value, or NaN where it isn't one."""
    present = ~cells.missing()
    text = pc.if_else(present, cells.plain, None)
    if (numbers := _as_written(text, cells.table)) is None:
        text = _bare(text)
        fits = _fits(text)
        mark = cells.table.dialect.decimal or _decimal_mark(cells, text, fits)
        text = pc.if_else(fits[mark], text, None)
        text = pc.replace_substring_regex(text, "[, '’]" if mark == "point" else "[. '’]", "")
        numbers = _floats(pc.replace_substring(text, ",", "."))
    return np.where(np.abs(numbers) <= _LARGEST, numbers + 0.0, np.nan)  # −0 becomes 0.


def are_most(text: pa.Array) -> bool:
    """Whether most of the texts are numbers, with either decimal mark."""
    return bool(np.logical_or(*_fits(_bare(text)).values()).sum() > len(text) / 2)


def mark_shown_by(table: Table) -> str | None:
    """The decimal mark that the first rows prove, if they prove just one."""
    if "decimal" not in table.shown:
        rows, proven = _SAMPLE * 50 // len(table.columns) + 1, set()
        for column in table.columns:
            text = pc.utf8_trim_whitespace(column[:rows].cast(pa.string()).combine_chunks())
            if are_most(text):
                proven |= {mark for mark, count in _votes(_fits(_bare(text))).items() if count}
        table.shown["decimal"] = proven.pop() if len(proven) == 1 else None
    return table.shown["decimal"]


def _as_written(text: pa.Array, table: Table) -> np.ndarray | None:
    """The common case, with few patterns to match: each value is as a program prints it."""
    try:
        numbers = _floats(text)
    except pa.ArrowInvalid:
        return None
    with_points = text.filter(pc.match_substring(text, "."))[:_SAMPLE]
    if not len(with_points) or table.dialect.decimal == "point":
        return numbers
    could_be_thousands = _fits(with_points)["comma"].all()
    return None if table.dialect.decimal or could_be_thousands else numbers


def _floats(text: pa.Array) -> np.ndarray:
    return np.array(text.cast(pa.float64()).fill_null(np.nan))


def _bare(text: pa.Array) -> pa.Array:
    if matches(text, r"[^\d.,e+-]|-$").any():
        for pattern, replacement in _REWRITES:
            text = pc.replace_substring_regex(text, pattern, replacement)
    return text


def _fits(text: pa.Array) -> dict[str, np.ndarray]:
    return {mark: matches(text, rule) for mark, rule in _GRAMMARS.items()}


def _votes(fits: dict[str, np.ndarray], counts: np.ndarray | int = 1) -> dict[str, int]:
    both = fits["point"] & fits["comma"]
    return {mark: int(((fit & ~both) * counts).sum()) for mark, fit in fits.items()}


def _decimal_mark(cells: Cells, text: pa.Array, fits: dict[str, np.ndarray]) -> str:
    """By the column's own values, then by the rest of the file, then by the training file."""
    table, votes = cells.table, _votes(fits, cells.counts)
    if any(votes.values()):
        return max(votes, key=votes.__getitem__)
    open_question = fits["point"] & matches(text, "[.,]")
    if not open_question.any():
        return "point"
    if mark := mark_shown_by(table):
        return mark
    has_commas = (open_question & matches(text, ",")).any()
    if not has_commas and table.separator == ",":  # Decimal commas go with semicolons.
        return "point"
    if table.usual.decimal:
        return table.usual.decimal
    raise ConfigError(
        f"Column {cells.name!r} has {cells.first(open_question)}, where the mark could be decimal "
        "or could group thousands. Set data.decimal=point or data.decimal=comma."
    )
