"""Continues and scores sequences of tokens."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from runner.data.tokens import boundaries, line_of, padded, padding, token_ids


class SequenceGenerator:
    """Scores sequences and continues them: text to the end of its line, and ids by one id."""

    def __init__(
        self,
        call: Callable[[Any], Any],
        manifest: dict[str, Any],
        batch_size: int,
        temperature: float,
        seed: int,
    ) -> None:
        import tensorflow as tf

        self._text, self._window, self._size = manifest["encoding"], manifest["window"], batch_size
        (self._length,) = manifest["inputs"][0]["shape"]
        signature = [tf.TensorSpec([None, self._length], tf.int32)]
        self._call = tf.function(call, input_signature=signature, autograph=False)
        self._temperature, self._random = temperature, np.random.default_rng(seed)

    def predict(self, batches: Iterable[np.ndarray]) -> dict[str, np.ndarray]:
        """Return the columns `prediction` and `perplexity`, for batches of lines or of ids."""
        predictions: list[Any] = []
        scores: list[float] = []
        for batch in batches:
            if self._text:
                given = token_ids(batch, self._text)
                predictions += self._rest_of_lines(given)
                given = [[*ids, boundaries(self._text)[1]] for ids in given]
            else:
                given = [row[row != 0].astype(int).tolist() for row in batch]
                predictions += self._next(given)
            scores.extend(self._perplexities(given))
        return {
            "prediction": np.array(predictions, object if self._text else np.int64),
            "perplexity": np.array(scores, np.float32),
        }

    def _logits(self, sequences: list[list[int]]) -> np.ndarray:
        length = self._length or max(1, *map(len, sequences))
        return np.asarray(self._call(padded(sequences, length, self._text)), np.float64)

    def _next(self, sequences: list[list[int]]) -> list[int]:
        latest = [ids[-self._window :] for ids in sequences]
        ends = [max(len(ids) - 1, 0) for ids in latest]
        lowest = padding(self._text) + 1
        logits = self._logits(latest)[np.arange(len(latest)), ends, lowest:]
        drawn = logits + self._temperature * self._random.gumbel(size=logits.shape)
        return (lowest + drawn.argmax(axis=1)).tolist()

    def _rest_of_lines(self, given: list[list[int]]) -> list[str]:
        added: list[list[int]] = [[] for _ in given]
        going = list(range(len(given)))
        while going:
            following = self._next([given[i] + added[i] for i in going])
            for i, token in zip(going, following, strict=True):
                added[i].append(token)
            going = [i for i in going if len(added[i]) < self._window]
            going = [i for i in going if not line_of(added[i], self._text)[1]]
        return [line_of(ids, self._text)[0] for ids in added]

    def _perplexities(self, sequences: list[list[int]]) -> np.ndarray:
        """A sequence that is longer than the window is scored in pieces, as it was in training."""
        from scipy.special import log_softmax

        pieces = [
            (row, ids[start : start + self._window + 1])
            for row, ids in enumerate(sequences)
            for start in range(0, len(ids) - 1, self._window)
        ]
        total = np.zeros(len(sequences))
        for first in range(0, len(pieces), self._size):
            batch = pieces[first : first + self._size]
            logs = log_softmax(self._logits([ids[:-1] for _, ids in batch]), axis=-1)
            for (row, ids), own in zip(batch, logs, strict=True):
                total[row] -= own[np.arange(len(ids) - 1), ids[1:]].sum()
        with np.errstate(all="ignore"):  # A sequence of one id has no perplexity.
            return np.exp(total / [max(len(ids) - 1, 0) for ids in sequences])
