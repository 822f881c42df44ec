"""A column of text as the words in each row, weighted by TF-IDF, or as a hub model's ids.

An exported model finds words with Keras's `TextVectorization`, which knows only ASCII's case,
punctuation and spaces. So a fitted column lists the other `spellings` of its words too.
"""

import string
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from runner.data import tokens
from runner.data.table.columns import Column
from runner.data.table.names import caseless

_MOST_WORDS, _MOST_VALUES = 10_000, 250_000_000


def texts_of(column: Column, *, plain: bool = False) -> np.ndarray:
    """Each row's text, which is empty for a gap. `plain` takes case and punctuation out."""
    texts = column.cells.values.to_pylist()
    return np.array([*(_plain(texts) if plain else texts), ""], object)[column.values]


def fit(column: Column, rows: np.ndarray) -> dict[str, Any]:
    """The commonest words that are in several of these rows but not in all, up to 1 GB of them."""
    counts = Counter(word for text in texts_of(column, plain=True)[rows] for word in _words(text))
    telling = (word for word, count in counts.items() if 1 < count < len(rows))
    most = min(_MOST_WORDS, _MOST_VALUES // len(column.values))
    words = sorted(telling, key=lambda word: (-counts[word], word))[:most]
    return {
        "name": column.name,
        "type": "text",
        "words": words,
        "weights": [float(1 + np.log(len(rows) / counts[word])) for word in words],
        "spellings": _spellings(texts_of(column)[rows], words),
    }


def fit_tokens(column: Column, rows: np.ndarray, hub: dict[str, Any]) -> dict[str, Any]:
    """The tokenizer of a hub model, with a length that suits these rows."""
    length = tokens.hub_length(texts_of(column)[rows], hub)
    return {"name": column.name, "type": "text", **hub, "length": length}


def model_input(column: Column, fitted: dict[str, Any], rows: Any = slice(None)) -> np.ndarray:
    """What a model takes for these rows: their ids, or their text in its plain form."""
    texts = texts_of(column, plain="spellings" in fitted)[rows]
    return tokens.rows_of(texts, fitted) if "tokenizer" in fitted else texts


def encode(column: Column, fitted: dict[str, Any], rows: np.ndarray, out: np.ndarray) -> None:
    """Fill zeroed rows with each text's ids, or the weights of its words at a length of 1."""
    if "tokenizer" in fitted:
        out[:] = model_input(column, fitted, rows)
        return
    index = {word: i for i, word in enumerate(fitted["words"])}
    weights = np.array(fitted["weights"])
    for row, text in zip(out, model_input(column, fitted, rows), strict=True):
        if found := sorted(index[word] for word in _words(text) if word in index):
            row[found] = weights[found] / np.linalg.norm(weights[found])


def _spellings(texts: Iterable[str], words: list[str]) -> dict[str, list[int]]:
    """The words in what Keras takes for another one: in these texts, or in upper or title case."""
    index = {word: i for i, word in enumerate(words)}
    cased = (f"{word.upper()} {word.title()}" for word in words)
    found = (one for text in (*cased, *texts) if not text.isascii() for one in sorted(_words(text)))
    others = [one for one in dict.fromkeys(found) if one not in index]
    held = (sorted(index[word] for word in _words(one) if word in index) for one in _plain(others))
    return dict([pair for pair in zip(others, held, strict=True) if pair[1]][: 4 * _MOST_WORDS])


def _plain(texts: list[str]) -> list[str]:
    folded = pa.array(map(caseless, texts), pa.large_string())
    return list(pc.replace_substring_regex(folded, r"[\pP\p{Cf}[:punct:]]", "").to_pylist())


def _words(text: str) -> set[str]:
    """As Keras finds them."""
    plain = text.encode().lower().translate(None, string.punctuation.encode())
    return {word.decode() for word in plain.split()}
