"""Turns text into ids, and continues sequences. It travels with `standalone`."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .decoding import softmax

# In text, 0 is padding, 1 an unknown token, and 2 the start or the end of a line.
_UNKNOWN, _BOUNDARY = 1, 2


def ids_of(lines: np.ndarray, text: dict[str, Any]) -> list[list[int]]:
    index = {token: i for i, token in enumerate(text["vocabulary"])}
    plain = (unicodedata.normalize("NFC", line).rstrip() for line in lines)
    each = (re.findall(text["pattern"], line) for line in plain)
    return [[_BOUNDARY, *(index.get(token, _UNKNOWN) for token in tokens)] for tokens in each]


def padded(sequences: list[list[int]], length: int) -> np.ndarray:
    return np.array([(ids + [0] * length)[:length] for ids in sequences], np.int32)


class Writer:
    """Scores sequences and continues them: text to the end of its line, and ids by one id."""

    def __init__(
        self,
        call: Callable[[Any], Any],
        card: dict[str, Any],
        batch_size: int,
        temperature: float,
        seed: int,
    ) -> None:
        import tensorflow as tf

        self._text, self._window, self._size = card["encoding"], card["window"], batch_size
        (self._length,) = card["inputs"][0]["shape"]
        signature = [tf.TensorSpec([None, self._length], tf.int32)]
        self._call = tf.function(call, input_signature=signature, autograph=False)
        self._temperature, self._random = temperature, np.random.default_rng(seed)

    def columns(self, parts: Iterator[np.ndarray]) -> dict[str, np.ndarray]:
        predictions: list[Any] = []
        scores = []
        for part in parts:
            if self._text:
                given = ids_of(part, self._text)
                predictions += self._rest_of_lines(given)
                scores += [*self._perplexities([[*ids, _BOUNDARY] for ids in given])]
            else:
                given = [row[row != 0].astype(int).tolist() for row in part]
                predictions += self._next(given)
                scores += [*self._perplexities(given)]
        return {
            "prediction": np.array(predictions, object if self._text else np.int64),
            "perplexity": np.array(scores, np.float32),
        }

    def _logits(self, sequences: list[list[int]]) -> np.ndarray:
        length = self._length or max(1, *map(len, sequences))
        return np.asarray(self._call(padded(sequences, length)), np.float64)

    def _next(self, sequences: list[list[int]]) -> list[int]:
        latest = [ids[-self._window :] for ids in sequences]
        ends = [max(len(ids) - 1, 0) for ids in latest]
        logits = self._logits(latest)[np.arange(len(latest)), ends, 1:]  # Never padding.
        drawn = logits + self._temperature * self._random.gumbel(size=logits.shape)
        return (1 + drawn.argmax(axis=1)).tolist()

    def _rest_of_lines(self, given: list[list[int]]) -> list[str]:
        added: list[list[int]] = [[] for _ in given]
        going = list(range(len(given)))
        while going:
            for i, token in zip(
                going, self._next([given[i] + added[i] for i in going]), strict=True
            ):
                added[i].append(token)
            going = [i for i in going if added[i][-1] != _BOUNDARY and len(added[i]) < self._window]
        joiner, tokens = self._text["joiner"], self._text["vocabulary"]
        return [joiner.join(tokens[i] for i in ids if i != _BOUNDARY) for ids in added]

    def _perplexities(self, sequences: list[list[int]]) -> np.ndarray:
        """A sequence that is longer than the window is scored in pieces, as it was in training."""
        pieces = [
            (row, ids[start : start + self._window + 1])
            for row, ids in enumerate(sequences)
            for start in range(0, len(ids) - 1, self._window)
        ]
        total = np.zeros(len(sequences))
        with np.errstate(all="ignore"):
            for first in range(0, len(pieces), self._size):
                some = pieces[first : first + self._size]
                chances = softmax(self._logits([ids[:-1] for _, ids in some]))
                for (row, ids), own in zip(some, chances, strict=True):
                    total[row] -= np.log(own[np.arange(len(ids) - 1), ids[1:]]).sum()
            return np.exp(total / [max(len(ids) - 1, 0) for ids in sequences])
