"""A column of text as the words in each row, weighted by TF-IDF, or as a hub model's ids.

Words are found as Keras's `TextVectorization` finds them, which an exported model uses.
"""

import string
from collections import Counter
from typing import Any

import numpy as np

from runner.data import tokens
from runner.data.table.columns import Column

_MOST_WORDS, _MOST_VALUES = 10_000, 250_000_000


def texts_of(column: Column) -> np.ndarray:
    """Each row's text, which is empty for a gap."""
    return np.array([*column.cells.values.to_pylist(), ""], object)[column.values]


def fit(column: Column, rows: np.ndarray) -> dict[str, Any]:
    """The commonest words that are in several of these rows but not in all, up to 1 GB of them."""
    counts = Counter(word for text in texts_of(column)[rows] for word in _words(text))
    telling = (word for word, count in counts.items() if 1 < count < len(rows))
    most = min(_MOST_WORDS, _MOST_VALUES // len(column.values))
    words = sorted(telling, key=lambda word: (-counts[word], word))[:most]
    weights = [float(1 + np.log(len(rows) / counts[word])) for word in words]
    return {"name": column.name, "type": "text", "words": words, "weights": weights}


def fit_tokens(column: Column, rows: np.ndarray, hub: dict[str, Any]) -> dict[str, Any]:
    """The tokenizer of a hub model, with a length that suits these rows."""
    counts = [*map(len, tokens.token_ids(texts_of(column)[rows], hub))]
    length = min(tokens.usual_length(counts), hub["longest"])
    return {"name": column.name, "type": "text", **hub, "length": length}


def encode(texts: np.ndarray, fitted: dict[str, Any], out: np.ndarray) -> None:
    """Fill zeroed rows with each text's ids, or the weights of its words at a length of 1."""
    if "tokenizer" in fitted:
        out[:] = tokens.rows_of(texts, fitted)
        return
    index = {word: i for i, word in enumerate(fitted["words"])}
    weights = np.array(fitted["weights"])
    for row, text in zip(out, texts, strict=True):
        if found := sorted(index[word] for word in _words(text) if word in index):
            row[found] = weights[found] / np.linalg.norm(weights[found])


def _words(text: str) -> set[str]:
    """Case, punctuation and spaces are those of ASCII, as they are to TensorFlow."""
    plain = text.encode().lower().translate(None, string.punctuation.encode())
    return {word.decode() for word in plain.split()}
