"""Turns lines of text into token ids, for training and for prediction alike."""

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


def token_ids(lines: Iterable[str], encoding: dict[str, Any]) -> list[list[int]]:
    """Return each line's ids, starting with `BOUNDARY`."""
    index = {token: i for i, token in enumerate(encoding["vocabulary"])}
    plain = (unicodedata.normalize("NFC", line).rstrip() for line in lines)
    tokenized = (re.findall(encoding["pattern"], line) for line in plain)
    return [[BOUNDARY, *(index.get(token, UNKNOWN) for token in line)] for line in tokenized]


def padded(sequences: Sequence[list[int]], length: int) -> np.ndarray:
    """Return the sequences as rows of `length` ids, padded with zeros or cut with a warning."""
    rows = np.zeros((len(sequences), length), np.int32)
    for row, ids in zip(rows, sequences, strict=True):
        row[: len(ids)] = ids[:length]
    if cut := sum(len(ids) > length for ids in sequences):
        log.warning(
            "%s lines are longer than the model's data.length=%s, and only their start is used.",
            f"{cut:,} of {len(sequences):,}",
            length,
        )
    return rows
