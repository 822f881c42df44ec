"""Next-token prediction: each id of a row is predicted from those before it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from runner.data.dataset import Split
from runner.data.tokens import HUB_PADDING, boundaries, line_of, padding
from runner.feeds.batches import over_split
from runner.gradients.batch import Batch, Terms
from runner.gradients.random import Key
from runner.gradients.role import Role
from runner.gradients.updater import Updater
from runner.nn.hub import trimmed
from runner.nn.network import language_model
from runner.tasks.task import DataTask

_LINES_WRITTEN = 8
_WRITTEN_BY_HUB = 4, 24  # Lines and their tokens, each of which costs a large model a whole pass.


class Sequence(DataTask):
    """A language model. Padding comes last, and all other tokens count alike."""

    def __post_init__(self) -> None:
        super().__post_init__()
        context = self.context
        core, model = language_model(context.model, context.spec, context.keras_semantics)
        self.model = self._model = model
        self._padding = padding(context.spec.encoding)
        self._is_large = self._padding == HUB_PADDING
        self.roles = {"model": Role(core)}
        self.metrics = {"perplexity": "min", "loss": "min", "accuracy": "max"}
        self._score = self.context.function(lambda rows: self._means(rows, training=False))
        self._next_logits = self.context.function(self._logits_at)

    def step(self, inputs: Any, step: tf.Tensor, key: Key, updaters: Mapping[str, Updater]) -> None:
        batch = self.batches.at(inputs, step)
        # A row weighs as much as it has tokens, so the update's mean is over tokens however the
        # rows fall into micro-batches and replicas.
        tokens = tf.reduce_sum(tf.cast(batch.data[0][:, 1:] != self._padding, tf.float32), axis=1)
        updaters["model"].update(self.loss, batch.counted(tokens), step, key)

    def loss(self, batch: Batch, key: Key) -> tuple[Terms, Terms]:
        """Each row's mean cross-entropy and accuracy."""
        losses, right = self._means(batch.data[0], training=True)
        return {"cross_entropy": losses}, {"accuracy": right}

    def score(self, data: Split) -> dict[str, float]:
        # Logits are far larger than ids, so only a few batches at a time.
        size = 2 if self._is_large else self.context.batch_size
        means = np.array(over_split(self._score, data, size, values=0), float)
        weight = data.weight * (data.x[:, 1:] != self._padding).sum(axis=1)
        with np.errstate(all="ignore"):
            loss, accuracy = np.average(means[:, weight.nonzero()[0]], 1, weight[weight > 0])
            scores = {"perplexity": np.exp(loss), "loss": loss, "accuracy": accuracy}
        return {name: float(value) for name, value in scores.items()}

    def samples(self) -> Mapping[str, np.ndarray | str]:
        """Lines drawn from the model, by the same random numbers each time."""
        if not (text := self.context.spec.encoding):
            return {}
        count, length = _WRITTEN_BY_HUB if self._is_large else (_LINES_WRITTEN, text["length"])
        rows = np.full((count, min(length, text["length"])), self._padding, np.int32)
        rows[:, 0] = boundaries(text)[0]
        random, lowest = np.random.default_rng(0), self._padding + 1
        lines: list[tuple[str, bool]] = []
        for place in range(1, rows.shape[1]):
            logits = self._next_logits(rows, tf.constant(place)).numpy()[:, lowest:]
            rows[:, place] = lowest + (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
            lines = [line_of(ids, text) for ids in rows[:, 1 : place + 1].tolist()]
            if all(ended for _, ended in lines):
                break
        return {"text": "".join(line.rstrip() + "\n" for line, _ in lines)}

    def _logits_at(self, rows: tf.Tensor, place: tf.Tensor) -> tf.Tensor:
        """A model that takes any length is spared the steps that aren't written yet."""
        given = rows if self._model.input.shape[1] else rows[:, :place]
        return self._model(given, training=False)[:, place - 1]

    def _means(self, rows: tf.Tensor, *, training: bool) -> tuple[tf.Tensor, tf.Tensor]:
        """Each row's cross-entropy and accuracy, as means over its tokens."""
        ids = tf.cast(trimmed(rows) if self._is_large else rows, tf.int32)
        logits, following = self._model(ids[:, :-1], training=training), ids[:, 1:]
        real = tf.cast(following != self._padding, tf.float32)
        share = tf.math.divide_no_nan(real, tf.reduce_sum(real, axis=1, keepdims=True))
        wanted = tf.one_hot(following, self.context.spec.outputs)
        losses = -tf.reduce_sum(wanted * tf.nn.log_softmax(logits), axis=-1)
        right = tf.cast(tf.argmax(logits, -1, tf.int32) == following, tf.float32)
        return tf.reduce_sum(share * losses, axis=1), tf.reduce_sum(share * right, axis=1)
