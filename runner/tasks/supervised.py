"""Supervised learning, of classes or of numbers."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from runner.feeds.batches import Batches, over_split
from runner.gradients.batch import Batch, Terms
from runner.gradients.random import Key
from runner.gradients.role import Role
from runner.gradients.updater import Updater
from runner.nn.heads import heads_for
from runner.nn.network import Network
from runner.tasks.task import Context, Task


class Supervised(Task):
    def __init__(self, context: Context) -> None:
        network = Network(context.model, context.spec)
        self._forward = network.forward
        self._heads = heads_for(network.spec, context.objective, context.function)
        self.roles = {"model": Role(network.core, *self._heads.layers)}
        self.model = network.model
        self.metrics = self._heads.metrics

        self._splits, self._batch_size = context.splits, context.batch_size
        if "train" in self._splits:
            self._batches = Batches(self._splits["train"], context.batch_size)
            self.steps_per_epoch = self._batches.steps_per_epoch
        self._infer = context.function(lambda x: self._forward(x, training=False))

    def collect(self, step: int, seed: int) -> tuple[Any, int]:
        return self._batches.collect(step, seed)

    def step(self, inputs: Any, step: tf.Tensor, key: Key, updaters: Mapping[str, Updater]) -> None:
        updaters["model"].update(self.loss, self._batches.at(inputs, step), step, key)

    def loss(self, batch: Batch, key: Key) -> tuple[Terms, Terms]:
        x, y = batch.data
        return self._heads.terms(y, self._forward(x, training=True), batch.weight)

    def evaluate(self, split: str) -> dict[str, float]:
        if (data := self._splits.get(split)) is None:
            return {}
        output = over_split(self._infer, data, self._batch_size)
        return self._heads.score(data.y, output, data.weight)

    def predictions(self, split: str) -> tuple[Any, Any, np.ndarray] | None:
        """A split's targets, what `model` returns for it, and its example weights."""
        if (data := self._splits.get(split)) is None:
            return None
        output = over_split(self._infer, data, self._batch_size)
        return data.y, self._heads.in_units(output), data.weight
