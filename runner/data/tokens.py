"""Turns lines of text into token ids, for training and for prediction alike."""

import functools
import logging
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

log = logging.getLogger(__name__)

# Ids 0, 1 and 2: padding, any token that the vocabulary lacks, and a line's start or end.
RESERVED = ("", "\ufffd", "\n")
UNKNOWN, BOUNDARY = 1, 2
# To a tokenizer of the hub, 0 is an id like any other.
HUB_PADDING = -1

# How a source makes its features. It is JSON, and travels with the model.
Encoding = dict[str, Any]


def tokenized(encoding: Encoding | None) -> Encoding | None:
    """Return the part of an encoding that has a hub model's tokenizer: itself, or a column."""
    parts = (encoding, *encoding.get("columns", ())) if encoding else ()
    return next((part for part in parts if "tokenizer" in part), None)


def padding(encoding: Encoding | None) -> int:
    """Return what fills up a row of ids. The lowest id of a token is one more."""
    return HUB_PADDING if tokenized(encoding) else 0


def boundaries(encoding: Encoding) -> tuple[int, int]:
    """Return the ids with which a language model's lines start and end."""
    return encoding.get("start", BOUNDARY), encoding.get("end", BOUNDARY)


def token_ids(lines: Iterable[str], encoding: Encoding) -> list[list[int]]:
    """Return each line's ids, after the one that starts a line or among its tokenizer's own."""
    if "tokenizer" in encoding:
        encode, start = tokenizer(encoding["tokenizer"]).encode, encoding.get("start")
        if start is None:
            return [encode(line).ids for line in lines]
        return [[start, *encode(line, add_special_tokens=False).ids] for line in lines]
    index = {token: i for i, token in enumerate(encoding["vocabulary"])}
    plain = (unicodedata.normalize("NFC", line).rstrip() for line in lines)
    tokenized = (re.findall(encoding["pattern"], line) for line in plain)
    return [[BOUNDARY, *(index.get(token, UNKNOWN) for token in line)] for line in tokenized]


def line_of(ids: list[int], encoding: Encoding) -> tuple[str, bool]:
    """Return the text that a language model has written, and whether its line has ended."""
    end = boundaries(encoding)[1]
    written = ids[: ids.index(end)] if end in ids else ids
    if "tokenizer" in encoding:
        text = tokenizer(encoding["tokenizer"]).decode(written)
    else:
        text = encoding["joiner"].join(encoding["vocabulary"][i] for i in written)
    return text.partition("\n")[0], end in ids or "\n" in text


def padded(sequences: Sequence[list[int]], length: int, encoding: Encoding | None) -> np.ndarray:
    """Return the sequences as rows of `length` ids, padded or cut with a warning."""
    rows = np.full((len(sequences), length), padding(encoding), np.int32)
    is_enclosed = (text := tokenized(encoding)) and "start" not in text  # As by [CLS] and [SEP].
    for row, ids in zip(rows, sequences, strict=True):
        row[: len(ids)] = ids[:length]
        if is_enclosed and len(ids) > length:
            row[-1] = ids[-1]
    if cut := sum(len(ids) > length for ids in sequences):
        log.warning(
            "%s lines are longer than the model's data.length=%s, and only their start is used.",
            f"{cut:,} of {len(sequences):,}",
            length,
        )
    return rows


def rows_of(lines: Iterable[str], encoding: Encoding) -> np.ndarray:
    """Return a row of ids for each line, as a classifier takes them."""
    return padded(token_ids(lines, encoding), encoding["length"], encoding)


def usual_length(counts: Sequence[int]) -> int:
    """Return a length for lines of so many tokens. All are padded to it, so no freak may set it."""
    return int(4 * np.quantile(counts, 0.99, method="higher"))


def hub_length(lines: Iterable[str], hub: Encoding) -> int:
    """Return the usual length of these lines under a hub model's tokenizer, within its limit."""
    return int(min(usual_length([*map(len, token_ids(lines, hub))]), hub["longest"]))


@functools.lru_cache(1)
def tokenizer(description: str) -> Any:
    """Return the tokenizer that the text of a tokenizer.json describes."""
    import tokenizers

    return tokenizers.Tokenizer.from_str(description)
