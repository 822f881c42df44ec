"""Which spellings mean the same: of column names, of categories, and of a missing value."""

import keyword
import re
import unicodedata
from collections.abc import Iterable

MISSING = ("na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "\\n", "?", ".")
# Among numbers or dates these can mean nothing else, but each could name a category.
ALSO_MISSING = ("none", "nil", "missing", "n.a.", "-nan", "-", "--", "–", "—", "..", "…", "...")


def caseless(text: str) -> str:
    """The text in small letters, with single spaces."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def loose(name: str) -> str:
    """The name without case or punctuation, so `Mass (g)` is `mass_g`. `t-1` and `t1` differ."""
    return re.sub(r"[\s_()\[\]:]|[-.](?!\d)", "", caseless(name)) or name


def is_id(name: str) -> bool:
    """Whether a column is named like `id`, `patient_id` or `CustomerId`."""
    return bool(re.search(r"(?i:(?<![a-z])id(?![a-z]))|[a-z]I[dD]$", name))


def category_key(text: str, match_case: bool) -> str:
    """A key that `Yes` and `yes.` share, as do `3` and `3.0`. A lone letter keeps its case."""
    if match_case or len(text) == 1:
        return unicodedata.normalize("NFC", text)
    key = re.sub(r"^(-?\d+)\.0+$", r"\1", caseless(text))
    return key.rstrip(".") or key


def identifiers(names: Iterable[str]) -> list[str]:
    """Distinct names that Keras, a graph and Python accept: `Body Mass (g)` is `Body_Mass_g`."""
    taken: dict[str, None] = {}
    for name in names:
        bare = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", name))
        word = re.sub(r"\W+", "_", bare, flags=re.ASCII).strip("_") or str(len(taken))
        if word[0].isdigit() or keyword.iskeyword(word) or word == "self":
            word = f"column_{word}"
        while word in taken:
            word += "_2"
        taken[word] = None
    return list(taken)
