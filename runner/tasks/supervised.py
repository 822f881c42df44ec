"""Supervised learning: predict classes or numbers from inputs."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from runner.data.dataset import Source, Split
from runner.data.prepare import prepare
from runner.data.tokens import tokenized
from runner.feeds.batches import over_split
from runner.gradients.batch import Batch, Terms
from runner.gradients.random import Key
from runner.gradients.role import Role
from runner.gradients.updater import Updater
from runner.nn.class_weights import class_weights
from runner.nn.heads import Head, Heads
from runner.nn.keras_metrics import for_outputs
from runner.nn.metrics import Metric
from runner.nn.network import Named, Network, named_heads
from runner.nn.objective import KerasLoss, Objective
from runner.tasks.task import Context, DataTask

# Logits for each pixel or token may not all fit in memory, so this many are scored at a time.
_LOGITS_PER_PART = 2**22


class Supervised(DataTask):
    """One role, `model`, which each step updates on one batch of the training split.

    The `Network` takes raw inputs to predictions, and its `Heads` compare those with the targets.
    The role holds `network.core`, the builder's model, and `model` adds the scaling of inputs and
    targets.
    """

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._network = network = Network(
            context.model,
            context.spec,
            always_scale=context.always_scale,
            keras_semantics=context.keras_semantics,
        )
        self.spec, outputs = network.spec, network.outputs
        metrics = for_outputs(context.metrics, outputs)
        self._class_weights = weights = class_weights(context.class_weight, named_heads(self.spec))
        heads = {
            name: Head(
                output, context.objective(name), context.function, metrics[name], weights.get(name)
            )
            for name, output in outputs.items()
        }
        self._heads = Heads(heads, context.splits.get("train"))
        self._predict = context.function(lambda x: network.forward(x, training=False))
        self._baselines: dict[str, dict[str, float]] = {}

        self.roles = {"model": Role(network.core, *self._heads.layers)}
        self.model, self.metrics = network.model, self._heads.directions
        if network.why_raw:
            self.notes = {"inputs": f"as they are, since the model {network.why_raw}"}

    @classmethod
    def from_arrays(
        cls,
        model: keras.Model,
        loss: Any,
        train: tuple[Any, ...],
        *,
        validation: tuple[Any, ...] | None = None,
        batch_size: int = 32,
        metrics: Sequence[Metric] = (),
    ) -> Self:
        """The task for a model, a Keras loss, and (x, y) or (x, y, weight). Nothing is scaled."""
        term = KerasLoss(keras.losses.get(loss))
        data = prepare(
            Source(Split.of(*train), Split.of(*validation) if validation else None),
            term.expects.predicts,
            val_fraction=0,
            normalize=False,
            soft_labels=term.expects.one_hot,
        )

        def objective(head: str = "") -> Objective:
            return Objective({"keras": (1.0, term)}, (data.spec.heads or {}).get(head, data.spec))

        def given(*_: Any) -> keras.Model:
            return model

        parts = data.spec, data.splits, batch_size, given, given, objective
        return cls(Context(*parts, metrics=lambda _: metrics))

    def step(self, inputs: Any, step: tf.Tensor, key: Key, updaters: Mapping[str, Updater]) -> None:
        batch = self.batches.at(inputs, step)
        labelled = self._heads.labelled(batch.data[1], batch.weight)
        updaters["model"].update(partial(self.loss, labelled=labelled), batch, step, key)

    def loss(self, batch: Batch, key: Key, labelled: Named | None = None) -> tuple[Terms, Terms]:
        """The terms of the loss and the training metrics, each with a value for each example."""
        x, y = batch.data
        predictions, masks = self._network.forward(x, training=True)  # Masks mark padded steps.
        return self._heads.terms(y, predictions, masks, batch.weight, labelled or {})

    def score(self, data: Split) -> dict[str, float]:
        return self._heads.score((part, *self._outputs(part)) for part in self._parts(data))

    def baseline_scores(self, split: str) -> dict[str, float]:
        train, data = self.context.splits.get("train"), self.context.splits.get(split)
        if train and data and split not in self._baselines:
            masks = self._over(self._masks, data)
            train_masks = self._over(self._masks, train) if masks else {}
            self._baselines[split] = self._heads.baseline((train, train_masks), (data, masks))
        return self._baselines.get(split, {})

    def predictions(self, split: str) -> tuple[Any, Any, np.ndarray] | None:
        """A split's targets, what `model` returns for it, and its example weights."""
        if (data := self.context.splits.get(split)) is None:
            return None
        return *self._heads.in_units(data.y, self._outputs(data)[0]), data.weight

    def _outputs(self, data: Split) -> tuple[Named, Named]:
        return self._over(self._predict, data)

    def _over(self, function: Callable[[Any], Any], data: Split) -> Any:
        if tokenized(self.context.spec.encoding):  # A hub model's activations dwarf its ids.
            return over_split(function, data, self.context.batch_size // 4 or 1, values=0)
        return over_split(function, data, self.context.batch_size)

    def _masks(self, x: Any) -> Named:
        return self._predict(x)[1]

    def _parts(self, data: Split) -> Iterator[Split]:
        heads = [output.spec for output in self._network.outputs.values() if output.spec.positions]
        logits = sum(math.prod(head.positions) * head.outputs for head in heads)
        count = min(math.ceil(len(data) * logits / _LOGITS_PER_PART), len(data))
        yield from map(data.take, np.array_split(np.arange(len(data)), count)) if heads else [data]
