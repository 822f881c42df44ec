"""Next-token prediction: each id of a row is predicted from those before it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from runner.data.dataset import Split
from runner.data.tokens import BOUNDARY
from runner.feeds.batches import over_split
from runner.gradients.batch import Batch, Terms
from runner.gradients.random import Key
from runner.gradients.role import Role
from runner.gradients.updater import Updater
from runner.nn.network import language_model
from runner.tasks.task import DataTask

_LINES_WRITTEN = 8


class Sequence(DataTask):
    """A language model. Id 0 is padding, which comes last, and all other tokens count alike."""

    def __post_init__(self) -> None:
        super().__post_init__()
        context = self.context
        core, model = language_model(context.model, context.spec, context.keras_semantics)
        self.model = self._model = model
        self.roles = {"model": Role(core)}
        self.metrics = {"perplexity": "min", "loss": "min", "accuracy": "max"}
        self._score = self.context.function(lambda rows: self._means(rows, training=False))
        self._next_logits = self.context.function(self._logits_at)

    def step(self, inputs: Any, step: tf.Tensor, key: Key, updaters: Mapping[str, Updater]) -> None:
        batch = self.batches.at(inputs, step)
        # A row weighs as much as it has tokens, so the update's mean is over tokens however the
        # rows fall into micro-batches and replicas.
        tokens = tf.math.count_nonzero(batch.data[0][:, 1:], axis=1, dtype=tf.float32)
        updaters["model"].update(self.loss, batch.counted(tokens), step, key)

    def loss(self, batch: Batch, key: Key) -> tuple[Terms, Terms]:
        """Each row's mean cross-entropy and accuracy."""
        losses, right = self._means(batch.data[0], training=True)
        return {"cross_entropy": losses}, {"accuracy": right}

    def score(self, data: Split) -> dict[str, float]:
        # Logits are far larger than ids, so only a few batches at a time.
        means = np.array(over_split(self._score, data, self.context.batch_size, values=0), float)
        weight = data.weight * np.count_nonzero(data.x[:, 1:], axis=1)
        with np.errstate(all="ignore"):
            loss, accuracy = np.average(means[:, weight.nonzero()[0]], 1, weight[weight > 0])
            scores = {"perplexity": np.exp(loss), "loss": loss, "accuracy": accuracy}
        return {name: float(value) for name, value in scores.items()}

    def samples(self) -> Mapping[str, np.ndarray | str]:
        """Lines drawn from the model, by the same random numbers each time."""
        if not (text := self.context.spec.encoding):
            return {}
        rows = np.zeros((_LINES_WRITTEN, text["length"]), np.int32)
        rows[:, 0], random = BOUNDARY, np.random.default_rng(0)
        for place in range(1, text["length"]):
            logits = self._next_logits(rows, tf.constant(place)).numpy()[:, 1:]  # Never padding.
            rows[:, place] = 1 + (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
            if (rows[:, 1:] == BOUNDARY).any(axis=1).all():
                break
        lines = (text["joiner"].join(text["vocabulary"][i] for i in row[1:]) for row in rows)
        return {"text": "".join(line.partition("\n")[0].rstrip() + "\n" for line in lines)}

    def _logits_at(self, rows: tf.Tensor, place: tf.Tensor) -> tf.Tensor:
        """A model that takes any length is spared the steps that aren't written yet."""
        given = rows if self._model.input.shape[1] else rows[:, :place]
        return self._model(given, training=False)[:, place - 1]

    def _means(self, rows: tf.Tensor, *, training: bool) -> tuple[tf.Tensor, tf.Tensor]:
        """Each row's cross-entropy and accuracy, as means over its tokens."""
        ids = tf.cast(rows, tf.int32)
        logits, following = self._model(ids[:, :-1], training=training), ids[:, 1:]
        real = tf.cast(following != 0, tf.float32)
        share = tf.math.divide_no_nan(real, tf.reduce_sum(real, axis=1, keepdims=True))
        wanted = tf.one_hot(following, self.context.spec.outputs)
        losses = -tf.reduce_sum(wanted * tf.nn.log_softmax(logits), axis=-1)
        right = tf.cast(tf.argmax(logits, -1, tf.int32) == following, tf.float32)
        return tf.reduce_sum(share * losses, axis=1), tf.reduce_sum(share * right, axis=1)
