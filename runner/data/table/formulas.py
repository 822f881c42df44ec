"""Keeps a spreadsheet from running a user's text, in the CSV files that we write."""

import re

_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")
_HARMLESS = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|[-+]")


def as_text(cell: str) -> str:
    """The cell, with an apostrophe in front if it would be taken for a formula."""
    return f"'{cell}" if _FORMULA.match(cell) and not _HARMLESS.fullmatch(cell) else str(cell)
