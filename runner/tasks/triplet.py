"""Embeddings from the triplet loss.

Semi-hard mining is FaceNet's (Schroff et al. 2015), and batch-hard is that of Hermans et al. 2017.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from runner.data import drawing
from runner.data.dataset import Split
from runner.data.order import Order
from runner.errors import ConfigError
from runner.feeds.batches import Batches, over_split
from runner.gradients.batch import Batch, Terms
from runner.gradients.random import Key
from runner.gradients.role import Role
from runner.gradients.updater import Updater
from runner.nn.example_scaler import ExampleScaler
from runner.tasks.task import DataTask

_FAR = 4.0  # Beyond any distance between unit vectors.
_TOGETHER = 4


@dataclass(eq=False, kw_only=True)
class Triplet(DataTask):
    """Learns unit vectors that lie nearer to their own class than to any other, by `margin`."""

    dimensions: int
    mining: str
    distance: str
    margin: float

    def __post_init__(self) -> None:
        if self.context.spec.heads or self.context.spec.positions:
            raise ConfigError("task=triplet needs one class for each example. Return one target.")
        super().__post_init__()
        examples = ExampleScaler(self.context.spec)
        encoder = self.context.network("encoder", examples.shape, (self.dimensions,))
        self.roles = {"model": Role(encoder)}
        self.metrics = {"recall_at_1": "max"}

        raw, scaled = examples.model_input()
        unit = keras.layers.UnitNormalization(dtype="float32", name="embedding")(encoder(scaled))
        self.model = self._embed = keras.Model(raw, unit, name="triplet")
        self._infer = self.context.function(lambda x: self._embed(x, training=False))

    def make_batches(self, train: Split) -> Batches:
        size = self.context.batch_size
        return Batches(train, size, order=_ClassesTogether(train.y, size))

    def step(self, inputs: Any, step: tf.Tensor, key: Key, updaters: Mapping[str, Updater]) -> None:
        batch = self.batches.at(inputs, step)
        x, y = batch.data
        real = batch.weight > 0
        positive, negative = pairs(y, real)
        anchors = tf.reduce_any(positive, 1) & tf.reduce_any(negative, 1)
        batch = batch._replace(data=(x, y, real)).counted(tf.cast(anchors, tf.float32))
        # With no triplet there is no update, since even a zero gradient would let momentum act.
        tf.cond(
            tf.reduce_any(batch.weight > 0),
            lambda: updaters["model"].update(self.loss, batch, step, key),
            lambda: None,
        )

    def loss(self, batch: Batch, key: Key) -> tuple[Terms, Terms]:
        """Each anchor's loss, on the triplets that mining finds in the batch."""
        x, y, real = batch.data
        distance = {"euclidean": euclidean, "cosine": cosine}[self.distance]
        mine = {"batch_hard": batch_hard, "semi_hard": semi_hard}[self.mining]
        loss = mine(distance(self._embed(x, training=True)), *pairs(y, real), self.margin)
        return {"triplet": loss}, {"active": tf.cast(loss > 0, tf.float32)}

    def score(self, data: Split) -> dict[str, float]:
        counts = data.weight > 0
        embeddings = over_split(self._infer, data, self.context.batch_size)[counts]
        return {"recall_at_1": recall_at_1(embeddings, data.y[counts], data.weight[counts])}

    def samples(self) -> dict[str, np.ndarray]:
        data = self.context.splits.get("val", self.context.splits["train"])
        data = data.take(np.arange(0, len(data), -(-len(data) // 2048)))
        embeddings = over_split(self._infer, data, self.context.batch_size)
        return {"embeddings": drawing.scatter_by_class(embeddings, data.y)}


def pairs(classes: tf.Tensor, real: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """For each anchor, which other examples are its positives, and which its negatives."""
    same, other = classes[:, None] == classes, ~tf.eye(classes.shape[0], dtype=tf.bool) & real
    return same & other, ~same & other


def cosine(unit: tf.Tensor) -> tf.Tensor:
    """1 − cos between each two unit vectors."""
    return 1 - tf.matmul(unit, unit, transpose_b=True)


def euclidean(unit: tf.Tensor) -> tf.Tensor:
    """The distance between each two unit vectors."""
    squared = 2 * cosine(unit)
    apart = squared > 0  # The root's slope is infinite at 0, even in the branch that isn't taken.
    return tf.where(apart, tf.sqrt(tf.where(apart, squared, 1.0)), 0 * squared)


def batch_hard(d: tf.Tensor, positive: tf.Tensor, negative: tf.Tensor, margin: float) -> tf.Tensor:
    """Each anchor's farthest positive against its nearest negative."""
    farthest = tf.reduce_max(tf.where(positive, d, -_FAR), 1)
    nearest = tf.reduce_min(tf.where(negative, d, _FAR), 1)
    return tf.nn.relu(farthest - nearest + margin)


def semi_hard(d: tf.Tensor, positive: tf.Tensor, negative: tf.Tensor, margin: float) -> tf.Tensor:
    """Each positive against the nearest negative beyond it, or else the farthest negative."""
    # Indexed by anchor, positive and negative. Only the chosen distances need a gradient.
    beyond = negative[:, None, :] & (d[:, None, :] > d[:, :, None])
    nearest = tf.argmin(tf.where(beyond, d[:, None, :], _FAR), 2)
    farthest = tf.argmax(tf.where(negative, d, -_FAR), 1)[:, None]
    chosen = tf.gather(d, tf.where(tf.reduce_any(beyond, 2), nearest, farthest), batch_dims=1)
    losses = tf.where(positive, tf.nn.relu(d - chosen + margin), 0.0)
    return tf.reduce_sum(losses, 1) / tf.maximum(tf.reduce_sum(tf.cast(positive, d.dtype), 1), 1)


def recall_at_1(unit: np.ndarray, classes: np.ndarray, weight: np.ndarray) -> float:
    """How often an example's nearest neighbour has its class, where another example has it."""
    asked = np.bincount(classes)[classes] > 1
    if not (asked.any() and np.isfinite(unit).all()):
        return float("nan")
    nearest = []
    for rows in np.array_split(np.arange(len(unit)), -(-(len(unit) ** 2) // 2**24)):
        similarity = unit[rows] @ unit.T
        similarity[np.arange(len(rows)), rows] = -np.inf
        nearest.append(similarity.argmax(1))
    right = classes[np.concatenate(nearest)] == classes
    return float(np.average(right[asked], weights=weight[asked]))


class _ClassesTogether(Order):
    """Shuffles runs of a few examples of one class, so that each anchor has a positive."""

    def __init__(self, classes: np.ndarray, batch_size: int) -> None:
        super().__init__(len(classes), batch_size)
        self._classes = classes
        self._together = min(_TOGETHER, max(batch_size // 2, 1))

    def _shuffle(self, seed: int, epoch: int) -> np.ndarray:
        batches = super()._shuffle(seed, epoch)
        order = batches.ravel()[: len(self._classes)]
        order = order[np.argsort(self._classes[order], kind="stable")]
        places, classes = np.arange(len(order)), self._classes[order]
        run = places - (places - classes.searchsorted(classes)) % self._together
        random = np.random.RandomState(np.random.PCG64([seed, epoch, 1]))
        shuffled = np.argsort(random.permutation(len(order))[run], kind="stable")
        return np.resize(order[shuffled], batches.shape)
